"""
Encodes the navigation targets on the map as a table, with the attributes of each and the first moves towards it.

Row 0 describes the carried object. Then follow the frontier cells and a drop position, and then the objects, nearest first.
"""

import numpy as np
from numba.extending import register_jitable

from sb3_pgfdc.common.jit import jit_compile
from sb3_pgfdc.envs.minigrid.constants import DOOR, EMPTY, GOAL, KEY, LOCKED, N_COLORS, N_DOOR_STATES, N_MOVES, UNSEEN
from sb3_pgfdc.envs.minigrid.mapping import (
    CARRIED_ROW,
    COLOR,
    INTERACTION_COUNT,
    MAP_SIZE,
    N_CELLS,
    STATE,
    TYPE,
    WAS_DROPPED,
    WAS_FACED,
    is_carrying,
    is_walkable,
)
from sb3_pgfdc.envs.minigrid.shortest_paths import find_shortest_paths, get_stride

MAX_OBJECTS = 48
MAX_FRONTIER_CELLS = 10
# Regions are squares of REGION_SIZE cells. Their indices repeat after N_REGIONS_PER_AXIS regions in each direction.
REGION_SIZE, N_REGIONS_PER_AXIS = 4, 15
N_REGIONS = N_REGIONS_PER_AXIS**2

# The first columns are one-hot: the type (door, key, ball, box, goal), the state of a door, and the color.
N_OBJECT_TYPES = 5
FIRST_COLOR = N_OBJECT_TYPES + N_DOOR_STATES
(
    IS_AHEAD,  # This column and the next three are relative to the initial pose of the episode.
    IS_RIGHT,
    IS_BEHIND,
    IS_LEFT,
    IS_FRONTIER,  # The nearest unobserved cell of a region. A mission can refer only to the columns before this one.
    IS_DROP_POSITION,  # The nearest empty cell with no adjacent door. Listed only while an object is carried.
    IS_ADJACENT_CELL,  # An empty cell next to the object. Listed only while an object is carried.
    HAS_KEY_MATCH,  # A key for a reachable locked door, or a door that the carried key unlocks
    IS_NEXT_TO_DOOR,
    HAS_DUPLICATE,  # Another object of this type and color is on the map.
    HAS_BEEN_FACED,
    HAS_BEEN_DROPPED,
    IS_PRESENT,  # 0 in padding rows
    REGION,  # For a frontier cell, its region index plus 1
    FAILED_INTERACTION_COUNT,
    DISTANCE,  # In row 0, the number of observed cells modulo 256. This and the following columns depend on the pose.
    IS_IN_FRONT,
    FIRST_MOVE,  # One column per move: whether it starts a shortest path
) = range(FIRST_COLOR + N_COLORS, FIRST_COLOR + N_COLORS + 18)
N_COLUMNS = FIRST_MOVE + N_MOVES


@register_jitable(inline="always")
def _is_object(cells: np.ndarray, cell: int) -> bool:
    return DOOR <= cells[cell, TYPE] <= GOAL


@register_jitable
def _is_next_to_door(cells: np.ndarray, cell: int) -> bool:
    for direction in range(4):  # noqa: SIM110 (numba does not compile generators)
        if cells[(cell + get_stride(MAP_SIZE, direction)) % N_CELLS, TYPE] == DOOR:
            return True
    return False


@register_jitable
def _write_position(row: np.ndarray, cell: int) -> None:
    x, y = cell // MAP_SIZE - MAP_SIZE // 2, cell % MAP_SIZE - MAP_SIZE // 2
    row[IS_AHEAD], row[IS_RIGHT], row[IS_BEHIND], row[IS_LEFT] = y < 0, x > 0, y > 0, x < 0


@register_jitable
def _write_path(row: np.ndarray, distance: int, first_moves: int) -> None:
    row[IS_PRESENT], row[IS_IN_FRONT], row[DISTANCE] = 1, distance == 0, min(distance, 255)
    for move in range(N_MOVES):
        row[FIRST_MOVE + move] = first_moves >> move & 1


@register_jitable
def _write_attributes(row: np.ndarray, cells: np.ndarray, cell: int, locked_colors: int, object_counts: np.ndarray) -> None:
    """
    Describe the object in ``cell``.

    :param locked_colors: Bit mask of the colors of the reachable locked doors
    :param object_counts: Number of objects on the map, by type and color
    """
    object_type, color = int(cells[cell, TYPE]), int(cells[cell, COLOR]) % N_COLORS
    row[object_type - DOOR] = row[FIRST_COLOR + color] = 1
    row[HAS_DUPLICATE] = object_counts[object_type, color] > 1
    row[HAS_KEY_MATCH] = object_type == KEY and locked_colors >> color & 1
    if object_type == DOOR:
        state = int(cells[cell, STATE]) % N_DOOR_STATES
        row[N_OBJECT_TYPES + state] = 1
        row[HAS_KEY_MATCH] = state == LOCKED and cells[CARRIED_ROW, TYPE] == KEY and cells[CARRIED_ROW, COLOR] == color
    if cell != CARRIED_ROW:
        row[IS_NEXT_TO_DOOR] = _is_next_to_door(cells, cell)
        row[HAS_BEEN_FACED], row[HAS_BEEN_DROPPED] = cells[cell, WAS_FACED], cells[cell, WAS_DROPPED]
        row[FAILED_INTERACTION_COUNT] = cells[cell, INTERACTION_COUNT]
        _write_position(row, cell)


