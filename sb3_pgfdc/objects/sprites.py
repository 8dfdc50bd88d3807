"""The encoder of screens and of grids of codes, on which each color or code is a kind of object."""

from typing import NamedTuple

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
from sb3_pgfdc.objects.paths import UNREACHABLE_COST, ShortestPathLayer

PATCH_RADIUS = 2
PATCH_SIZE = 2 * PATCH_RADIUS + 1
# A lattice with more nodes than the first number gets the agent's size as its spacing. Above the second there are no paths.
FINE_LATTICE_NODES, MAX_LATTICE_NODES = 400, 1100
# The direct distance breaks ties between shortest paths.
DIRECT_STEERING_WEIGHT = 0.15
MIN_PROGRESS = -2.0
# An object that moves more steps than this between frames is taken for another one of its kind.
MAX_SPEED = 2.5


class Scene(NamedTuple):
    """
    The objects in a batch of frames. Positions are rows and columns, in pixels.

    :param position: Center of the agent
    :param is_visible: 1 if the agent was found, of shape ``(batch, 1)``
    :param masks: Pixels of each kind of object, without the agent
    :param amounts: Number of pixels of each kind, with the agent
    :param offsets: Offset from the agent to the nearest object of each kind, or 0 if there is none
    :param presence: 1 for each kind that has an object
    """

    position: th.Tensor
    is_visible: th.Tensor
    masks: th.Tensor
    amounts: th.Tensor
    offsets: th.Tensor
    presence: th.Tensor


def _get_coordinates(images: th.Tensor, axis: int) -> th.Tensor:
    return th.arange(int(images.shape[axis - 2]), dtype=th.float32, device=images.device)


