"""Discretization of observations of any space to rows of bytes, for counting visits and events."""

from collections.abc import Callable
from functools import partial

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.jit import jit_compile
from sb3_pgfdc.common.spaces import (
    MAX_CATEGORIES,
    get_finite_bounds,
    get_grid_shape,
    get_leaf_spaces,
    is_channels_first,
    is_pixels,
)
from sb3_pgfdc.common.transitions import Obs, get_leaves

N_BINS = 16
PATCHES_PER_SIDE = 12
N_INTENSITY_LEVELS = 16


def _convert_integers(dtype: type, array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array.reshape(len(array), -1), dtype).view(np.uint8)


def _bin_floats(low: np.ndarray, bin_width: np.ndarray, is_bounded: np.ndarray, array: np.ndarray) -> np.ndarray:
    bins = (array.reshape(len(array), -1) - low) / bin_width
    if not is_bounded.all():
        bins = np.where(is_bounded, bins, np.arcsinh(bins) * N_BINS / 4)
    return np.rint(bins).clip(-128, 127).astype(np.int8).view(np.uint8)


@jit_compile
def _are_category_ids(values: np.ndarray) -> bool:
    for value in values:  # noqa: SIM110
        if not 0 <= value < MAX_CATEGORIES or value != int(value):
            return False
    return True


@jit_compile
def _summarize_patches(images: np.ndarray, low: float, high: float) -> np.ndarray:
    """Reduce each patch to one byte: its quantized mean intensity, or a hash if the image holds category ids."""
    batch_size, height, width, _ = images.shape
    summaries = np.empty((batch_size, PATCHES_PER_SIDE * PATCHES_PER_SIDE), np.uint8)
    for image_index in range(batch_size):
        is_categorical = _are_category_ids(images[image_index].ravel())
        for patch_index in range(PATCHES_PER_SIDE * PATCHES_PER_SIDE):
            i, j = divmod(patch_index, PATCHES_PER_SIDE)
            rows = images[image_index, i * height // PATCHES_PER_SIDE : (i + 1) * height // PATCHES_PER_SIDE]
            patch = rows[:, j * width // PATCHES_PER_SIDE : (j + 1) * width // PATCHES_PER_SIDE]
            if is_categorical:
                summary = 0
                for category in patch.flat:
                    summary = (summary * 37 + int(category)) % 251
            else:
                summary = int((patch.mean() - low) / (high - low) * N_INTENSITY_LEVELS)
            summaries[image_index, patch_index] = summary % 256
    return summaries


def _downsample_images(space: spaces.Box, low: float, high: float, array: np.ndarray) -> np.ndarray:
    array = np.moveaxis(array, 1, -1) if is_channels_first(space.shape) else array
    return _summarize_patches(array.reshape(-1, *get_grid_shape(space.shape)), low, high)


def _build_leaf_discretizer(space: spaces.Space, examples: np.ndarray | None) -> Callable[[np.ndarray], np.ndarray]:
    if not isinstance(space, spaces.Box):
        n_values = np.max(getattr(space, "nvec", getattr(space, "n", 0)))
        return partial(_convert_integers, np.int32 if n_values > 256 else np.uint8)
    low, high, is_bounded = get_finite_bounds(space)
    if is_pixels(space, examples):
        return partial(_downsample_images, space, low.min(), high.max())
    if space.dtype.kind != "f":
        return partial(_convert_integers, np.int32 if (space.high.astype(float) - space.low).max() > 255 else np.uint8)
    if examples is not None:
        rows = examples.reshape(len(examples), -1)
        varies = np.ptp(rows, axis=0) > 1e-6
        low, high, is_bounded = np.where(varies, rows.min(0), low), np.where(varies, rows.max(0), high), is_bounded | varies
    return partial(_bin_floats, np.where(is_bounded, low, 0), np.where(is_bounded, (high - low) / N_BINS, 1), is_bounded)


class ObservationDiscretizer:
    """
    Keeps integers, divides the range of each float into 16 bins, and reduces images to 12x12 patches of 16 intensities.

    :param space: Observation space
    :param examples: Batch of observations whose range defines the bins. ``None`` uses the bounds of ``space``.
    """

    def __init__(self, space: spaces.Space, examples: Obs = None) -> None:
        subspaces = get_leaf_spaces(space)
        leaf_examples = [None] * len(subspaces) if examples is None else get_leaves(examples)
        self._leaf_discretizers = list(map(_build_leaf_discretizer, subspaces, leaf_examples, strict=True))

    def discretize(self, obs: Obs) -> np.ndarray:
        """
        Convert each observation to one row of ``uint8``.

        :param obs: Batch of observations
        """
        rows = [discretize(array) for discretize, array in zip(self._leaf_discretizers, get_leaves(obs), strict=True)]
        return rows[0] if len(rows) == 1 else np.concatenate(rows, 1)
