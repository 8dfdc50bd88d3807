"""Nearest-neighbor action labeling for games with a static background, which extends a demonstration to nearby frames."""

from typing import Self

import numpy as np
import torch as th
from gymnasium import spaces
from torch.nn import functional as F

from sb3_pgfdc.common.spaces import get_finite_bounds, is_pixels, to_channels_last
from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.demos.episode import episodes_to_transitions
from sb3_pgfdc.teachers.base import LabelingTeacher, TeacherContext

MAX_DEMO_FRAMES = 2000
# A pixel is foreground if it differs from the background by this fraction of the value range.
FOREGROUND_THRESHOLD = 0.04
# A frame with a larger fraction of foreground pixels has a different background, and gets no label.
MAX_FOREGROUND_FRACTION = 0.1
FEATURE_MAP_SIZE = 28
# Distances are squared, and relative to the median distance between consecutive demonstration frames.
SOFTMAX_TEMPERATURE = 0.3
# Initial frames that are further than this from every demonstration frame belong to a different level.
MAX_INITIAL_DISTANCE = 4


class NearestNeighborTeacher(LabelingTeacher):
    """
    Label a frame with the action of a similar demonstration frame, compared after background subtraction.

    The features are a blurred binary foreground mask, so a sprite's brightness does not matter. Pixels are weighted by
    the inverse of how often they change, so a patrolling enemy counts less than an inventory item. The neighbor is sampled
    from a softmax over distances, because the single nearest one would repeat an ineffective action indefinitely.

    :param demos: Demonstrated transitions with image observations
    :param observation_space: Space of the images
    """

    name = "nearest_neighbor"

    def __init__(self, demos: Transitions, observation_space: spaces.Box) -> None:
        low, high, _ = get_finite_bounds(observation_space)
        self.foreground_threshold = FOREGROUND_THRESHOLD * (high.max() - low.min())
        frames = th.as_tensor(demos.obs[:MAX_DEMO_FRAMES])
        self.demo_actions, self.background = demos.acts[:MAX_DEMO_FRAMES], frames.median(0).values
        frame_pairs = zip(frames[:-1, None], frames[1:, None], strict=True)
        self.pixel_weights = 1 / (2 + sum(self._compute_change_mask(*pair) for pair in frame_pairs))
        self.demo_features, matches_background = map(th.cat, zip(*map(self._extract_features, frames.split(100)), strict=True))
        step_distances = self.demo_features.diff(dim=0).square().sum(1)
        self.distance_scale = step_distances[step_distances > 0].median()
        self.has_sprites_on_static_background = bool(matches_background.float().mean() > 0.9 and self.distance_scale > 0)

    @classmethod
    def from_context(cls, context: TeacherContext) -> Self | None:
        """Require ``Discrete`` actions, sprites that move over a static background, and the demonstration's level."""
        space = context.observation_space
        if not (isinstance(space, spaces.Box) and isinstance(context.action_space, spaces.Discrete)):
            return None
        demos = episodes_to_transitions(context.demos)
        if not is_pixels(space, demos.obs) or not (teacher := cls(demos, space)).has_sprites_on_static_background:
            return None
        assert isinstance(context.initial_obs, np.ndarray)
        initial_distances, _ = teacher._compute_distances(context.initial_obs)
        return teacher if initial_distances.min(1).mean() < MAX_INITIAL_DISTANCE else None

    def label_actions(self, obs: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        distances, matches_background = self._compute_distances(obs)
        # The Gumbel-max trick samples from the softmax.
        neighbors = (distances - SOFTMAX_TEMPERATURE * rng.gumbel(size=distances.shape)).argmin(1)
        return self.demo_actions[neighbors], matches_background

    def _compute_change_mask(self, frames: th.Tensor, reference: th.Tensor) -> th.Tensor:
        return (to_channels_last(frames.float() - reference).abs() > self.foreground_threshold).any(3)[:, None].float()

    def _extract_features(self, frames: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Return the features of each frame, and whether it has the demonstration's background."""
        foreground = self._compute_change_mask(frames, self.background)
        feature_maps = F.interpolate(foreground * self.pixel_weights, FEATURE_MAP_SIZE, mode="bilinear", antialias=True)
        return F.avg_pool2d(feature_maps, 3, 1, 1).flatten(1), foreground.flatten(1).mean(1) < MAX_FOREGROUND_FRACTION

    def _compute_distances(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features, matches_background = self._extract_features(th.as_tensor(frames))
        return (th.cdist(features, self.demo_features).square() / self.distance_scale).numpy(), matches_background.numpy()
