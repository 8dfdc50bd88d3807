"""The encoder of vectors, in which an object is a choice of one passive element for each coordinate of the agent."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np
import torch as th
from torch.nn import functional as F

from sb3_pgfdc.objects.encoder import (
    ADJACENT_DISTANCE,
    MAX_OBJECTS,
    REACHED_DISTANCE,
    ObjectEncoder,
    ObjectEncoding,
    pad_slots,
)
from sb3_pgfdc.objects.motion import compute_explained_variance, fit_displacements

MAX_AXES, MAX_CANDIDATES = 3, 5000
MAX_MAP_SIDE = 32
# The actions explain this fraction of the variance of a coordinate's change. Blocked moves lower it.
MIN_EXPLAINED_FRACTION = 0.5
# A landmark's element is constant in this fraction of the steps, and has this many initial values, unlike a flag.
MIN_CONSTANT_FRACTION, MIN_INITIAL_VALUES = 0.8, 4


class LandmarkEncoder(ObjectEncoder):
    """
    Describe a vector by the offsets from the agent to landmarks, in steps.

    :param is_discrete: Whether the actions are ``Discrete``
    :ivar offset_weights: Linear map from the vector to the offsets, of shape ``(elements, landmarks, axes)``
    :ivar offset_biases: Its constant term
    :ivar position_weights: Linear map from the vector to the agent's position, in steps from a corner of the map
    :ivar position_biases: Its constant term
    :ivar map_shape: Number of cells of the map along each axis
    :ivar cell_size: Size of a cell, in steps
    :ivar next_cells: The next cell of the path to each cell from each cell, by flat indices. Empty without obstacles.
    """

    offset_weights: th.Tensor
    offset_biases: th.Tensor
    position_weights: th.Tensor
    position_biases: th.Tensor
    map_shape: th.Tensor
    cell_size: th.Tensor
    next_cells: th.Tensor

    context_size = MAX_OBJECTS
    detail_size = MAX_AXES

    def _find_cells(self, positions: th.Tensor) -> th.Tensor:
        cells = (positions / self.cell_size).floor().clamp(min=0).minimum(self.map_shape - 1)
        return (cells[..., 0] * self.map_shape[1] + cells[..., 1]).long()

    def _follow_paths(self, position: th.Tensor, offsets: th.Tensor) -> th.Tensor:
        """Replace each offset by one towards the next cell of its path, unless that cell contains the landmark."""
        goal_cells, cell_count = self._find_cells(position + offsets), int(self.next_cells.shape[0])
        next_cells = self.next_cells.flatten()[goal_cells * cell_count + self._find_cells(position)]
        rows = ((next_cells + 0.5) / self.map_shape[1]).floor()
        centers = (th.stack([rows, next_cells - rows * self.map_shape[1]], 2) + 0.5) * self.cell_size
        return th.where((next_cells == goal_cells)[..., None], offsets, 2 * (centers - position))

    def forward(self, vectors: th.Tensor) -> ObjectEncoding:
        offsets = (vectors @ self.offset_weights.flatten(1)).reshape(
            -1, *map(int, self.offset_biases.shape)
        ) + self.offset_biases
        is_reached, is_adjacent = (self.compute_proximity(offsets, limit) for limit in (REACHED_DISTANCE, ADJACENT_DISTANCE))
        position = vectors @ self.position_weights + self.position_biases
        steering = self.compute_direct_steering(
            self._follow_paths(position[:, None], offsets) if len(self.next_cells) else offsets
        )
        details = F.pad(2 * position / (self.map_shape * self.cell_size) - 1, (0, MAX_AXES - len(self.map_shape)))
        return ObjectEncoding._make(
            [*map(pad_slots, (steering, th.ones_like(is_reached), is_adjacent, is_reached)), position, details]
        )


def fit_landmark_encoder(
    encoder: LandmarkEncoder,
    episodes: Sequence[np.ndarray],
    actions: np.ndarray,
    demo_obs: np.ndarray | None,
    bounds: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> bool:
    """
    Find the agent's coordinates and the candidates for landmarks. Return whether there are any.

    :param encoder: Encoder to fit
    :param episodes: Vectors of each episode with random actions, including the last one
    :param actions: The actions of all episodes in turn, one-hot or in [-1, 1]
    :param demo_obs: Vectors of a demonstration. If there are too many candidates, those that it comes closest to are kept.
    :param bounds: Result of ``get_finite_bounds``. If two elements have different bounds, these convert their units.
    """
    changes = np.concatenate([np.diff(vectors, axis=0) for vectors in episodes])
    axes = np.flatnonzero(compute_explained_variance(actions, changes) > MIN_EXPLAINED_FRACTION * changes.var(0) + 1e-20)
    value_counts = np.array([len(set(values)) for values in np.array([vectors[0] for vectors in episodes]).T])
    is_passive = (changes == 0).mean(0) >= MIN_CONSTANT_FRACTION
    anchors = np.setdiff1d(np.flatnonzero(is_passive & (value_counts >= MIN_INITIAL_VALUES)), axes)
    max_count = MAX_OBJECTS if demo_obs is None else MAX_CANDIDATES
    if not (0 < len(axes) <= MAX_AXES and 0 < math.perm(len(anchors), len(axes)) <= max_count):
        return False
    # Forces change velocities, which are no positions: their values explain how other elements change.
    values = np.concatenate([vectors[:-1, axes] for vectors in episodes])
    if (compute_explained_variance(values, changes) > MIN_EXPLAINED_FRACTION * changes.var(0) + 1e-20).any():
        return False
    spreads = changes[:, axes].std(0)
    displacements = fit_displacements(actions, changes[:, axes] / spreads, encoder.is_discrete)
    if np.linalg.matrix_rank(displacements, rtol=0.1) < len(axes):
        return False

    step_lengths = np.abs(displacements).max(0) * spreads
    candidates, (low, high, is_bounded) = np.array(list(permutations(anchors, len(axes)))), bounds
    is_convertible = is_bounded[axes] & is_bounded[candidates]
    gains = np.where(is_convertible, (high - low)[axes] / (high - low)[candidates], 1)
    biases = is_convertible * (low[axes] - gains * low[candidates]) / step_lengths
    identity = np.eye(changes.shape[1])
    weights = (identity[:, candidates] * gains - identity[:, None, axes]) / step_lengths
    if demo_obs is not None:
        min_distances = np.linalg.norm(np.tensordot(demo_obs, weights, 1) + biases, axis=2).min(0)
        kept_indices = np.argsort(min_distances)[:MAX_OBJECTS]
        weights, biases = weights[:, kept_indices], biases[kept_indices]
    encoder.set_buffers(offset_weights=weights, offset_biases=biases)
    encoder.set_displacements(displacements * spreads / step_lengths)

    # The map covers the bounds, or else the positions of the agent and the landmarks so far.
    vectors = np.concatenate(episodes)
    positions = (vectors[:, None, axes] / step_lengths + np.tensordot(vectors, weights, 1) + biases).reshape(-1, len(axes))
    positions = np.concatenate([positions, vectors[:, axes] / step_lengths])
    corners = np.where(is_bounded[axes], np.array([low, high])[:, axes] / step_lengths, [positions.min(0), positions.max(0)])
    extent = corners[1] - corners[0] + 1
    cell_size = np.maximum(extent / MAX_MAP_SIDE, 1)
    encoder.set_buffers(position_weights=identity[:, axes] / step_lengths, position_biases=0.5 - corners[0])
    encoder.set_buffers(map_shape=np.round(extent / cell_size), cell_size=cell_size)
    return True
