"""Observations as flat vectors, for the components that treat all elements alike."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.spaces import get_image_shape, get_leaf_spaces
from sb3_pgfdc.common.transitions import Obs, get_leaves, map_obs

# The search for relations is quadratic in the number of elements.
MAX_VECTOR_SIZE = 512


def get_vector_size(space: spaces.Space) -> int:
    """Return the length of the rows of ``flatten_batch``. A ``Discrete`` value is one element."""
    return sum(int(np.prod(leaf.shape or ())) for leaf in get_leaf_spaces(space))


def is_vector_space(space: spaces.Space) -> bool:
    """Return whether ``space`` has float elements, no image, and at most ``MAX_VECTOR_SIZE`` elements."""
    leaves = get_leaf_spaces(space)
    has_floats = any(np.dtype(leaf.dtype).kind == "f" for leaf in leaves)
    # SB3 treats every three-dimensional array of bytes as an image.
    has_image = any(get_image_shape(leaf) or (leaf.dtype == np.uint8 and len(leaf.shape or ()) == 3) for leaf in leaves)
    return has_floats and not has_image and get_vector_size(space) <= MAX_VECTOR_SIZE


def flatten_batch(obs: Obs) -> np.ndarray:
    """Convert a batch of observations to a float64 array with one row each. ``Dict`` keys are in sorted order."""
    return np.concatenate([leaf.reshape(len(leaf), -1) for leaf in get_leaves(obs)], axis=1, dtype=float)


def flatten_single(obs: Obs) -> np.ndarray:
    """Convert one observation as ``flatten_batch`` does."""
    return flatten_batch(map_obs(lambda leaf: np.asarray(leaf)[None], obs))[0]


def get_vector_bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper bound of each element. They are infinite for parts that are not a ``Box``."""
    leaves = get_leaf_spaces(space)
    low, high = (
        np.concatenate([np.broadcast_to(getattr(leaf, name, default), leaf.shape or ()).ravel() for leaf in leaves])
        for name, default in (("low", -np.inf), ("high", np.inf))
    )
    return low.astype(float), high.astype(float)


def get_element_names(space: spaces.Space) -> list[str]:
    """Return a name such as ``obs[3]`` or ``desired_goal[0]`` for each element."""
    parts: Any = space.spaces if isinstance(space, spaces.Dict) else {"obs": space}
    return [f"{key}[{index}]" for key in sorted(parts) for index in range(get_vector_size(parts[key]))]


def normalize_actions(actions: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Map a batch of actions from the bounds to flat rows in [-1, 1]."""
    return (2 * (actions - low) / np.maximum(high - low, 1e-12) - 1).reshape(len(actions), -1).clip(-1, 1)


def denormalize_action(action: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Map one flat action from [-1, 1] to the bounds."""
    return low + (action.reshape(low.shape).clip(-1, 1) + 1) / 2 * (high - low)
