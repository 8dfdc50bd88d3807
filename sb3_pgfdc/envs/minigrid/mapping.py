"""
Builds a map of the cells observed in an episode, from the agent's partial views and its actions alone.

The map has one row per cell, and a last row for the carried object. The agent starts at its center, facing up. In a world
larger than the map the coordinates wrap around, and the map is cleared as soon as it contradicts a view.
"""

import numpy as np
from numba.extending import register_jitable

from sb3_pgfdc.common.jit import jit_compile
from sb3_pgfdc.envs.minigrid.constants import BOX, DOOR, EMPTY, FLOOR, FORWARD, KEY, LEFT, N_MOVES, OPEN, RIGHT, UNSEEN, WALL
from sb3_pgfdc.envs.minigrid.shortest_paths import apply_move, get_front_cell, get_stride

MAP_SIZE = 64
N_CELLS = MAP_SIZE * MAP_SIZE
CARRIED_ROW = N_CELLS
START_POSE = 4 * (MAP_SIZE // 2 * MAP_SIZE + MAP_SIZE // 2)
# The columns: MiniGrid's three codes; whether the agent has faced the object; whether it dropped the object there; and the
# number of interactions with the cell since the cell or the carried object last changed.
TYPE, COLOR, STATE, WAS_FACED, WAS_DROPPED, INTERACTION_COUNT = range(6)


def make_empty_map() -> np.ndarray:
    return np.zeros((N_CELLS + 1, 6), np.uint8)


@register_jitable(inline="always")
def is_walkable(cells: np.ndarray, cell: int) -> bool:
    return cells[cell, TYPE] in (EMPTY, FLOOR) or (cells[cell, TYPE] == DOOR and cells[cell, STATE] == OPEN)


@register_jitable(inline="always")
def is_carrying(cells: np.ndarray) -> bool:
    return KEY <= cells[CARRIED_ROW, TYPE] <= BOX


@register_jitable(inline="always")
def _get_map_cell(pose: int, view_size: int, x: int, y: int) -> int:
    """Convert view coordinates to a cell index of the map."""
    forward_offset = get_stride(MAP_SIZE, pose) * (view_size - 1 - y)
    lateral_offset = get_stride(MAP_SIZE, pose + 1) * (x - view_size // 2)
    return (pose // 4 + forward_offset + lateral_offset) % N_CELLS


@jit_compile
def _has_consistent_walls(cells: np.ndarray, pose: int, view: np.ndarray) -> bool:
    for x in range(len(view)):
        for y in range(len(view)):
            map_type, view_type = cells[_get_map_cell(pose, len(view), x, y), TYPE], view[x, y, TYPE]
            if map_type != UNSEEN and view_type != UNSEEN and (map_type == WALL) != (view_type == WALL):
                return False
    return True


@jit_compile
def _estimate_pose(cells: np.ndarray, pose: int, action: int, view: np.ndarray) -> int:
    """Return the pose after ``action``. If the walls contradict it, try the other actions, and return -1 if none matches."""
    changes_pose = action < FORWARD or (action == FORWARD and is_walkable(cells, get_front_cell(pose, MAP_SIZE)))
    for candidate in (
        apply_move(pose, action, MAP_SIZE) if changes_pose else pose,
        pose,
        apply_move(pose, LEFT, MAP_SIZE),
        apply_move(pose, RIGHT, MAP_SIZE),
        apply_move(pose, FORWARD, MAP_SIZE),
    ):
        if _has_consistent_walls(cells, candidate, view):
            return candidate
    return -1


@jit_compile
def update_map(cells: np.ndarray, pose: int, action: int, view: np.ndarray) -> int:
    """
    Write a view into the map.

    :param cells: Map to update in place
    :param pose: Pose before ``action``
    :param action: Action that led to ``view``. Any action from ``N_MOVES`` up leaves the pose unchanged.
    :param view: MiniGrid's partial view, of shape ``(x, y, 3)``
    :return: Pose after ``action``
    """
    view_size, front_cell, is_interaction = len(view), get_front_cell(pose, MAP_SIZE), action >= N_MOVES
    cells[front_cell, WAS_FACED] = cells[front_cell, TYPE] != UNSEEN
    cells[front_cell, INTERACTION_COUNT] = min(cells[front_cell, INTERACTION_COUNT] + is_interaction, 255)
    pose = _estimate_pose(cells, pose, action, view)
    if pose < 0:
        cells[:], pose = 0, START_POSE
    was_carrying = is_carrying(cells)
    for x in range(view_size):
        for y in range(view_size):
            if view[x, y, TYPE] == UNSEEN:
                continue
            # The view has the carried object at the agent's position.
            cell = CARRIED_ROW if x == view_size // 2 and y == view_size - 1 else _get_map_cell(pose, view_size, x, y)
            if view[x, y, TYPE] != cells[cell, TYPE] or view[x, y, STATE] != cells[cell, STATE]:
                cells[cell, INTERACTION_COUNT] = 0
            if view[x, y, TYPE] != cells[cell, TYPE]:
                cells[cell, WAS_FACED] = 0
                cells[cell, WAS_DROPPED] = was_carrying and cell == front_cell and is_interaction
            for column in (TYPE, COLOR, STATE):
                cells[cell, column] = view[x, y, column]
    if was_carrying != is_carrying(cells):
        cells[:, INTERACTION_COUNT] = 0
    if not is_walkable(cells, pose // 4):
        cells[pose // 4, TYPE] = EMPTY
    return pose
