"""Selection of the algorithm and of the hyperparameter preset, which is an entry of a file in ``hyperparams/``."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_pgfdc.agent.choices import CONTINUOUS_ALGOS, DEFAULT_POLICIES, DEFAULT_REWARD, DISCRETE_ALGOS, ON_POLICY_ALGOS
from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.common.goals import compute_goal_rewards, reward_depends_on_info
from sb3_pgfdc.common.resources import load_bundled_config
from sb3_pgfdc.common.spaces import check_space, get_leaf_spaces, has_spatial_leaf, is_grid, is_large_image, is_pixels
from sb3_pgfdc.common.transitions import Obs, index_obs
from sb3_pgfdc.common.vectors import MAX_VECTOR_SIZE, flatten_batch, is_vector_space
from sb3_pgfdc.demos.env_validation import sample_initial_obs
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.envs.adapter import EnvAdapter
from sb3_pgfdc.envs.registry import get_adapter
from sb3_pgfdc.objects.policy import ObjectPolicy, supports_action_space

PRESET_FILES = {
    "ppo": "pgfdc_plus.yml",
    "a2c": "pgfdc_plus_a2c.yml",
    "dqn": "pgfdc_plus_dqn.yml",
    "sac": "pgfdc_plus_sac.yml",
}
# An algorithm without a preset of its own takes these keys from PPO's, and keeps its defaults for the others.
SHARED_KEYS = ("n_timesteps", "n_envs", "gamma", "normalize", "frame_stack", "callback")
OFF_POLICY_FALLBACK = {"n_envs": 1, "buffer_size": 100_000}
DETERMINISTIC_POLICY_NOISE = {"noise_type": "normal", "noise_std": 0.2}
MAX_HER_EPISODE_STEPS = 1000
MAX_TABLE_STATES = 10_000
# The probes of ObjectPolicy keep a thousand observations in memory.
MAX_OBJECT_OBSERVATION_SIZE = 2**16
# Two positions in a plane.
MIN_LANDMARK_ELEMENTS = 4
# Hyperparameters that may be incompatible with ObjectPolicy.
NETWORK_KEYS = {"policy_kwargs", "use_sde"}


@dataclass
class TaskProperties:
    """
    The properties that the selection depends on. Each is computed on first use, since some reset the env.

    :param config: The run's config
    :param env: The env without ``config.policy_wrappers``
    :param demos: Demonstrations that were validated against ``env``
    """

    config: RunConfig
    env: gym.Env
    demos: Sequence[Episode]

    @cached_property
    def initial_obs(self) -> Obs:
        return sample_initial_obs(self.env)

    @property
    def is_tabular(self) -> bool:
        env_spaces = self.env.observation_space, self.env.action_space
        is_discrete = all(isinstance(space, spaces.Discrete) for space in env_spaces)
        return is_discrete and spaces.flatdim(self.env.observation_space) <= MAX_TABLE_STATES

    @property
    def is_continuous(self) -> bool:
        return isinstance(self.env.action_space, spaces.Box) and self.env.action_space.is_bounded()

    @property
    def has_spatial_obs(self) -> bool:
        return any(is_grid(space) or is_large_image(space) for space in get_leaf_spaces(self.env.observation_space))

    @property
    def supports_relations(self) -> bool:
        """Whether ``RelationalPolicy`` applies: a demonstration of continuous control from vectors, and the default reward."""
        is_vector_control = self.is_continuous and is_vector_space(self.env.observation_space)
        return is_vector_control and bool(self.demos) and self.config.reward == DEFAULT_REWARD

    @property
    def supports_objects(self) -> bool:
        """Whether ``ObjectPolicy`` may apply: outside the env families, and unless the run chooses another network."""
        config, hyperparams = self.config, self.config.hyperparams
        if "policy" in hyperparams:
            return ObjectPolicy.__name__ in str(hyperparams["policy"]).replace("Maskable", "")
        is_default = config.reward == DEFAULT_REWARD and config.policy is None and not NETWORK_KEYS & hyperparams.keys()
        is_small = spaces.flatdim(self.env.observation_space) <= MAX_OBJECT_OBSERVATION_SIZE
        has_family = type(get_adapter(self.env)) is not EnvAdapter
        return is_default and is_small and not has_family and supports_action_space(self.env.action_space)

    @property
    def may_have_landmarks(self) -> bool:
        """Whether a vector can hold the positions of an agent and of an object, which is at rest at first."""
        leaves = get_leaf_spaces(self.env.observation_space)
        box_size = sum(spaces.flatdim(leaf) for leaf in leaves if isinstance(leaf, spaces.Box))
        if not self.demos:
            return MIN_LANDMARK_ELEMENTS <= box_size <= MAX_VECTOR_SIZE
        initial_steps = flatten_batch(index_obs(self.demos[0].obs, slice(3)))
        return 0 < box_size <= MAX_VECTOR_SIZE and bool((np.ptp(initial_steps, axis=0) == 0).any())

    @cached_property
    def max_episode_steps(self) -> int | None:
        return getattr(self.env.spec, "max_episode_steps", None)

    @cached_property
    def goal_reward_needs_info(self) -> bool:
        return reward_depends_on_info(self.env.get_wrapper_attr("compute_reward"), self.initial_obs)

    @cached_property
    def supports_her(self) -> bool:
        """HER requires a goal env with short episodes, because it cannot sample before an episode has ended."""
        if not isinstance(self.env.observation_space, spaces.Dict) or not self.env.has_wrapper_attr("compute_reward"):
            return False
        if self.max_episode_steps is None or self.max_episode_steps > MAX_HER_EPISODE_STEPS:
            return False
        rewards = compute_goal_rewards(self.env.get_wrapper_attr("compute_reward"), self.initial_obs)
        return rewards is not None or self.goal_reward_needs_info


def has_action_masks(env: gym.Env) -> bool:
    """Return whether ``env`` has discrete actions and the method from which MaskablePPO reads its masks."""
    is_discrete = isinstance(env.action_space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)
    return is_discrete and env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks"))


def select_algo(task: TaskProperties) -> str:
    """SAC learns from teachers' episodes, and with HER from failed ones. Without either, PPO is much faster."""
    if has_action_masks(task.env):
        return "maskable_ppo"
    if task.is_tabular:
        return "dqn"
    return "sac" if task.is_continuous and (task.supports_relations or task.supports_her) else "ppo"


