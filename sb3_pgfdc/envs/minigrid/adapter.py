"""The adapter for MiniGrid and BabyAI."""

from dataclasses import replace
from typing import Any, override

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from minigrid.core.actions import Actions
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.minigrid_env import MiniGridEnv

from sb3_pgfdc.common.success import EpisodeOutcome
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.envs.adapter import EnvAdapter, ObservationConverter, SuccessRule, iter_wrappers
from sb3_pgfdc.envs.minigrid.constants import AGENT, EMPTY, N_COLORS
from sb3_pgfdc.envs.minigrid.map_wrapper import OBJECTS_KEY, MapObservationConverter, is_map_space, rebuild_map_observations
from sb3_pgfdc.envs.minigrid.objects import DISTANCE
from sb3_pgfdc.envs.minigrid.solver import solve_episode
from sb3_pgfdc.envs.minigrid.tasks import get_available_actions
from sb3_pgfdc.envs.minigrid.view import TASK_MODULES, MiniGridView, enable_fast_view

N_MISSION_SAMPLES = 16
MAX_RENDERED_GRID_SIZE = 31
DIRECTION_UP = 3
ACTION_KEYS = dict(zip(Actions, ("left", "right", "up", "p", "d", "space", "return"), strict=True))
# A wrapper whose ``step`` method is defined in one of these modules leaves rewards and terminations unchanged.
REWARD_PRESERVING_MODULES = (
    "gymnasium.core",
    "gymnasium.wrappers.common",
    "gymnasium.wrappers.rendering",
    "rl_zoo3.gym_patches",  # Its TimeLimit replaces Gymnasium's when RL Zoo is imported.
    "sb3_pgfdc.envs.",
    "stable_baselines3.common.monitor",
)


def _has_standard_rewards(env: gym.Env) -> bool:
    """Return whether no custom subclass or wrapper can have changed MiniGrid's rewards."""
    grid_env: Any = env.unwrapped
    has_standard_task = all(method.__module__.startswith(TASK_MODULES) for method in (grid_env.step, grid_env._reward))
    return has_standard_task and all(
        wrapper.step.__module__.startswith(REWARD_PRESERVING_MODULES) and not isinstance(wrapper, gym.RewardWrapper)
        for wrapper in iter_wrappers(env)
    )


def _is_success(outcome: EpisodeOutcome) -> bool:
    return bool(outcome.terminated and outcome.final_reward > 0)


def _render_grid(encoded_grid: np.ndarray, image_size: int) -> np.ndarray:
    """Render a full grid, which encodes the agent, or a partial view, where the agent is at the bottom center."""
    cells, agent_positions = encoded_grid.astype(np.uint8), np.argwhere(encoded_grid[..., 0] == AGENT)
    is_full_grid = len(agent_positions) > 0
    position = tuple(agent_positions[0]) if is_full_grid else (len(cells) // 2, cells.shape[1] - 1)
    direction = int(cells[position][2]) if is_full_grid else DIRECTION_UP
    cells[cells[..., 0] == AGENT] = EMPTY, 0, 0
    grid, visible_mask = Grid.decode(cells)
    return grid.render(image_size // max(cells.shape[:2]), position, direction, None if is_full_grid else visible_mask)


class MiniGridAdapter(EnvAdapter):
    """Subclasses of ``MiniGridEnv``. The augmented observation space is that of ``MiniGridMap``."""

    name = "minigrid"
    has_time_limit = True
    deterministic_actions = False  # Under partial observability, a deterministic policy gets stuck in loops.

    @override
    def matches_env(self, env: gym.Env) -> bool:
        return isinstance(env.unwrapped, MiniGridEnv)

    @override
    def wrap_env(self, env: gym.Env) -> gym.Env:
        """Reduce MiniGrid's own Dict to its image. From a Dict that a wrapper has extended, remove only the text."""
        space = env.observation_space
        if not isinstance(space, spaces.Dict):
            return env if any(isinstance(wrapper, MiniGridView) for wrapper in iter_wrappers(env)) else MiniGridView(env)
        numeric_keys = [key for key, subspace in space.items() if not isinstance(subspace, MissionSpace | spaces.Text)]
        has_text = len(numeric_keys) < len(space)
        if has_text and set(numeric_keys) <= {"image", "direction"}:
            return MiniGridView(env)
        enable_fast_view(env.unwrapped)  # type: ignore[arg-type]
        return gym.wrappers.FilterObservation(env, numeric_keys) if has_text else env

    @override
    def get_policy_choices(self, env: gym.Env) -> tuple[str, ...]:
        # The space alone cannot distinguish the partial view from a full grid of the same size.
        obs, _ = env.reset(seed=0)
        grid_env: Any = env.unwrapped
        is_partial_view = not isinstance(obs, dict) and np.array_equal(obs, grid_env.gen_obs()["image"])
        return ("map", "route") if is_partial_view else ()

    @override
    def select_preset(self, env: gym.Env, algo: str, policy: str | None = None) -> str | None:
        if self.get_policy_choices(env):
            if algo == "ppo" and policy in (None, "map"):
                return "missions" if self.get_constant_mission(env) is None else "map"
            if policy in (None, "route"):
                return "minigrid"
        return super().select_preset(env, algo, policy)

    @override
    def get_mission(self, env: gym.Env) -> str | None:
        return env.unwrapped.mission  # type: ignore[attr-defined]

    @override
    def get_constant_mission(self, env: gym.Env) -> str | None:
        missions = set()
        for seed in range(N_MISSION_SAMPLES):
            env.reset(seed=seed)
            missions.add(self.get_mission(env))
        return missions.pop() if len(missions) == 1 else None

    @override
    def get_success_rule(self, env: gym.Env) -> SuccessRule | None:
        """An episode succeeds if it terminates with a positive reward."""
        return _is_success if _has_standard_rewards(env) else None

    @override
    def solve_episode(self, env: gym.Env, seed: int) -> list[int]:
        return solve_episode(env, seed)

    @override
    def get_action_keys(self, env: gym.Env) -> list[tuple[str, str]]:
        return [(ACTION_KEYS[action], action.name) for action in get_available_actions(env.unwrapped)]

    @override
    def render_observations(self, observations: np.ndarray, image_size: int) -> list[np.ndarray] | None:
        if observations.ndim != 4 or observations.shape[3] != 3 or max(observations.shape[1:3]) > MAX_RENDERED_GRID_SIZE:
            return None
        is_in_range = (observations >= 0) & (observations <= (AGENT, N_COLORS - 1, DIRECTION_UP))
        if not np.all(is_in_range & (observations == observations.round())):
            return None
        return [_render_grid(encoded_grid, image_size) for encoded_grid in observations]

    @override
    def matches_space(self, observation_space: spaces.Space) -> bool:
        return is_map_space(observation_space)

    @override
    def get_reward_space(self, observation_space: spaces.Space) -> spaces.Space:
        return observation_space["image"] if is_map_space(observation_space) else observation_space  # type: ignore[index]

    @override
    def get_reward_observation(self, obs: Any) -> Any:
        return obs["image"]

    @override
    def get_loop_observation(self, obs: Any) -> Any:
        """A return to the same view is not a loop if the agent has observed new cells in between."""
        return {"image": obs["image"], "observed_cell_count": obs[OBJECTS_KEY][:, 0, DISTANCE]}

    @override
    def convert_episode(self, episode: Episode) -> Episode:
        return replace(episode, obs=rebuild_map_observations(episode.obs, episode.acts, episode.mission or ""))

    @override
    def make_converter(self, observation_space: spaces.Space) -> ObservationConverter:
        return MapObservationConverter(observation_space)
