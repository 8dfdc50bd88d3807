"""Validation of a ``RunConfig`` against its env, and completion of the fields that it leaves open."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym

from sb3_pgfdc.agent.choices import REWARD_WRAPPERS, REWARDS_REQUIRING_DEMOS, TEACHER_CHOICES
from sb3_pgfdc.agent.config import EnvProbe, RunConfig, as_list
from sb3_pgfdc.agent.presets import TaskProperties, check_algo, load_preset, select_algo
from sb3_pgfdc.common.resources import get_bundled_demo_paths
from sb3_pgfdc.common.spaces import get_leaf_spaces, is_large_image
from sb3_pgfdc.demos.env_validation import load_demos_for_env
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.envs.make import get_wrapper_name, parse_wrappers, resolve_callable
from sb3_pgfdc.envs.registry import get_adapter

# For an env without a time limit, in which a deterministic policy may never end an episode.
DEFAULT_MAX_EPISODE_STEPS = 10_000
# The VecEnv wrappers that a loaded agent reproduces, or that change neither observations nor actions.
SUPPORTED_VEC_WRAPPERS = {
    "VecIntrinsicReward",
    "VecNormalize",
    "VecFrameStack",
    "VecTransposeImage",
    "VecCheckNan",
    "VecMonitor",
}


def resolve_config(config: RunConfig) -> RunConfig:
    """
    Check everything that can be checked before training, and fill in the demonstrations, the algorithm and the preset.

    :param config: A config. It is returned unchanged if it is resolved already.
    """
    if config.probe is not None:
        return config
    config = _move_env_hyperparams(config)
    _check_fields(config)
    if config.episodes is None:
        config = replace(config, demos=_find_demo_paths(config))
    source = list(config.demos or ()) or None if config.episodes is None else config.episodes
    if source is None:
        _check_without_demos(config)

    with replace(config, policy_wrappers=()).make_env() as env:
        episodes: list[Episode] = []
        step_count = 0
        if source is not None:
            has_family_rule = get_adapter(env).get_success_rule(env) is not None
            demos = load_demos_for_env(source, env, config.obs_keys, config.action_key, requires_reward=has_family_rule)
            episodes, step_count = demos.episodes, demos.probe_step_count
        if config.preset is None:
            config = _apply_preset(config, env, episodes)
        probe = EnvProbe(
            mission=get_adapter(env).get_constant_mission(env),
            has_large_images=any(map(is_large_image, get_leaf_spaces(env.observation_space))),
            can_render=can_render(env),
            step_count=step_count,
        )
        env_kwargs = config.env_kwargs | get_time_limit_kwargs(env, episodes)
    if config.eval_env_kwargs:
        config.make_eval_env().close()
    return replace(config, env_kwargs=env_kwargs, episodes=episodes, probe=probe)


def can_render(env: gym.Env) -> bool:
    """Return whether the env declares that it renders RGB frames."""
    return "rgb_array" in env.metadata.get("render_modes", ())


def find_unsupported_vec_wrappers(specs: Any) -> list[str]:
    """Return the names in a ``vec_env_wrapper`` value whose effect evaluation, which uses single envs, would omit."""
    names = [get_wrapper_name(spec) for spec in as_list(specs)]
    base_classes = {name: getattr(resolve_callable(name, "VecEnv wrapper"), "__mro__", ()) for name in names}
    return [name for name in names if not SUPPORTED_VEC_WRAPPERS & {base.__name__ for base in base_classes[name]}]


def _move_env_hyperparams(config: RunConfig) -> RunConfig:
    """Move the RL Zoo keys that have a field of their own out of ``hyperparams``, so that each value has one source."""
    hyperparams = dict(config.hyperparams)
    n_timesteps = hyperparams.pop("n_timesteps", None)
    return replace(
        config,
        env_kwargs=(hyperparams.pop("env_kwargs", None) or {}) | config.env_kwargs,
        wrappers=tuple(parse_wrappers([*config.wrappers, *as_list(hyperparams.pop("env_wrapper", None))])),
        n_timesteps=config.n_timesteps or (n_timesteps and int(n_timesteps)),
        hyperparams=hyperparams,
    )


def _check_fields(config: RunConfig) -> None:
    if config.reward is not None and config.reward not in REWARD_WRAPPERS:
        raise ValueError(f"Unknown reward {config.reward!r}. Choose from: {', '.join(REWARD_WRAPPERS)}.")
    if config.teacher not in TEACHER_CHOICES:
        raise ValueError(f"`teacher` must be 'auto' or 'none', got {config.teacher!r}.")
    if not isinstance(config.success, str | None):
        raise ValueError(f"`success` must be a key of info or the text 'module:function', got {config.success!r}.")
    if names := find_unsupported_vec_wrappers(config.hyperparams.get("vec_env_wrapper")):
        raise ValueError(f"Evaluation cannot apply the vec_env_wrapper {names[0]}. Pass a Gymnasium wrapper with --wrapper.")
    try:
        RunConfig.from_dict(config.to_dict())
    except Exception as error:
        raise ValueError(
            f"The run's arguments cannot be stored with the model ({error}). Use literals, or classes that can be imported."
        ) from error


def _find_demo_paths(config: RunConfig) -> tuple[str, ...]:
    if config.demos is None:
        bundled_path = get_bundled_demo_paths().get(config.env_name or "")
        return () if bundled_path is None else (str(bundled_path),)
    if [str(source).lower() for source in config.demos] == ["none"]:
        return ()
    # A source that is not a file may be the id of a bundled demonstration or of a Minari dataset.
    return tuple(os.path.abspath(source) if os.path.exists(source) else str(source) for source in config.demos)


def _check_without_demos(config: RunConfig) -> None:
    if config.reward in REWARDS_REQUIRING_DEMOS:
        raise ValueError(
            f"The reward {config.reward} requires a demonstration. Pass --demos FILE; `sb3-pgfdc record` makes one."
        )
    if config.obs_keys or config.action_key:
        raise ValueError("--obs-keys and --action-key select arrays of a demonstration, and there is none. Pass --demos FILE.")


def _apply_preset(config: RunConfig, env: gym.Env, episodes: Sequence[Episode]) -> RunConfig:
    policy_class = config.hyperparams.get("policy")
    if config.policy is None and policy_class is not None and get_adapter(env).get_policy_choices(env):
        # The observation wrapper must suit the policy class that overrides the preset's.
        name = getattr(policy_class, "__name__", str(policy_class)).rpartition(".")[2]
        family = "map" if name == "MapPolicy" else "general" if name.startswith(("Auto", "Grid")) else "route"
        config = replace(config, policy=family)
    task = TaskProperties(config, env, episodes)
    algo = config.algo or select_algo(task)
    check_algo(env, algo)
    preset = load_preset(task, algo)
    policy_wrappers, n_timesteps = tuple(parse_wrappers(preset.pop("env_wrapper", None))), preset.pop("n_timesteps")
    return replace(
        config, algo=algo, preset=preset, policy_wrappers=policy_wrappers, n_timesteps=config.n_timesteps or n_timesteps
    )


def get_time_limit_kwargs(env: gym.Env, episodes: Sequence[Episode]) -> dict[str, int]:
    """Return the argument of ``gym.make`` that adds a time limit, or nothing if ``env`` has one."""
    layer = env
    # Importing RL Zoo replaces gym.wrappers.TimeLimit with a subclass, so isinstance would miss the original.
    while isinstance(layer, gym.Wrapper) and "TimeLimit" not in [base.__name__ for base in type(layer).__mro__]:
        layer = layer.env
    if isinstance(layer, gym.Wrapper) or get_adapter(env).has_time_limit:
        return {}
    return {"max_episode_steps": max([DEFAULT_MAX_EPISODE_STEPS, *(2 * len(episode) for episode in episodes)])}