def select_preset_name(task: TaskProperties, algo: str) -> str:
    """Return the name of an entry in ``PRESET_FILES[algo]`` or, if the algorithm lacks that entry, in PPO's file."""
    family_preset = get_adapter(task.env).select_preset(task.env, algo, task.config.policy)
    if algo == "sac" and task.supports_relations:
        return "relational"
    if algo == "sac" and task.supports_her:
        return "goal"
    if family_preset is not None:
        return family_preset
    if algo == "dqn" and task.is_tabular:
        return "table"
    if algo not in ("ppo", "maskable_ppo"):
        return "default"
    space = task.env.observation_space
    if task.supports_objects and has_spatial_leaf(space):
        # VecFrameStack stacks other arrays along their last axis, which may not be that of the channels.
        return "objects_screen" if is_pixels(space) and is_image_space(space) else "objects_grid"
    if task.supports_objects and (algo == "maskable_ppo" or task.may_have_landmarks):
        return "masked" if algo == "maskable_ppo" else "objects"
    return "grid" if task.has_spatial_obs else "default"


def load_preset(task: TaskProperties, algo: str) -> dict[str, Any]:
    """Return the RL Zoo entry for ``algo`` on the task, with the values that depend on the env filled in."""
    if algo == "maskable_ppo":
        return _load_maskable_preset(task)
    name = select_preset_name(task, algo)
    has_own_preset = algo in PRESET_FILES and name in load_bundled_config(PRESET_FILES[algo])
    entries = load_bundled_config(PRESET_FILES[algo if has_own_preset else "ppo"])
    preset = entries[name] | {"n_timesteps": entries.get(task.config.env_name or name, entries[name])["n_timesteps"]}
    if not has_own_preset:
        preset = _derive_preset(preset, algo)
    if preset.get("replay_buffer_class") == "HerReplayBuffer":
        preset["learning_starts"] = preset["n_envs"] * task.max_episode_steps
        if task.goal_reward_needs_info:
            preset["replay_buffer_kwargs"] = preset.get("replay_buffer_kwargs", {}) | {"copy_info_dict": True}
    if algo not in ON_POLICY_ALGOS and isinstance(task.env.observation_space, spaces.Dict):
        preset.pop("n_steps", None)  # SB3 has no n-step replay buffer for Dict observations.
    return preset


def _load_maskable_preset(task: TaskProperties) -> dict[str, Any]:
    """Return PPO's preset with the maskable version of its policy. Only the general policies have one."""
    if task.config.policy not in (None, "general"):
        raise ValueError(f"maskable_ppo supports only policy='general', got {task.config.policy!r}. Use algo='ppo'.")
    if task.supports_objects:
        preset = load_bundled_config(PRESET_FILES["ppo"])[select_preset_name(task, "maskable_ppo")]
    else:
        preset = load_preset(TaskProperties(replace(task.config, policy="general"), task.env, task.demos), "ppo")
    return preset | {"policy": preset["policy"].replace("Policy", "MaskablePolicy")}


def _derive_preset(ppo_preset: dict[str, Any], algo: str) -> dict[str, Any]:
    preset = {key: ppo_preset[key] for key in SHARED_KEYS if key in ppo_preset}
    preset["policy"] = f"sb3_pgfdc.{DEFAULT_POLICIES[algo]}"
    if algo not in ON_POLICY_ALGOS:
        preset.pop("normalize", None)  # Under VecNormalize, SB3 would store images without transposing them.
        preset |= OFF_POLICY_FALLBACK
    return preset | (DETERMINISTIC_POLICY_NOISE if algo in ("td3", "ddpg") else {})


def check_algo(env: gym.Env, algo: str) -> None:
    """Raise a ``ValueError`` if ``algo`` is unknown or does not support the spaces of ``env``."""
    if algo == "ars":
        raise ValueError("ARS does not learn from step rewards, so it would ignore an intrinsic reward. Use ppo, dqn or sac.")
    if algo not in DEFAULT_POLICIES:
        raise ValueError(f"Unknown algorithm {algo!r}. Choose from: {', '.join(DEFAULT_POLICIES)}.")
    action_space = env.action_space
    check_space(env.observation_space)
    check_space(action_space)
    if isinstance(action_space, spaces.Dict) or (isinstance(action_space, spaces.Box) and not action_space.is_bounded()):
        raise ValueError(
            f"SB3 does not support the action space {action_space}. Wrap the env so that it is a bounded Box, or discrete."
        )
    required_class = spaces.Discrete if algo in DISCRETE_ALGOS else spaces.Box if algo in CONTINUOUS_ALGOS else spaces.Space
    if not isinstance(action_space, required_class):
        raise ValueError(f"{algo} requires a {required_class.__name__} action space, got {action_space}. Use ppo.")
    if algo == "maskable_ppo" and not has_action_masks(env):
        raise ValueError(f"maskable_ppo requires an env with discrete actions and action_masks(), got {env}. Use ppo.")
    if algo == "crossq" and isinstance(env.observation_space, spaces.Dict):
        raise ValueError("crossq cannot read a Dict observation. Use sac, or --wrapper gymnasium.wrappers.FlattenObservation.")
