"""The serializable definition of a run. Training, evaluation, resuming and comparison all create their env from it."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any

import gymnasium as gym
import yaml

from sb3_pgfdc.agent.choices import DEFAULT_REWARD, REWARD_WRAPPERS, REWARDS_REQUIRING_DEMOS
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.envs.make import WrapperSpec, parse_wrappers, register_env, wrap_env

SUCCESS_WRAPPER = "sb3_pgfdc.common.success.SuccessWrapper"
# The keys of the stored format. Renaming a field requires a mapping from its key.
STORED_KEYS = (
    "env_id",
    "env_kwargs",
    "eval_env_kwargs",
    "wrappers",
    "gym_packages",
    "success",
    "demos",
    "obs_keys",
    "action_key",
    "algo",
    "policy",
    "reward",
    "reward_kwargs",
    "teacher",
    "hyperparams",
    "n_timesteps",
    "seed",
    "preset",
    "policy_wrappers",
)


@dataclass(frozen=True)
class EnvProbe:
    """
    What ``resolve_config`` observed in an instance of the env.

    :param mission: The mission text, if all episodes have the same one
    :param has_large_images: Whether the observation contains an image that is worth several threads or a GPU
    :param can_render: Whether the env supports ``render_mode="rgb_array"``
    :param step_count: Number of env steps that validating the demonstrations took
    """

    mission: str | None
    has_large_images: bool
    can_render: bool
    step_count: int


@dataclass(frozen=True)
class RunConfig:
    """
    Everything that determines the result of a run. ``resolve_config`` fills in the fields that are ``None``.

    :param env_id: A registered id, optionally as ``module:Name-v0``. ``None`` if ``env_factory`` creates the env.
    :param env_kwargs: Keyword arguments for ``gym.make``
    :param eval_env_kwargs: Keyword arguments that override ``env_kwargs`` in evaluation
    :param wrappers: Gymnasium wrappers, innermost first, in the form of RL Zoo's ``env_wrapper``
    :param gym_packages: Modules to import before the env is created
    :param success: Success criterion: a key of ``info``, or ``module:function``
    :param demos: Demonstration paths. ``None`` selects the bundled demonstration of the env, if there is one.
    :param obs_keys: Keys of the demonstrations that form the observation, in order
    :param action_key: Name of the demonstrations' action array
    :param algo: RL Zoo's name for the algorithm
    :param policy: Policy family, from ``MINIGRID_POLICIES``
    :param reward: A key of ``REWARD_WRAPPERS``. ``None`` keeps the ``vec_env_wrapper`` of ``preset``.
    :param reward_kwargs: Keyword arguments that override those of the reward wrapper
    :param teacher: ``"auto"`` lets a teacher collect training episodes or label actions, and ``"none"`` does not
    :param hyperparams: Values that override those of ``preset``. A ``callback`` is added to the preset's.
    :param n_timesteps: Number of training steps
    :param seed: Seed of the envs, the policy and the rewards
    :param preset: An entry of an RL Zoo config, without ``env_wrapper``, ``env_kwargs`` and ``n_timesteps``
    :param policy_wrappers: The outermost wrappers, which produce the observations that the preset's policy requires
    :param env_factory: Function that creates the env. It is not stored.
    :param episodes: Loaded demonstrations, which take precedence over ``demos``. They are not stored.
    :param probe: Set by ``resolve_config``. It is not stored.
    """

    env_id: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    eval_env_kwargs: dict[str, Any] = field(default_factory=dict)
    wrappers: Sequence[WrapperSpec] = ()
    gym_packages: Sequence[str] = ()
    success: str | None = None
    demos: Sequence[str] | None = None
    obs_keys: Sequence[str] | None = None
    action_key: str | None = None
    algo: str | None = None
    policy: str | None = None
    reward: str | None = DEFAULT_REWARD
    reward_kwargs: dict[str, Any] = field(default_factory=dict)
    teacher: str = "auto"
    hyperparams: dict[str, Any] = field(default_factory=dict)
    n_timesteps: int | None = None
    seed: int | None = None
    preset: dict[str, Any] | None = None
    policy_wrappers: Sequence[WrapperSpec] = ()
    env_factory: Callable[[], gym.Env] | None = field(default=None, compare=False)
    episodes: Any = field(default=None, compare=False, repr=False)
    probe: EnvProbe | None = field(default=None, compare=False)

    @classmethod
    def from_zoo_entry(cls, env_id: str, algo: str | None, entry: Mapping[str, Any], **fields: Any) -> RunConfig:
        """
        Create the config that trains on a handwritten entry of an RL Zoo config.

        :param env_id: Id of the env
        :param algo: RL Zoo's name for the algorithm
        :param entry: Hyperparameters, wrappers and callbacks
        :param fields: Other fields of the config
        """
        preset = deepcopy(dict(entry))
        entry_fields: dict[str, Any] = dict(
            wrappers=tuple(parse_wrappers(preset.pop("env_wrapper", None))),
            env_kwargs=preset.pop("env_kwargs", None) or {},
            n_timesteps=int(preset.pop("n_timesteps", 0)) or None,
        )
        return replace(cls(env_id, algo=algo, preset=preset, reward=None, demos=()), **entry_fields | fields)

    @classmethod
    def from_dict(cls, stored: Mapping[str, str]) -> RunConfig:
        """Invert ``to_dict``. Values may name Python objects, so ``stored`` must be as trusted as a pickle."""
        return cls(**{key: yaml.unsafe_load(text) for key, text in stored.items()})

    def to_dict(self) -> dict[str, str]:
        """Return each stored field as YAML text, which unlike JSON preserves tuples, integer keys and classes."""
        options: dict[str, Any] = dict(default_flow_style=True, sort_keys=False, width=2**31)
        return {key: yaml.dump(getattr(self, key), **options).removesuffix("...\n").strip() for key in STORED_KEYS}

    @property
    def env_name(self) -> str | None:
        """The id of the env without its module."""
        return self.env_id and self.env_id.rpartition(":")[2]

    @property
    def uses_demos(self) -> bool:
        """Whether the reward wrapper receives the demonstrations."""
        return self.reward in (DEFAULT_REWARD, *REWARDS_REQUIRING_DEMOS)

    def get_wrappers(self) -> list[WrapperSpec]:
        """Return all Gymnasium wrappers of the run, innermost first."""
        success_wrappers = [{SUCCESS_WRAPPER: {"criterion": self.success}}] if self.success else []
        return [*self.wrappers, *success_wrappers, *self.policy_wrappers]

    def get_env_constructor(self, **kwargs: Any) -> Callable[[], gym.Env]:
        """
        Return a function that creates the env without ``get_wrappers()``, in this process or in a worker.

        :param kwargs: Keyword arguments that override ``env_kwargs``
        """
        for package in self.gym_packages:
            import_module(package)
        if self.env_id is not None:
            return partial(_make_registered_env, gym.spec(register_env(self.env_id)), self.env_kwargs | kwargs)
        if self.env_factory is None:
            raise ValueError("This agent's env was created by a function, so the model has no env id. Pass one with --env.")
        return partial(_call_env_factory, self.env_factory, self.env_kwargs.get("max_episode_steps"))

    def make_env(self, **kwargs: Any) -> gym.Env:
        """
        Create the training env.

        :param kwargs: Keyword arguments that override ``env_kwargs``
        """
        return wrap_env(self.get_env_constructor(**kwargs)(), self.get_wrappers())

    def make_eval_env(self, **kwargs: Any) -> gym.Env:
        """
        Create the evaluation env.

        :param kwargs: Keyword arguments that override ``eval_env_kwargs``
        """
        return self.make_env(**self.eval_env_kwargs | kwargs)

    def get_zoo_entry(self, demos: Sequence[Episode] | Sequence[str] | None) -> dict[str, Any]:
        """
        Combine ``preset``, ``reward`` and ``hyperparams`` into an RL Zoo entry, without the keys that define the env.

        :param demos: The ``demos`` argument of the reward wrapper
        """
        entry = deepcopy(self.preset or {})
        if self.reward is not None:
            wrapper_name = REWARD_WRAPPERS[self.reward]
            preset_wrappers = [spec for spec in as_list(entry.get("vec_env_wrapper")) if isinstance(spec, dict)]
            kwargs: dict[str, Any] = next((spec[wrapper_name] for spec in preset_wrappers if wrapper_name in spec), {})
            demo_kwargs = {"demos": demos or None} if self.uses_demos else {}
            entry["vec_env_wrapper"] = [{wrapper_name: kwargs | self.reward_kwargs | demo_kwargs}]
        callbacks = as_list(entry.get("callback")) + as_list(self.hyperparams.get("callback"))
        return entry | deepcopy(self.hyperparams) | ({"callback": callbacks} if callbacks else {})


def as_list(value: Any) -> list[Any]:
    """Normalize a value of an RL Zoo entry that may be ``None``, one item or a list."""
    return [] if value is None else value if isinstance(value, list) else [value]


def _make_registered_env(spec: gym.envs.registration.EnvSpec, kwargs: dict[str, Any]) -> gym.Env:
    # Each env gets its own copy, since it may modify a list or a dict among its arguments.
    return gym.make(spec, **deepcopy(kwargs))


def _call_env_factory(env_factory: Callable[[], gym.Env], max_episode_steps: int | None) -> gym.Env:
    env = env_factory()
    if not isinstance(env, gym.Env):
        raise ValueError(f"The env function must return one Gymnasium env, as gym.make does, got {type(env).__name__}.")
    return env if max_episode_steps is None else gym.wrappers.TimeLimit(env, max_episode_steps)
