"""Classification of Gymnasium spaces into vectors, categorical grids and pixel images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.transitions import get_leaves

MIN_GRID_SIDE = 7
MIN_LARGE_IMAGE_SIDE = 36
# An image that contains only integers below this value is categorical, regardless of the bounds of its space.
MAX_CATEGORIES = 32
# Environments often declare an unbounded element with the largest float. Bounds beyond this value count as infinite.
MAX_FINITE_BOUND = 1e4


def get_subspaces(space: spaces.Space) -> Any:
    """Return a plain dict of the subspaces of a ``Dict`` space, for use with ``map_obs``, and any other space unchanged."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else space


def get_leaf_spaces(space: spaces.Space) -> list[spaces.Space]:
    """Return the subspaces in the order in which ``get_leaves`` returns the arrays of an observation."""
    return get_leaves(get_subspaces(space))


def check_space(space: spaces.Space) -> None:
    """Raise ``ValueError`` if the intrinsic rewards do not support ``space``."""
    for subspace in get_leaf_spaces(space):
        if not isinstance(subspace, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            raise ValueError(
                f"The space {subspace} is not supported. Use Box, Discrete, MultiDiscrete, MultiBinary or a Dict of them "
                "(for a MiniGrid task, wrap the env in sb3_pgfdc.MiniGridView)."
            )
        if np.any(getattr(subspace, "start", 0)):
            raise ValueError(f"SB3 ignores the start of {subspace}. Wrap the env so that its discrete values start at 0.")


def is_channels_first(shape: Sequence[int]) -> bool:
    """Check whether ``shape`` is ``(channels, height, width)``, assuming that the channel axis is the shortest."""
    return len(shape) == 3 and shape[0] < shape[2] and shape[0] <= shape[1]


def get_grid_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    """Return ``(height, width, channels)`` for a shape whose channel axis is first, last or absent."""
    height, width, channels = (*shape[1:], shape[0]) if is_channels_first(shape) else (*shape, 1)[:3]
    return height, width, channels


def to_channels_last(images: Any) -> Any:
    """Convert a batch tensor whose channel axis is first, last or absent to ``(batch, height, width, channels)``."""
    if images.dim() == 3:
        return images[..., None]
    return images.movedim(1, 3) if is_channels_first(images.shape[1:]) else images


def get_image_shape(space: spaces.Space) -> tuple[int, int, int] | None:
    """Return ``(height, width, channels)``, or ``None`` if ``space`` is not an image that is large enough for convolutions."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        return None
    shape = get_grid_shape(space.shape)
    min_side = MIN_GRID_SIDE if len(space.shape) == 3 else MIN_LARGE_IMAGE_SIDE
    return shape if min(shape[:2]) >= min_side else None


def is_large_image(space: spaces.Space) -> bool:
    """Check whether ``space`` is an image that is large enough for strided convolutions."""
    shape = get_image_shape(space)
    return shape is not None and min(shape[:2]) >= MIN_LARGE_IMAGE_SIDE


def is_categorical(space: spaces.Space, examples: np.ndarray | None = None) -> bool:
    """
    Check whether the values of a ``Box`` are category ids.

    :param space: Space to classify
    :param examples: Observations that identify a grid which declares the bounds 0 to 255, as pixel images do
    """
    if not isinstance(space, spaces.Box):
        return False
    if space.dtype.kind != "f" and space.high.max() < 255:
        return True
    return examples is not None and 0 < examples.max() < MAX_CATEGORIES and examples.min() >= 0 and not np.any(examples % 1)


def is_grid(space: spaces.Space) -> bool:
    """Check whether ``space`` is a grid of category ids. A large image with the bounds 0 to 255 counts as pixels."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        return False
    has_byte_range = space.dtype.kind != "f" and int(space.high.max()) - int(space.low.min()) <= 255
    return has_byte_range and (is_categorical(space) or not is_large_image(space))


def is_spatial(space: spaces.Space) -> bool:
    """Check whether ``space`` is a grid of category ids, or any other array with enough rows and columns to be a map."""
    is_array = isinstance(space, spaces.Box) and len(space.shape) in (2, 3)
    return is_array and (is_grid(space) or min(get_grid_shape(space.shape or ())[:2]) >= MIN_GRID_SIDE)


def has_spatial_leaf(space: spaces.Space) -> bool:
    """Check whether ``is_spatial`` holds for ``space``, or for a part of a ``Dict``."""
    return any(map(is_spatial, get_leaf_spaces(space)))


def is_pixels(space: spaces.Space, examples: np.ndarray | None = None) -> bool:
    """
    Check whether ``space`` is a pixel image.

    :param space: Space to classify
    :param examples: See ``is_categorical``
    """
    return is_large_image(space) and not is_categorical(space, examples)


def get_finite_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the flattened lower bounds, upper bounds and mask of bounded elements. Unbounded elements get -1 and 1."""
    low, high = space.low.astype(float).ravel(), space.high.astype(float).ravel()
    is_bounded = (low > -MAX_FINITE_BOUND) & (high < MAX_FINITE_BOUND) & (high > low)
    return np.where(is_bounded, low, -1), np.where(is_bounded, high, 1), is_bounded
