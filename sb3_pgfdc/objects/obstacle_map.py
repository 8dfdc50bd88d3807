"""A map of the fixed obstacles in the plane of a vector observation, from the steps that were blocked."""

from itertools import product
from typing import Any

import numpy as np
import scipy

from sb3_pgfdc.objects.encoder import ObjectEncoding
from sb3_pgfdc.objects.landmarks import LandmarkEncoder

# A step is blocked if it covers less than this fraction of its intended length, which must be at least MIN_LENGTH steps.
BLOCKED_FRACTION, MIN_LENGTH = 0.3, 0.5
# A cell is an obstacle if this fraction of the steps into it were blocked.
MIN_BLOCKED_RATE = 0.3
# Entry costs of an obstacle and of a cell next to one, in addition to the distance.
OBSTACLE_COST, CLEARANCE_COST = 200.0, 3.0


def compute_next_cells(is_obstacle: np.ndarray) -> np.ndarray:
    """Return, for each flat index of a goal cell and of a start cell, the next cell of a cheapest 8-connected path."""
    costs = 1 + OBSTACLE_COST * is_obstacle + CLEARANCE_COST * scipy.ndimage.maximum_filter(is_obstacle, 3)
    cells, edges = np.indices(costs.shape).reshape(2, -1).T, np.zeros((costs.size, costs.size))
    for move in product((-1, 0, 1), repeat=2):
        starts = cells[((cells + move >= 0) & (cells + move < costs.shape)).all(1)].T
        ends = starts + np.array(move)[:, None]
        # A diagonal move does not cut the corner of an obstacle.
        corner_costs = np.maximum(costs[starts[0], ends[1]], costs[ends[0], starts[1]]) * all(move)
        end_indices, start_indices = (np.ravel_multi_index(tuple(nodes), costs.shape) for nodes in (ends, starts))
        edges[end_indices, start_indices] = np.linalg.norm(move) * np.maximum(costs[*ends], corner_costs)
    # The edges are reversed, so a predecessor on the path from the goal is a successor on the path to it.
    next_cells = scipy.sparse.csgraph.dijkstra(scipy.sparse.csr_array(edges), return_predecessors=True)[1]
    return np.where(next_cells < 0, np.arange(costs.size), next_cells)


class ObstacleMapEstimator:
    """
    Count the blocked and the fatal steps by the cell that they aim at, and set the encoder's ``next_cells``.

    :param encoder: A fitted encoder with two axes
    :ivar counts: Numbers of all steps into each cell, and of the failed ones
    """

    def __init__(self, encoder: LandmarkEncoder) -> None:
        self.encoder = encoder
        self.counts = np.zeros((2, *map(int, encoder.map_shape.tolist())))
        self.is_obstacle = np.zeros(self.counts.shape[1:], bool)

    def add_episode(self, encoding: ObjectEncoding, targets: np.ndarray, actions: np.ndarray, is_fatal: bool) -> None:
        """Count the steps of an episode. The parameters are those of ``HazardEstimator.add_episode``."""
        cell_size, shape = self.encoder.cell_size.numpy(force=True), self.is_obstacle.shape
        positions = encoding.position.numpy(force=True)
        moves = actions @ self.encoder.displacements.numpy(force=True)
        lengths = np.linalg.norm(moves, axis=1)
        has_failed = (np.diff(positions, axis=0) * moves).sum(1) < BLOCKED_FRACTION * lengths**2
        has_failed[-1] |= is_fatal
        cells = np.floor((positions[:-1] + moves) / cell_size).astype(int)
        is_counted = (lengths >= MIN_LENGTH) & ((cells >= 0) & (cells < shape)).all(1)
        np.add.at(self.counts[0], tuple(cells[is_counted].T), 1)
        np.add.at(self.counts[1], tuple(cells[is_counted & has_failed].T), 1)

    def update_encoder(self) -> None:
        is_obstacle = self.counts[1] > MIN_BLOCKED_RATE * self.counts[0]
        if (is_obstacle != self.is_obstacle).any():
            self.is_obstacle = is_obstacle
            # The border of the reachable area is in the way of no path.
            self.encoder.set_buffers(next_cells=compute_next_cells(is_obstacle) if is_obstacle[1:-1, 1:-1].any() else [])

    def state_dict(self) -> dict[str, Any]:
        return {"counts": self.counts.tolist()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts = np.array(state["counts"])
