"""Creates an env from its id, its keyword arguments and a list of wrapper specs."""

import ast
import difflib
import io
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stderr, suppress
from importlib import import_module
from typing import Any

import gymnasium as gym
import yaml

from sb3_pgfdc.envs.nested import FlattenNestedDict, is_nested
from sb3_pgfdc.envs.registry import get_adapter

# Imported in this order until an env id is registered. RL Zoo looks for a user's envs in custom_envs.py.
ENV_PACKAGES = ("custom_envs", "ale_py", "gymnasium_robotics", "panda_gym", "metaworld")

# An item of RL Zoo's ``env_wrapper`` list: a dotted name or a callable, alone or as the single key of ``{wrapper: kwargs}``.
WrapperSpec = str | Callable[..., gym.Env] | Mapping[Any, Mapping[str, Any]]


def register_env(env_id: str) -> str:
    """
    Import the module that registers an env.

    :param env_id: Env id, optionally with Gymnasium's module prefix, as in ``module:Name-v0``
    :return: The id without the prefix
    """
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    for package in ENV_PACKAGES:
        if name not in gym.registry:
            with suppress(ModuleNotFoundError), redirect_stderr(io.StringIO()):  # Some packages print a banner on import.
                import_module(package)
    if name not in gym.registry:
        hint = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, gym.registry, n=1))
        raise ValueError(
            f"No env is registered as {name}.{hint} For a custom env, add its module, as in my_envs:{name}. "
            "Atari requires the atari extra, Panda the panda extra, and other robots the robots extra."
        )
    return name


def resolve_callable(name: str, description: str) -> Any:
    """
    Import a class or a function.

    :param name: ``module.name`` or ``module:name``
    :param description: Its role for error messages, such as ``"wrapper"``
    """
    try:
        resolved = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"Cannot import the {description} {name} ({error}). Write module:name, without the .py.") from error
    if not callable(resolved):
        raise ValueError(f"The {description} {name} is neither a class nor a function. Write module:name.")
    return resolved


def _parse_wrapper_text(text: str) -> Any:
    """Parse ``name``, ``name(key=literal, ...)`` or the YAML mapping ``{name: {key: value}}``, without evaluating code."""
    if text.startswith("{"):
        with suppress(SyntaxError, ValueError):
            return ast.literal_eval(text)  # YAML would read Python's tuples and None as strings.
        return yaml.safe_load(text)
    name, parenthesis, arguments = text.partition("(")
    if not parenthesis:
        return name
    call = ast.parse(f"wrapper({arguments}", mode="eval").body
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)) or call.args:
        raise ValueError("expected one call with keyword arguments only")
    return {name.strip(): {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}}


def _split_wrapper(spec: WrapperSpec) -> tuple[Any, dict[str, Any]]:
    """Return the name or callable of a wrapper spec, and its keyword arguments."""
    message = f'Invalid wrapper {spec!r}. Write module.Class, or "module.Class(key=value)" with Python literals as values.'
    try:
        parsed = _parse_wrapper_text(spec.strip()) if isinstance(spec, str) else spec
        ((wrapper, kwargs),) = parsed.items() if isinstance(parsed, Mapping) else [(parsed, None)]
        kwargs = dict(**(kwargs or {}))
    except (SyntaxError, TypeError, ValueError, yaml.YAMLError) as error:
        raise ValueError(message) from error
    if not (isinstance(wrapper, str) or callable(wrapper)):
        raise ValueError(message)
    return wrapper, kwargs


def parse_wrapper(spec: WrapperSpec) -> WrapperSpec:
    """
    Normalize a wrapper spec to RL Zoo's form, without importing it.

    :param spec: A wrapper spec; or ``module:Class``, ``module.Class(key=value)`` or ``{module.Class: {key: value}}`` as text
    """
    wrapper, kwargs = _split_wrapper(spec)
    wrapper = wrapper.replace(":", ".") if isinstance(wrapper, str) else wrapper
    return {wrapper: kwargs} if kwargs else wrapper


def parse_wrappers(specs: WrapperSpec | Sequence[WrapperSpec] | None) -> list[WrapperSpec]:
    """Normalize the ``env_wrapper`` value of an RL Zoo config, which is ``None``, one spec or a list of specs."""
    spec_list: Any = specs if isinstance(specs, list | tuple) else [specs] if specs else []
    return [parse_wrapper(spec) for spec in spec_list]


def get_wrapper_name(spec: WrapperSpec) -> str:
    """Return the dotted name of the class or function in a wrapper spec."""
    wrapper, _ = _split_wrapper(parse_wrapper(spec))
    if isinstance(wrapper, str):
        return wrapper
    return f"{wrapper.__module__}.{getattr(wrapper, '__qualname__', type(wrapper).__name__)}"


def _apply_wrapper(env: gym.Env, spec: WrapperSpec) -> gym.Env:
    wrapper, kwargs = _split_wrapper(spec)
    name = get_wrapper_name(spec)
    try:
        wrapped_env = (resolve_callable(wrapper, "wrapper") if isinstance(wrapper, str) else wrapper)(env, **kwargs)
    except TypeError as error:
        raise ValueError(
            f'The wrapper {name} failed with the arguments {kwargs}: {error}. Pass its arguments as "{name}(key=value)".'
        ) from error
    if not isinstance(wrapped_env, gym.Env):
        raise ValueError(f"The wrapper {name} returned {type(wrapped_env).__name__}, not an env. Name a Gymnasium wrapper.")
    return wrapped_env


def adapt(env: gym.Env) -> gym.Env:
    """
    Apply the standard preprocessing of ``sb3-pgfdc train``. Calling it again on the result changes nothing.

    MiniGrid's text is removed, Atari games get SB3's ``AtariWrapper``, and a nested Dict observation is flattened to one
    level with keys such as ``achieved_goal.kettle``.

    :param env: Any Gymnasium env
    """
    env = get_adapter(env).wrap_env(env)
    return FlattenNestedDict(env) if is_nested(env.observation_space) else env


def wrap_env(env: gym.Env, wrappers: Sequence[WrapperSpec]) -> gym.Env:
    """
    Apply ``wrappers``, and then ``adapt``.

    :param env: Env to wrap
    :param wrappers: Specs that ``parse_wrapper`` accepts, innermost first
    """
    for spec in wrappers:
        env = _apply_wrapper(env, spec)
    return adapt(env)


def make_env(env_id: str, wrappers: Sequence[WrapperSpec] = (), **kwargs: Any) -> gym.Env:
    """
    Create a registered env, and apply ``wrap_env``.

    :param env_id: Env id, optionally with a module prefix, as in ``module:Name-v0``
    :param wrappers: Specs that ``parse_wrapper`` accepts, innermost first
    :param kwargs: Keyword arguments for ``gymnasium.make``
    """
    return wrap_env(gym.make(register_env(env_id), **kwargs), wrappers)