@register_jitable
def _write_cell_targets(
    table: np.ndarray, cells: np.ndarray, reachable_cells: np.ndarray, distances: np.ndarray, first_moves: np.ndarray
) -> int:
    """Write the frontier cells and the drop position from row 1 on, and return the index of the next unused row."""
    row_count, needs_drop_position, is_region_listed = 1, is_carrying(cells), np.zeros(N_REGIONS, np.bool_)
    for cell in reachable_cells:
        if cells[cell, TYPE] == UNSEEN and row_count <= MAX_FRONTIER_CELLS:
            region_x, region_y = cell // MAP_SIZE // REGION_SIZE, cell % MAP_SIZE // REGION_SIZE
            region = region_x % N_REGIONS_PER_AXIS * N_REGIONS_PER_AXIS + region_y % N_REGIONS_PER_AXIS
            if is_region_listed[region]:
                continue
            table[row_count, IS_FRONTIER], table[row_count, REGION], is_region_listed[region] = 1, region + 1, True
            _write_position(table[row_count], cell)
        elif needs_drop_position and cells[cell, TYPE] == EMPTY and not _is_next_to_door(cells, cell):
            table[row_count, IS_DROP_POSITION], needs_drop_position = 1, False
        else:
            continue
        _write_path(table[row_count], distances[cell], first_moves[cell])
        row_count += 1
    return row_count


@register_jitable
def _find_adjacent_empty_cell(cells: np.ndarray, cell: int, distances: np.ndarray) -> int:
    """Return the nearest reachable empty cell next to ``cell``, or -1."""
    nearest = -1
    for direction in range(4):
        neighbor = (cell + get_stride(MAP_SIZE, direction)) % N_CELLS
        is_candidate = cells[neighbor, TYPE] == EMPTY and distances[neighbor] >= 0
        if is_candidate and (nearest < 0 or distances[neighbor] < distances[nearest]):
            nearest = neighbor
    return nearest


@jit_compile
def encode_objects(cells: np.ndarray, pose: int) -> np.ndarray:
    """
    Build the table of navigation targets.

    :param cells: Map, as written by ``update_map``
    :param pose: Current pose of the agent
    :return: Array of shape ``(MAX_OBJECTS, N_COLUMNS)``, padded with rows of zeros
    """
    table = np.zeros((MAX_OBJECTS, N_COLUMNS), np.uint8)
    walkable, object_counts, observed_count = np.zeros(N_CELLS, np.bool_), np.zeros((GOAL + 1, N_COLORS), np.int64), 0
    for cell in range(N_CELLS):
        if cells[cell, TYPE] != UNSEEN:
            observed_count += 1
            walkable[cell] = is_walkable(cells, cell)
            if _is_object(cells, cell):
                object_counts[cells[cell, TYPE], cells[cell, COLOR] % N_COLORS] += 1
    reachable_cells, distances, first_moves = find_shortest_paths(walkable, MAP_SIZE, pose)
    locked_colors = 0
    for cell in reachable_cells:
        locked_colors |= int(cells[cell, TYPE] == DOOR and cells[cell, STATE] == LOCKED) << int(cells[cell, COLOR]) % N_COLORS

    if is_carrying(cells):
        _write_attributes(table[0], cells, CARRIED_ROW, locked_colors, object_counts)
    table[0, IS_PRESENT], table[0, DISTANCE] = 1, observed_count % 256
    row_count = _write_cell_targets(table, cells, reachable_cells, distances, first_moves)
    for cell in reachable_cells:
        if not _is_object(cells, cell) or row_count + 2 > MAX_OBJECTS:
            continue
        _write_attributes(table[row_count], cells, cell, locked_colors, object_counts)
        _write_path(table[row_count], distances[cell], first_moves[cell])
        row_count += 1
        adjacent_cell = _find_adjacent_empty_cell(cells, cell, distances) if is_carrying(cells) else -1
        if adjacent_cell >= 0:
            _write_attributes(table[row_count], cells, cell, locked_colors, object_counts)
            _write_path(table[row_count], distances[adjacent_cell], first_moves[adjacent_cell])
            table[row_count, IS_ADJACENT_CELL], table[row_count, HAS_KEY_MATCH] = 1, 0
            row_count += 1
    return table
