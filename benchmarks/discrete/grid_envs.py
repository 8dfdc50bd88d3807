"""Sparse-reward tasks on a grid with a random layout, and a scripted policy for each."""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.robots.simple_envs import StepResult

type Cell = tuple[int, int]
GRID_MOVES = [(-1, 0), (1, 0), (0, -1), (0, 1)]

KEY_DOOR_SIZE, TILE_SIZE, BORDER_WIDTH = 6, 10, 2
COLORS = {"floor": (25, 25, 40), "player": (70, 130, 255), "key": (255, 215, 0), "door": (40, 200, 80), "lava": (230, 50, 30)}

VISIT_SIZE, INNER_WALL_COUNT = 13, 20
FLOOR_CODE, WALL_CODE, PLAYER_CODE, TARGET_CODES = 2, 5, 3, (6, 0, 4)


def find_first_move(start: Cell, target: Cell, blocked_cells: set[Cell], size: int) -> int | None:
    """Return the first action of a shortest path from ``start`` to ``target``, or ``None`` if there is no path."""
    queue: deque[tuple[Cell, int | None]] = deque([(start, None)])
    closed_cells = {start} | blocked_cells
    while queue:
        cell, first_move = queue.popleft()
        if cell == target:
            return first_move
        for move, (row_step, column_step) in enumerate(GRID_MOVES):
            neighbor = (cell[0] + row_step, cell[1] + column_step)
            if min(neighbor) >= 0 and max(neighbor) < size and neighbor not in closed_cells:
                closed_cells.add(neighbor)
                queue.append((neighbor, move if first_move is None else first_move))
    return None


class PixelKeyDoorEnv(gym.Env):
    """Collect the key, then enter the door, in a 64x64 RGB image. Each of 4 lava tiles terminates the episode."""

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, 255, (64, 64, 3), np.uint8)
        self.action_space = spaces.Discrete(len(GRID_MOVES))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        while True:
            indices = self.np_random.choice(KEY_DOOR_SIZE**2, 7, replace=False)
            self.player, self.key, self.door, *lava_cells = (divmod(int(index), KEY_DOOR_SIZE) for index in indices)
            self.lava_cells, self.has_key = set(lava_cells), False
            moves = [find_first_move(self.player, cell, self.lava_cells, KEY_DOOR_SIZE) for cell in (self.key, self.door)]
            if None not in moves:
                return self._draw_image(), {}

    def step(self, action: np.ndarray) -> StepResult:
        self.player = tuple(np.clip(np.add(self.player, GRID_MOVES[int(action)]), 0, KEY_DOOR_SIZE - 1).tolist())
        self.has_key |= self.player == self.key
        is_success = self.has_key and self.player == self.door
        terminated = is_success or self.player in self.lava_cells
        return self._draw_image(), float(is_success), terminated, False, {"is_success": is_success}

    def _draw_image(self) -> np.ndarray:
        image = np.tile(np.array(COLORS["floor"], np.uint8), (64, 64, 1))
        sprites = [*(("lava", cell, 0) for cell in self.lava_cells), ("door", self.door, 1)]
        for name, cell, margin in [*sprites, *([] if self.has_key else [("key", self.key, 3)]), ("player", self.player, 2)]:
            top, left = (BORDER_WIDTH + TILE_SIZE * index + margin for index in cell)
            size = TILE_SIZE - 2 * margin
            image[top : top + size, left : left + size] = COLORS[name]
        return image


def compute_key_door_action(observation: np.ndarray) -> int | None:
    """Locate the sprites by color, and follow a shortest path to the key, then to the door."""

    def find_cells(name: str) -> set[Cell]:
        pixels = np.argwhere((observation == COLORS[name]).all(-1))
        return {(row, column) for row, column in ((pixels - BORDER_WIDTH) // TILE_SIZE).tolist()}

    (player,), (target,) = find_cells("player"), find_cells("key") or find_cells("door")
    return find_first_move(player, target, find_cells("lava"), KEY_DOOR_SIZE)


def _find_code(grid: np.ndarray, *codes: int) -> list[Cell]:
    return [(row, column) for code in codes for row, column in np.argwhere(grid == code).tolist()]


class OrderedVisitsEnv(gym.Env):
    """
    Visit three objects in a fixed order, on a 13x13 grid of codes with 20 random inner walls.

    A visited object disappears. Entering one out of order terminates the episode.
    """

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, max(TARGET_CODES), (VISIT_SIZE, VISIT_SIZE), np.int64)
        self.action_space = spaces.Discrete(len(GRID_MOVES))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        codes = [PLAYER_CODE, *TARGET_CODES, *[WALL_CODE] * INNER_WALL_COUNT]
        codes += [FLOOR_CODE] * ((VISIT_SIZE - 2) ** 2 - len(codes))
        while True:
            self.grid = np.pad(self.np_random.permutation(codes).reshape(VISIT_SIZE - 2, -1), 1, constant_values=WALL_CODE)
            cells, walls = _find_code(self.grid, PLAYER_CODE, *TARGET_CODES), set(_find_code(self.grid, WALL_CODE))
            moves = [find_first_move(cells[i], cells[i + 1], walls | set(cells[i + 2 :]), VISIT_SIZE) for i in range(3)]
            if None not in moves:
                self.player, self.visit_count = cells[0], 0
                return self.grid.copy(), {}

    def step(self, action: np.ndarray) -> StepResult:
        row_step, column_step = GRID_MOVES[int(action)]
        cell = (self.player[0] + row_step, self.player[1] + column_step)
        code = int(self.grid[cell])
        is_out_of_order = code in TARGET_CODES[self.visit_count + 1 :]
        self.visit_count += code == TARGET_CODES[self.visit_count]
        if code != WALL_CODE:
            self.grid[self.player], self.grid[cell], self.player = FLOOR_CODE, PLAYER_CODE, cell
        is_success = self.visit_count == len(TARGET_CODES)
        return self.grid.copy(), float(is_success), is_success or is_out_of_order, False, {"is_success": is_success}


def compute_visit_action(observation: np.ndarray) -> int | None:
    """Follow a shortest path to the next object that avoids the later ones."""
    player, target, *blocked_cells = _find_code(observation, PLAYER_CODE, *TARGET_CODES, WALL_CODE)
    return find_first_move(player, target, set(blocked_cells), VISIT_SIZE)
