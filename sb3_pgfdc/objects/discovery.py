"""Fitting the features extractor to the first episodes, and the decision whether it applies to the task."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_pgfdc.common.spaces import get_finite_bounds, get_leaf_spaces
from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.objects.landmarks import MIN_INITIAL_VALUES, LandmarkEncoder, fit_landmark_encoder
from sb3_pgfdc.objects.networks import ObjectFeatures
from sb3_pgfdc.objects.sprite_search import fit_sprite_encoder
from sb3_pgfdc.objects.sprites import SpriteEncoder

# Landmarks explain a demonstration if its actions make this much progress towards some landmark, on average.
MIN_DEMO_PROGRESS = 0.4


class ObservedEpisode(NamedTuple):
    """
    An episode as the policy's features extractor receives it.

    :param obs: Preprocessed tensors, including the last observation
    :param actions: One row per step: one-hot, or in [-1, 1]
    :param is_fatal: Whether it terminated without success
    """

    obs: Obs
    actions: np.ndarray
    is_fatal: bool


def _fit_vector_statistics(extractor: ObjectFeatures, vectors: list[np.ndarray]) -> None:
    all_vectors = np.concatenate(vectors)
    is_flag = np.array([len(np.unique(values)) < MIN_INITIAL_VALUES for values in all_vectors.T], bool)
    scale = np.where(is_flag, np.ptp(all_vectors, axis=0), all_vectors.std(0))
    center = np.where(is_flag, np.median([episode[0] for episode in vectors], 0), all_vectors.mean(0))
    extractor.vector_center.copy_(th.as_tensor(center))
    extractor.vector_scale.copy_(th.as_tensor(np.where(scale > 0, scale, 1)))
    extractor.is_flag.copy_(th.as_tensor(is_flag))


def _explains_demo(extractor: ObjectFeatures, demo: ObservedEpisode) -> bool:
    steering = extractor.encode_objects(demo.obs).steering[:-1].numpy(force=True)
    progress = (steering * demo.actions[:, None]).sum(2).max(1)
    return bool(progress.sum() > MIN_DEMO_PROGRESS * np.square(demo.actions).sum())


def discover_objects(
    extractor: ObjectFeatures,
    space: spaces.Space,
    probes: Sequence[ObservedEpisode],
    demos: Sequence[ObservedEpisode],
    frame_count: int,
    rng: np.random.Generator,
) -> bool:
    """
    Fit ``extractor``, and return whether it has found an agent that the actions move, and objects.

    :param extractor: The policy's features extractor
    :param space: The policy's observation space
    :param probes: Episodes with random actions
    :param demos: Demonstrations
    :param frame_count: Number of stacked frames
    :param rng: Generator for sampling frames
    """
    episodes, encoder = [*probes, *demos], extractor.encoder
    vectors = [extractor.get_vectors(episode.obs).numpy(force=True).astype(float) for episode in episodes]
    _fit_vector_statistics(extractor, vectors)
    if isinstance(encoder, SpriteEncoder):
        frames = [extractor.get_frames(episode.obs).chunk(frame_count, 1)[-1] for episode in episodes]
        return fit_sprite_encoder(encoder, frames, np.concatenate([episode.actions for episode in episodes]), rng)
    assert isinstance(encoder, LandmarkEncoder)
    leaf_bounds = [get_finite_bounds(spaces.flatten_space(leaf)) for leaf in get_leaf_spaces(space)]  # type: ignore[arg-type]
    low, high, is_bounded = map(np.concatenate, zip(*leaf_bounds, strict=True))
    actions, demo_obs = np.concatenate([probe.actions for probe in probes]), vectors[len(probes)] if demos else None
    is_fitted = fit_landmark_encoder(encoder, vectors[: len(probes)], actions, demo_obs, (low, high, is_bounded))
    return is_fitted and (not demos or _explains_demo(extractor, demos[0]))
