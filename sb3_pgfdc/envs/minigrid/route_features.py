"""Computes features of one MiniGrid view: its contents, and the first move of a shortest path to each kind of target."""

from functools import cache

import numpy as np
from numba.extending import register_jitable

from sb3_pgfdc.common.hashing import hash_observations
from sb3_pgfdc.common.jit import jit_compile
from sb3_pgfdc.envs.minigrid.constants import (
    BOX,
    DOOR,
    EMPTY,
    FLOOR,
    GOAL,
    KEY,
    LAVA,
    LOCKED,
    N_COLORS,
    N_DOOR_STATES,
    N_MOVES,
    OPEN,
    UNSEEN,
    WALL,
    WEAK_FEATURE_SCALE,
)
from sb3_pgfdc.envs.minigrid.shortest_paths import find_shortest_paths

# Targets 0 to 2 are a key, a ball and a box; 3 to 5 are a door in each state.
TARGET_FIRST_DOOR = 3
(
    TARGET_GOAL,
    TARGET_UNLOCKABLE_DOOR,
    TARGET_MATCHING_KEY,
    TARGET_UNSEEN,
    TARGET_FAR_EDGE,
    TARGET_LEFT_EDGE,
    TARGET_RIGHT_EDGE,
    N_UNCOLORED_TARGETS,
) = range(6, 14)
# The remaining targets are a door that is not open, a key, a ball and a box, in each color.
N_TARGETS = N_UNCOLORED_TARGETS + 4 * N_COLORS

FREE_CLASS, WALL_CLASS, LAVA_CLASS, DOOR_CLASS, OBJECT_CLASS, N_CELL_CLASSES = range(6)
# The feature vector starts with a summary: the carried object (none, key, ball, box); the classes of the front, left and right
# cells; and three values per target. The first moves towards the uncolored targets and the class of every cell follow.
NEIGHBORS_OFFSET = 4
TARGETS_OFFSET = NEIGHBORS_OFFSET + 3 * N_CELL_CLASSES
SUMMARY_SIZE = TARGETS_OFFSET + 3 * N_TARGETS
CELLS_OFFSET = SUMMARY_SIZE + N_MOVES * N_UNCOLORED_TARGETS

CACHE_SIZE = 4096


@register_jitable
def count_features(view_size: int) -> int:
    return CELLS_OFFSET + view_size * view_size * N_CELL_CLASSES


@register_jitable(inline="always")
def _classify_cell(cell_type: int) -> int:
    """Return the class of a cell. An unseen cell counts as free."""
    if cell_type in (UNSEEN, EMPTY, FLOOR):
        return FREE_CLASS
    if cell_type == WALL:
        return WALL_CLASS
    return LAVA_CLASS if cell_type == LAVA else DOOR_CLASS if cell_type == DOOR else OBJECT_CLASS


@register_jitable(inline="always")
def _get_target_scale(target: int) -> float:
    return 1.0 if target < N_UNCOLORED_TARGETS else WEAK_FEATURE_SCALE


