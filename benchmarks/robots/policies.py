"""The policies that demonstrate the tasks. Unlike the agent, they know what each element of an observation means."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from scipy.sparse.csgraph import shortest_path

from benchmarks.robots.tasks import META_WORLD_PREFIX, SIMPLE_ENV_IDS

Policy = Callable[[Any], np.ndarray]

UP = np.array([0.0, 0.0, 1.0])
OPEN, CLOSED = 1.0, -1.0


class ArmPolicy:
    """
    Pushes, picks or stacks the cubes of a Fetch or Panda task by tracking waypoints. Create one for each episode.

    The generators yield one action at a time, and read the latest positions from the attributes that ``__call__`` sets.
    """

    def __init__(self, action_size: int, is_pushing: bool) -> None:
        self.action_size = action_size
        self.actions = self._push_cube() if is_pushing else self._carry_cubes()

    def __call__(self, obs: dict[str, np.ndarray]) -> np.ndarray:
        self.end_effector = obs["observation"][:3]
        self.cubes = obs["achieved_goal"].reshape(-1, 3)
        self.goals = obs["desired_goal"].reshape(-1, 3)
        return next(self.actions)[: self.action_size]

    def _move_to(self, get_target: Callable[[], np.ndarray], gripper: float, tolerance: float) -> Iterator[np.ndarray]:
        while np.linalg.norm(error := get_target() - self.end_effector) > tolerance:
            yield np.append(15 * error / max(1, 15 * np.abs(error).max()), gripper)

    def _move_up(self, gripper: float) -> Iterator[np.ndarray]:
        target = self.end_effector + 0.08 * UP
        yield from self._move_to(lambda: target, gripper, 0.02)

    def _carry_cubes(self) -> Iterator[np.ndarray]:
        for cube_index in range(len(self.cubes)):
            yield from self._carry_cube(cube_index)
        while True:
            yield np.append(10 * (self.goals[-1] - self.cubes[-1]), CLOSED)

    def _carry_cube(self, index: int) -> Iterator[np.ndarray]:
        def get_release_position() -> np.ndarray:
            return self.end_effector + self.goals[index] - self.cubes[index]

        yield from self._move_to(lambda: self.cubes[index] + 0.06 * UP, OPEN, 0.015)
        yield from self._move_to(lambda: self.cubes[index], OPEN, 0.01)
        yield from [np.array([0, 0, 0, CLOSED])] * 3
        if len(self.cubes) > 1:
            yield from self._move_up(CLOSED)
            yield from self._move_to(lambda: get_release_position() + 0.04 * UP, CLOSED, 0.01)
        yield from self._move_to(get_release_position, CLOSED, 0.01)
        if index + 1 < len(self.cubes):
            yield from [np.array([0, 0, 0, OPEN])] * 2
            yield from self._move_up(OPEN)

    def _push_cube(self) -> Iterator[np.ndarray]:
        def get_direction() -> np.ndarray:
            offset = (self.goals[0] - self.cubes[0]) * (1 - UP)
            return offset / np.linalg.norm(offset)

        def get_position_at_clearance_height() -> np.ndarray:
            return self.end_effector + UP * (self.cubes[0] + 0.07 * UP - self.end_effector)

        while True:
            yield from self._move_to(get_position_at_clearance_height, 0, 0.025)
            yield from self._move_to(lambda: self.cubes[0] - 0.06 * get_direction() + 0.06 * UP, 0, 0.02)
            yield from self._move_to(lambda: self.cubes[0] - 0.06 * get_direction(), 0, 0.015)
            while (self.cubes[0] - self.end_effector) @ get_direction() > 0.015:
                goal_distance = float(np.linalg.norm(self.goals[0] - self.cubes[0]))
                target = self.cubes[0] + (min(goal_distance, 0.04) - 0.04) * get_direction()
                yield np.append(12 * (target - self.end_effector), 0)
                while np.linalg.norm(self.goals[0] - self.cubes[0]) < 0.025:
                    yield np.zeros(4)


def make_maze_policy(env: gym.Env) -> Policy:
    """Return a PD controller that moves to the next cell of a shortest path in the environment's own map."""
    maze = env.unwrapped.maze  # type: ignore[attr-defined]
    cells = np.argwhere(np.array(maze.maze_map, object) != 1)
    centers = np.array([maze.cell_rowcol_to_xy(cell) for cell in cells])
    predecessors = shortest_path(np.abs(cells[:, None] - cells).sum(-1) == 1, return_predecessors=True)[1]

    def compute_action(obs: dict[str, np.ndarray]) -> np.ndarray:
        cell, goal_cell = (np.linalg.norm(centers - obs[key], axis=1).argmin() for key in ("achieved_goal", "desired_goal"))
        target = obs["desired_goal"] if cell == goal_cell else centers[predecessors[goal_cell, cell]]
        return 10 * (target - obs["achieved_goal"]) - 2 * obs["observation"][2:]

    return compute_action


def make_meta_world_policy(task_name: str) -> Policy:
    from metaworld.policies import ENV_POLICY_MAP

    policy = ENV_POLICY_MAP[task_name]()  # type: ignore[abstract]

    def compute_action(obs: np.ndarray) -> np.ndarray:
        # These policies warn that their actions will be clipped, and some modify their argument.
        with warnings.catch_warnings(action="ignore"):
            return policy.get_action(obs.copy())

    return compute_action


def make_scripted_policy(env: gym.Env) -> Policy:
    """Return the scripted policy for one episode of ``env``."""
    assert env.spec is not None
    env_id = env.spec.id
    if env_id in SIMPLE_ENV_IDS:
        from benchmarks.robots.simple_envs import SCRIPTED_POLICIES

        return SCRIPTED_POLICIES[env_id]
    if env_id.startswith(META_WORLD_PREFIX):
        return make_meta_world_policy(env_id.removeprefix(META_WORLD_PREFIX))
    if env_id.startswith("PointMaze"):
        return make_maze_policy(env)
    return ArmPolicy(gym.spaces.flatdim(env.action_space), is_pushing="Push" in env_id)


def load_expert_policy(path: Path) -> Policy:
    """Load one of the Adroit policies that the authors of DAPG published: an MLP with two tanh layers."""
    with np.load(path) as file:
        weights = dict(file)

    def compute_action(obs: np.ndarray) -> np.ndarray:
        hidden = (obs - weights["in_shift"]) / (weights["in_scale"] + 1e-8)
        for layer in range(2):
            hidden = np.tanh(weights[f"weight_{layer}"] @ hidden + weights[f"bias_{layer}"])
        return (weights["weight_2"] @ hidden + weights["bias_2"]) * weights["out_scale"] + weights["out_shift"]

    return compute_action