def _get_points(coordinates: list[th.Tensor], indices: th.Tensor) -> th.Tensor:
    """Convert ``indices`` of flattened pixels to pairs of the row and column ``coordinates``."""
    width = int(coordinates[1].shape[0])
    return th.stack([coordinates[0][indices // width], coordinates[1][indices % width]], -1)


def _make_windows(images: th.Tensor, centers: list[th.Tensor], size: th.Tensor) -> list[th.Tensor]:
    """Return the indicators of the rows and of the columns of a box of ``size`` around each of the ``centers``."""
    return [
        ((_get_coordinates(images, axis) - centers[axis][..., None]).abs() < size[..., axis, None] / 2).float()
        for axis in range(2)
    ]


def locate_sprite(mask: th.Tensor, size: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """
    Find the box that contains the most pixels of ``mask`` and has the fewest around it.

    :param mask: Of shape ``(batch, height, width)``
    :param size: Height and width of the box
    :return: Center of the box, and its score, which is positive if there is such a sprite
    """
    centers = [_get_coordinates(mask, axis) + (size[axis] - 1) / 2 % 1 for axis in range(2)]
    inner_count, outer_count = (
        rows @ mask @ columns.T for rows, columns in (_make_windows(mask, centers, size + margin) for margin in (0, 2))
    )
    scores, indices = (2 * inner_count - outer_count).flatten(1).max(1)
    return _get_points(centers, indices), scores


class SpriteEncoder(ObjectEncoder):
    """
    Segment a frame by color, locate the agent, and describe the objects relative to it.

    :param is_discrete: Whether the actions are ``Discrete``
    :ivar palette: Color of each kind of object
    :ivar tolerance: Largest distance of a pixel from its kind's color
    :ivar regions: For each kind, 1 at the pixels that can show it. This separates the background from sprites of its colors.
    :ivar sprite_sizes: Typical height and width of each kind
    :ivar is_agent: 1 for each kind that is an appearance of the agent
    :ivar agent_size: Height and width of the agent
    :ivar initial_amounts: Median number of pixels of each kind in initial states
    :ivar amount_scales: Change of that number that is significant
    :ivar initial_presence: 1 for each kind that is usually present in initial states
    :ivar spacing: Distance between the rows and between the columns of the lattice, which has a node at the agent
    :ivar hazard_rates: For each kind, its contribution to the hazard of the 3x3 nodes around it. Empty without obstacles.
    """

    palette: th.Tensor
    tolerance: th.Tensor
    regions: th.Tensor
    sprite_sizes: th.Tensor
    is_agent: th.Tensor
    agent_size: th.Tensor
    initial_amounts: th.Tensor
    amount_scales: th.Tensor
    initial_presence: th.Tensor
    spacing: th.Tensor
    hazard_rates: th.Tensor

    context_size = 3 * MAX_OBJECTS
    detail_size = MAX_OBJECTS * (PATCH_SIZE**2 + 6) + 2

    def __init__(self, is_discrete: bool) -> None:
        super().__init__(is_discrete)
        self.paths = ShortestPathLayer()

    @property
    def has_lattice_moves(self) -> bool:
        return len(self.paths.successors) > 0

    def get_moves(self) -> np.ndarray:
        """Return the change of the lattice's row and column by each discrete action."""
        displacements = self.displacements.numpy(force=True)
        return np.round(displacements / np.where(displacements, np.abs(displacements), np.inf).min(0)).astype(int)

    def build_lattice(self) -> None:
        """Derive the lattice from the displacements. Paths require discrete moves along both axes."""
        lengths, agent_size = self.displacements.abs().numpy(force=True), self.agent_size.numpy(force=True)
        if not (self.is_discrete and lengths.any(0).all()):
            self.set_buffers(spacing=np.maximum(agent_size, lengths.max()))
            return
        spacing, shape = np.where(lengths, lengths, np.inf).min(0), np.array(self.regions.shape[1:])
        if np.prod(shape / spacing) > FINE_LATTICE_NODES:
            spacing *= np.maximum(agent_size // spacing, 1)
        self.set_buffers(spacing=spacing)
        if np.prod(shape / spacing) <= MAX_LATTICE_NODES:
            self.paths.set_moves(self.get_moves(), self._get_lattice_shape())

    def _get_lattice_shape(self) -> tuple[int, int]:
        row_count, column_count = np.ceil(np.divide(list(map(int, self.regions.shape[1:])), self.spacing.tolist()))
        return int(row_count), int(column_count)

    def segment_frames(self, frames: th.Tensor) -> th.Tensor:
        """Convert frames of shape ``(batch, channels, height, width)`` to one mask for each kind of object."""
        pixels = frames.flatten(2)
        similarities = 2 * self.palette @ pixels - pixels.square().sum(1, keepdim=True)
        is_match = similarities > (self.palette.square().sum(1, keepdim=True) - self.tolerance**2)
        return is_match.reshape(-1, *map(int, self.regions.shape)) * self.regions

    def parse_frames(self, frames: th.Tensor) -> Scene:
        """Locate the agent, and the nearest object of each kind."""
        masks = self.segment_frames(frames)
        amounts, is_agent = masks.sum((2, 3)), self.is_agent[:, None, None]
        position, scores = locate_sprite((masks * is_agent).amax(1), self.agent_size)
        is_visible = (scores > 0).float()[:, None]
        rows, columns = _make_windows(masks, [position[:, :1], position[:, 1:]], self.agent_size + 2)
        masks = masks * (1 - is_agent * rows[:, :, :, None] * columns[:, :, None])

        coordinates = [_get_coordinates(masks, axis) for axis in range(2)]
        row_distances, column_distances = ((coordinates[axis] - position[:, axis, None]).square() for axis in range(2))
        closeness = 1 / (1 + row_distances[:, None, :, None] + column_distances[:, None, None])
        max_closeness, indices = (masks * closeness).flatten(2).max(2)
        presence, nearest_pixels = (max_closeness > 0) * is_visible, _get_points(coordinates, indices)
        rows, columns = _make_windows(masks, list(nearest_pixels.unbind(2)), 2 * self.sprite_sizes - 1)
        profiles = [rows * (masks @ columns[..., None])[..., 0], columns * (rows[:, :, None] @ masks)[:, :, 0]]
        centers = th.stack([(p * c).sum(2) / p.sum(2).clamp(min=1) for p, c in zip(profiles, coordinates, strict=True)], 2)
        return Scene(position, is_visible, masks, amounts, (centers - position[:, None]) * presence[..., None], presence)

    def _compute_occupancy(self, scene: Scene, centers: list[th.Tensor]) -> th.Tensor:
        """Return 1 for each kind that the agent would touch at each combination of the row and column ``centers``."""
        is_coarse = self.spacing > self.step_length
        rows, columns = _make_windows(scene.masks, centers, self.agent_size.maximum(self.spacing * is_coarse))
        return (rows[:, None] @ scene.masks @ columns.transpose(1, 2)[:, None]).clamp(max=1)

    def _compute_patches(self, scene: Scene) -> th.Tensor:
        steps = th.arange(-PATCH_RADIUS, PATCH_RADIUS + 1, device=self.spacing.device)
        return self._compute_occupancy(
            scene, [scene.position[:, axis, None] + steps * self.spacing[axis] for axis in range(2)]
        )

    def get_patches(self, encoding: ObjectEncoding) -> th.Tensor:
        """Return, for each kind, the occupancy of the ``PATCH_SIZE`` by ``PATCH_SIZE`` nodes around the agent."""
        return encoding.details[:, : len(self.palette) * PATCH_SIZE**2].unflatten(1, (-1, PATCH_SIZE, PATCH_SIZE))

    def _compute_steering(self, scene: Scene, velocities: th.Tensor) -> th.Tensor:
        # Heading for the next position of a carried object would only repeat the last action.
        is_distant = 1 - self.compute_proximity(scene.offsets, ADJACENT_DISTANCE)[..., None]
        direct_steering = self.compute_direct_steering(scene.offsets + is_distant * velocities * self.step_length)
        if not len(self.hazard_rates):
            return direct_steering
        shape, nodes = self._get_lattice_shape(), (scene.position / self.spacing).floor()
        centers = [
            scene.position[:, axis, None] + (th.arange(count, device=nodes.device) - nodes[:, axis, None]) * self.spacing[axis]
            for axis, count in enumerate(shape)
        ]
        occupancy = self._compute_occupancy(scene, centers)
        hazards = F.conv2d(occupancy, self.hazard_rates[None], padding=1)[:, 0]
        rows, columns = (
            (values - (int(size) - 1) / 2).abs() > (int(size) - self.agent_size[axis]) / 2 + 1
            for axis, (values, size) in enumerate(zip(centers, self.regions.shape[1:], strict=True))
        )
        costs = 1 + 10 * hazards + 3 * hazards.square() + UNREACHABLE_COST * (rows[:, :, None] | columns[:, None])
        start_nodes = (nodes[:, 0] * shape[1] + nodes[:, 1]).long()
        is_target = occupancy.flatten(2) > 0
        path_costs = self.paths(costs.flatten(1), is_target, start_nodes)
        progress = (1 + path_costs.amin(2, keepdim=True) - path_costs).clamp(min=MIN_PROGRESS)
        is_touched = is_target.gather(2, start_nodes[:, None, None].expand(-1, int(is_target.shape[1]), 1))
        return th.where(is_touched, direct_steering, progress + DIRECT_STEERING_WEIGHT * direct_steering)

    def _compute_velocities(self, scene: Scene, previous_frames: th.Tensor) -> th.Tensor:
        if not int(previous_frames.shape[1]):
            return th.zeros_like(scene.offsets)
        previous = self.parse_frames(previous_frames)
        velocities = scene.offsets - previous.offsets + (scene.position - previous.position)[:, None]
        is_tracked = (velocities.abs().amax(2) < MAX_SPEED * self.step_length) * scene.presence * previous.presence
        return velocities / self.step_length * is_tracked[..., None]

    def forward(self, frames: th.Tensor) -> ObjectEncoding:
        """Encode ``frames`` of shape ``(batch, channels, height, width)``. They may be stacked, with the newest last."""
        channel_count = int(self.palette.shape[1])
        scene = self.parse_frames(frames[:, -channel_count:])
        velocities = self._compute_velocities(scene, frames[:, -2 * channel_count : -channel_count])
        is_covered = (2 * scene.offsets.abs() < self.agent_size + self.sprite_sizes).all(2) * scene.presence
        amount_changes = ((scene.amounts - self.initial_amounts) / self.amount_scales).clamp(-1, 1).round()
        context = [
            scene.presence - self.initial_presence,
            amount_changes * (1 - is_covered),
            self.compute_proximity(scene.offsets, REACHED_DISTANCE) * scene.presence,
        ]
        half_size = max(map(int, self.regions.shape[1:])) / 2
        details = [self._compute_patches(scene), scene.offsets / half_size, (scene.offsets / self.spacing).tanh(), velocities]
        return ObjectEncoding(
            pad_slots(self._compute_steering(scene, velocities) * scene.presence[..., None]),
            pad_slots(scene.presence),
            pad_slots(self.compute_proximity(scene.offsets, ADJACENT_DISTANCE) * scene.presence),
            th.cat([pad_slots(part) for part in context], 1),
            scene.position,
            th.cat([*(pad_slots(part).flatten(1) for part in details), scene.position / half_size - 1], 1),
        )
