"""
Shortest paths under MiniGrid's three movement actions.

A grid is a flat column-major array that wraps around at its ends. A pose is ``4 * cell + direction``, and the directions 0 to
3 are up, right, down and left.
"""

import numpy as np
from numba.extending import register_jitable

from sb3_pgfdc.common.jit import jit_compile
from sb3_pgfdc.envs.minigrid.constants import FORWARD, N_MOVES


@register_jitable(inline="always")
def get_stride(grid_size: int, direction: int) -> int:
    """Return the index offset of the adjacent cell. ``direction`` is taken modulo 4, so it can be a pose."""
    return (-1, grid_size, 1, -grid_size)[direction % 4]


@register_jitable(inline="always")
def get_front_cell(pose: int, grid_size: int) -> int:
    return (pose // 4 + get_stride(grid_size, pose)) % (grid_size * grid_size)


@register_jitable
def apply_move(pose: int, move: int, grid_size: int) -> int:
    """Return the pose after a move, ignoring obstacles."""
    if move == FORWARD:
        return 4 * get_front_cell(pose, grid_size) + pose % 4
    return pose - pose % 4 + (pose + 3 + 2 * move) % 4


@jit_compile
def find_shortest_paths(walkable: np.ndarray, grid_size: int, start_pose: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """
    Run a breadth-first search over poses. A cell counts as reached when the agent faces it.

    :param walkable: Whether the agent can enter each cell
    :param grid_size: Side length of the grid
    :param start_pose: Current pose of the agent
    :return: The reachable cells, nearest first; the number of moves to each cell, or -1; and for each cell a bit mask of the
        moves that start a shortest path to it
    """
    n_cells, n_poses = len(walkable), 4 * len(walkable)
    pose_distances, pose_first_moves = np.full(n_poses, -1, np.int16), np.empty(n_poses, np.uint8)
    distances, first_moves = np.full(n_cells, -1, np.int16), np.zeros(n_cells, np.uint8)
    reachable_cells, reachable_count = np.empty(n_cells, np.int32), 0
    queue, head, tail = np.empty(n_poses, np.int32), 0, 1
    queue[0], pose_distances[start_pose], pose_first_moves[start_pose] = start_pose, 0, 0
    while head < tail:
        pose = queue[head]
        head += 1
        cell = get_front_cell(pose, grid_size)
        if distances[cell] < 0:
            distances[cell], reachable_cells[reachable_count] = pose_distances[pose], cell
            reachable_count += 1
        if distances[cell] == pose_distances[pose]:
            first_moves[cell] |= pose_first_moves[pose]
        for move in range(N_MOVES if walkable[cell] else FORWARD):
            next_pose = apply_move(pose, move, grid_size)
            if pose_distances[next_pose] < 0:
                pose_distances[next_pose], pose_first_moves[next_pose], queue[tail] = pose_distances[pose] + 1, 0, next_pose
                tail += 1
            if pose_distances[next_pose] == pose_distances[pose] + 1:
                pose_first_moves[next_pose] |= pose_first_moves[pose] or 1 << move
    return reachable_cells[:reachable_count], distances, first_moves