@jit_compile
def _mark_targets(view: np.ndarray, target_masks: np.ndarray, walkable: np.ndarray) -> None:
    """Write each cell's bit mask of targets and whether it is walkable. Both arrays are flat, with a margin of one cell."""
    size = view.shape[0]
    carried = view[size // 2, size - 1]
    locked_colors = 0
    for x in range(size):
        for y in range(size):
            if view[x, y, 0] == DOOR and view[x, y, 2] == LOCKED:
                locked_colors |= 1 << int(view[x, y, 1]) % N_COLORS
    for x in range(size):
        for y in range(size):
            cell_type, color, state = int(view[x, y, 0]), int(view[x, y, 1]) % N_COLORS, int(view[x, y, 2]) % N_DOOR_STATES
            mask, is_walkable = 0, cell_type in (EMPTY, FLOOR) or (cell_type == DOOR and state == OPEN)
            if x == size // 2 and y == size - 1:
                is_walkable = True
            elif KEY <= cell_type <= BOX:
                mask = 1 << (cell_type - KEY) | 1 << (N_UNCOLORED_TARGETS + (cell_type - DOOR) * N_COLORS + color)
                mask |= int(cell_type == KEY and locked_colors >> color & 1) << TARGET_MATCHING_KEY
            elif cell_type == DOOR:
                mask = 1 << (TARGET_FIRST_DOOR + state) | int(state != OPEN) << (N_UNCOLORED_TARGETS + color)
                mask |= int(state == LOCKED and carried[0] == KEY and carried[1] == color) << TARGET_UNLOCKABLE_DOOR
            elif cell_type == GOAL:
                mask = 1 << TARGET_GOAL
            elif cell_type == UNSEEN:
                mask = 1 << TARGET_UNSEEN
            elif is_walkable:
                mask = int(y == 0) << TARGET_FAR_EDGE | int(x == 0) << TARGET_LEFT_EDGE
                mask |= int(x == size - 1) << TARGET_RIGHT_EDGE
            cell = (x + 1) * (size + 2) + y + 1
            target_masks[cell], walkable[cell] = mask, is_walkable


@register_jitable
def _find_targets(view: np.ndarray, routes: np.ndarray) -> np.ndarray:
    """Write the first moves towards each target into ``routes[move, target]``, and return each target's distance or -1."""
    size = view.shape[0]
    padded_size = size + 2
    target_masks, walkable = np.zeros(padded_size**2, np.int64), np.zeros(padded_size**2, np.bool_)
    _mark_targets(view, target_masks, walkable)
    agent_pose = 4 * ((size // 2 + 1) * padded_size + size)
    reachable_cells, distances, first_moves = find_shortest_paths(walkable, padded_size, agent_pose)
    target_distances = np.full(N_TARGETS, -1, np.int64)
    for cell in reachable_cells:
        mask, target = target_masks[cell], 0
        while mask:
            if mask & 1 and (target_distances[target] < 0 or target_distances[target] == distances[cell]):
                target_distances[target] = distances[cell]
                for move in range(N_MOVES):
                    if first_moves[cell] >> move & 1:
                        routes[move, target] = _get_target_scale(target)
            mask, target = mask >> 1, target + 1
    return target_distances


@register_jitable
def _write_features(features: np.ndarray, view: np.ndarray, routes: np.ndarray, target_distances: np.ndarray) -> None:
    size = view.shape[0]
    agent_x, agent_y = size // 2, size - 1
    carried_type = int(view[agent_x, agent_y, 0])
    features[carried_type - DOOR if KEY <= carried_type <= BOX else 0] = 1
    for neighbor, (x, y) in enumerate(((agent_x, agent_y - 1), (agent_x - 1, agent_y), (agent_x + 1, agent_y))):
        features[NEIGHBORS_OFFSET + neighbor * N_CELL_CLASSES + _classify_cell(view[x, y, 0])] = 1
    for target, distance in enumerate(target_distances):
        if distance >= 0:
            offset, scale = TARGETS_OFFSET + 3 * target, _get_target_scale(target)
            features[offset] = scale
            features[offset + 1] = scale * 2 / (2 + distance)
            features[offset + 2] = scale * (distance == 0)
    for move in range(N_MOVES):
        for target in range(N_UNCOLORED_TARGETS):
            features[SUMMARY_SIZE + move * N_UNCOLORED_TARGETS + target] = routes[move, target]
    for x in range(size):
        for y in range(size):
            if view[x, y, 0] != UNSEEN:
                features[CELLS_OFFSET + (x * size + y) * N_CELL_CLASSES + _classify_cell(view[x, y, 0])] = WEAK_FEATURE_SCALE


@jit_compile
def compute_route_features(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """
    Compute the features of a batch of partial views.

    :param views: Array of shape ``(batch, x, y, 3)``
    :return: The features, of shape ``(batch, count_features(x))``; and the routes, of shape ``(batch, N_MOVES, N_TARGETS)``,
        which are nonzero where a move starts a shortest path to a target
    """
    features = np.zeros((len(views), count_features(views.shape[1])), np.float32)
    routes = np.zeros((len(views), N_MOVES, N_TARGETS), np.float32)
    for index in range(len(views)):
        target_distances = _find_targets(views[index], routes[index])
        _write_features(features[index], views[index], routes[index], target_distances)
    return features, routes


@register_jitable
def _copy_row(source: np.ndarray, destination: np.ndarray) -> None:
    """Copy element by element, which is several times faster than numba's slice assignment."""
    for index in range(len(source)):
        destination[index] = source[index]


@jit_compile
def _read_cache(views: np.ndarray, hashes: np.ndarray, cache_arrays: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
    cached_hashes, cached_features, cached_routes = cache_arrays
    features = np.empty((len(views), cached_features.shape[1]), np.float32)
    routes = np.empty((len(views), cached_routes.shape[1]), np.float32)
    for index, view_hash in enumerate(hashes):
        slot = view_hash % len(cached_hashes)
        if cached_hashes[slot] != view_hash:
            new_features, new_routes = compute_route_features(views[index : index + 1])
            cached_hashes[slot] = view_hash
            _copy_row(new_features.ravel(), cached_features[slot])
            _copy_row(new_routes.ravel(), cached_routes[slot])
        _copy_row(cached_features[slot], features[index])
        _copy_row(cached_routes[slot], routes[index])
    return features, routes.reshape(-1, N_MOVES, N_TARGETS)


@cache
def _get_cache_arrays(view_size: int) -> tuple[np.ndarray, ...]:
    # The hash slot + 1 never maps to that slot, so the first lookup in each slot is a miss.
    initial_hashes = np.arange(CACHE_SIZE) + 1
    widths = count_features(view_size), N_MOVES * N_TARGETS
    return initial_hashes, *(np.zeros((CACHE_SIZE, width), np.float32) for width in widths)


def get_cached_route_features(views: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``compute_route_features(views)`` through a direct-mapped cache, since each training epoch repeats the views."""
    return _read_cache(views, hash_observations(views), _get_cache_arrays(views.shape[1]))
