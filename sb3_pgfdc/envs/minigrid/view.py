"""A compiled implementation of MiniGrid's partial view, with byte-identical output."""

import warnings
from contextlib import nullcontext, redirect_stdout
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from minigrid.core.grid import Grid
from minigrid.core.world_object import Ball, Box, Door, Goal, Key, Lava, Wall
from minigrid.envs.babyai.core.roomgrid_level import RoomGridLevel
from minigrid.minigrid_env import MiniGridEnv

from sb3_pgfdc.common.jit import jit_compile
from sb3_pgfdc.envs.minigrid.constants import EMPTY

# An encoded cell is MiniGrid's three codes, followed by whether the cell is transparent.
EMPTY_CELL = (EMPTY, 0, 0, True)
OUTSIDE_CELL = (*Wall().encode(), 0)
# The tasks in these modules never modify an object of an immutable type. A custom task might.
TASK_MODULES = ("minigrid.", "sb3_pgfdc.")
IMMUTABLE_TYPES = frozenset((Wall, Lava, Goal, Key, Ball, Box))


@jit_compile
def _compute_view(cells: np.ndarray, x: int, y: int, direction: int, view_size: int, see_through_walls: bool) -> np.ndarray:
    """Compute the view from ``(x, y)`` over ``cells[row, column]``. ``cells[-1, 0]`` is the carried object."""
    forward_x, forward_y = ((1, 0), (0, 1), (-1, 0), (0, -1))[direction]
    image = np.zeros((view_size, view_size, 3), np.uint8)
    is_visible = np.full((view_size, view_size), see_through_walls)
    is_transparent = np.zeros(view_size, np.bool_)
    is_visible[view_size // 2, view_size - 1] = True
    for j in range(view_size - 1, -1, -1):
        for i in range(view_size):
            column = x + forward_x * (view_size - 1 - j) - forward_y * (i - view_size // 2)
            row = y + forward_y * (view_size - 1 - j) + forward_x * (i - view_size // 2)
            is_inside = 0 <= row < cells.shape[0] - 1 and 0 <= column < cells.shape[1]
            is_transparent[i] = is_inside and cells[row, column, 3] > 0
            for channel in range(3):
                image[i, j, channel] = cells[row, column, channel] if is_inside else OUTSIDE_CELL[channel]
        # Visibility propagates from each transparent cell to its lateral neighbors and to the next row.
        for start, stop, step in ((0, view_size - 1, 1), (view_size - 1, 0, -1)):
            for i in range(start, stop, step):
                if is_visible[i, j] and is_transparent[i]:
                    is_visible[i + step, j] = True
                    if j > 0:
                        is_visible[i, j - 1] = is_visible[i + step, j - 1] = True
        for i in range(view_size):
            if not is_visible[i, j]:
                image[i, j] = 0
    image[view_size // 2, view_size - 1] = cells[-1, 0, :3]
    return image


def _encode_cell(grid_object: Any) -> tuple[int, ...]:
    return EMPTY_CELL if grid_object is None else (*grid_object.encode(), grid_object.see_behind())


class FastViewGenerator:
    """
    A replacement for ``gen_obs`` that keeps the grid as an array and re-encodes only the cells that change.

    :param env: Unwrapped MiniGrid env
    """

    def __init__(self, env: MiniGridEnv) -> None:
        self.env = env
        self.immutable_types = IMMUTABLE_TYPES if type(env).__module__.startswith(TASK_MODULES) else frozenset()
        self.cells = np.zeros((0, 0, 4), np.uint8)
        self.grid_objects: list[Any] = []
        self.carried_cell: tuple[int, ...] = ()
        self.mutable_objects: dict[int, Any] = {}
        self.mutable_states: list[Any] = []

    def _update_cells(self, grid: Grid) -> None:
        if self.cells.shape[:2] != (grid.height + 1, grid.width):
            self.cells = np.zeros((grid.height + 1, grid.width, 4), np.uint8)
            self.grid_objects, self.carried_cell = [False] * len(grid.grid), ()
        flat_cells = self.cells.reshape(-1, 4)
        for index, (previous, current) in enumerate(zip(self.grid_objects, grid.grid, strict=True)):
            if previous is not current:
                flat_cells[index] = _encode_cell(current)
        self.grid_objects = list(grid.grid)
        self.mutable_objects = {
            index: grid_object
            for index, grid_object in enumerate(self.grid_objects)
            if grid_object is not None and type(grid_object) not in self.immutable_types
        }
        self.mutable_states = []

    def __call__(self) -> dict[str, Any]:
        env = self.env
        if type(env.grid) is not Grid:
            return MiniGridEnv.gen_obs(env)
        if env.grid.grid != self.grid_objects:
            self._update_cells(env.grid)
        mutable_objects = self.mutable_objects.values()
        states = [
            (obj.is_open, obj.is_locked, obj.color) if type(obj) is Door else _encode_cell(obj) for obj in mutable_objects
        ]
        if states != self.mutable_states:
            self.cells.reshape(-1, 4)[list(self.mutable_objects)] = [_encode_cell(obj) for obj in mutable_objects]
            self.mutable_states = states
        carried_cell = _encode_cell(env.carrying)
        if carried_cell != self.carried_cell:
            self.cells[-1, 0] = self.carried_cell = carried_cell
        x, y = env.agent_pos
        image = _compute_view(self.cells, int(x), int(y), int(env.agent_dir), env.agent_view_size, bool(env.see_through_walls))
        return {"image": image, "direction": env.agent_dir, "mission": env.mission}


def enable_fast_view(env: MiniGridEnv) -> None:
    """Replace ``env.gen_obs`` with a ``FastViewGenerator``, unless the env overrides how its view is computed."""
    if all(
        getattr(getattr(env, name), "__func__", None) is getattr(MiniGridEnv, name)
        for name in ("gen_obs", "gen_obs_grid", "get_view_exts")
    ):
        env.gen_obs = FastViewGenerator(env)  # type: ignore[method-assign]


class MiniGridView(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Reduce a MiniGrid observation to its image, like ``ImgObsWrapper``, and compute that image faster.

    :param env: Any MiniGrid env
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        if not isinstance(env.unwrapped, MiniGridEnv):
            raise ValueError(f"MiniGridView is for MiniGrid envs, got {env.unwrapped}. Remove the wrapper.")
        enable_fast_view(env.unwrapped)
        if isinstance(env.observation_space, gym.spaces.Dict):
            self.observation_space = env.observation_space["image"]
            if isinstance(env.observation_space.get("mission"), gym.spaces.MultiDiscrete | gym.spaces.Box):
                warnings.warn("MiniGridView drops the tokenized mission. Remove the wrapper to keep the Dict.", stacklevel=2)

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict[str, Any]]:
        # BabyAI prints a line for each level that it samples and rejects.
        with redirect_stdout(None) if isinstance(self.unwrapped, RoomGridLevel) else nullcontext():
            obs, info = self.env.reset(**kwargs)
        return obs["image"] if isinstance(obs, dict) else obs, info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:
        # MiniGrid compares the action with enum members. For a NumPy integer, that takes longer than the rest of the step.
        obs, reward, terminated, truncated, info = self.env.step(int(action) if isinstance(action, np.integer) else action)
        return obs["image"] if isinstance(obs, dict) else obs, reward, terminated, truncated, info
