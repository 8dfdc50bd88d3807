"""Conversion between an environment's spaces and the flat vectors that the controllers use."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.transitions import Obs

# The search for positions is quadratic in the observation size, and larger observations are rarely state vectors.
MAX_OBSERVATION_SIZE = 256


def _get_subspaces(space: spaces.Space) -> dict[str, spaces.Space]:
    return space.spaces if isinstance(space, spaces.Dict) else {"": space}


def _is_float_vector(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype.kind == "f"


def has_vector_spaces(observation_space: spaces.Space, action_space: spaces.Space) -> bool:
    """Return whether observations are a short float vector (or a ``Dict`` of them) and actions a bounded float vector."""
    return (
        all(map(_is_float_vector, [*_get_subspaces(observation_space).values(), action_space]))
        and spaces.flatdim(observation_space) <= MAX_OBSERVATION_SIZE
        and isinstance(action_space, spaces.Box)
        and action_space.is_bounded()
    )


def flatten_observation(obs: Obs) -> np.ndarray:
    """Concatenate the values of a ``Dict`` observation along the last axis, in sorted key order, as float64."""
    parts = [obs[key] for key in sorted(obs)] if isinstance(obs, dict) else [obs]
    return np.concatenate(parts, axis=-1, dtype=float)


@dataclass(frozen=True)
class ObservationSpec:
    """
    Structure of the flattened observation, and the bounds that normalize actions to [-1, 1].

    :param sizes: Size of each part of the observation by key, in sorted order. A ``Box`` has the key ``""``.
    :param action_low: Lower bound of the action space
    :param action_high: Upper bound of the action space
    :param relative_elements: ``(index, end_effector_index, sign)`` of each element that is relative to the end effector
    """

    sizes: dict[str, int]
    action_low: list[float]
    action_high: list[float]
    relative_elements: list[tuple[int, int, int]] = field(default_factory=list)

    @classmethod
    def from_spaces(cls, observation_space: spaces.Space, action_space: spaces.Space) -> Self:
        """Build the spec of spaces that satisfy ``has_vector_spaces``."""
        assert isinstance(action_space, spaces.Box)
        sizes = {key: spaces.flatdim(subspace) for key, subspace in sorted(_get_subspaces(observation_space).items())}
        return cls(sizes, action_space.low.tolist(), action_space.high.tolist())

    @property
    def offsets(self) -> dict[str, int]:
        """Index of the first element of each part in the flattened observation."""
        return dict(zip(self.sizes, np.cumsum([0, *self.sizes.values()]).tolist(), strict=False))

    def encode_observation(self, obs: Obs) -> np.ndarray:
        """Flatten one observation of the environment and express its positions in the world frame."""
        shapes = {key: np.shape(part) for key, part in (obs if isinstance(obs, dict) else {"": obs}).items()}
        expected_shapes = {key: (size,) for key, size in self.sizes.items()}
        if shapes != expected_shapes:
            raise ValueError(
                f"The teacher expects observations of shape {expected_shapes}, got {shapes}. "
                "Use the environment that the agent was trained on."
            )
        return self.to_world_frame(flatten_observation(obs))

    def to_world_frame(self, flat_obs: np.ndarray) -> np.ndarray:
        """Return a copy of flattened observations in which the relative elements are absolute positions."""
        flat_obs = flat_obs.copy()
        for index, end_effector_index, sign in self.relative_elements:
            flat_obs[..., index] = flat_obs[..., end_effector_index] + sign * flat_obs[..., index]
        return flat_obs

    def scale_action(self, action: np.ndarray) -> np.ndarray:
        """Map actions from the bounds of the action space to [-1, 1]."""
        return 2 * (action - np.array(self.action_low)) / np.subtract(self.action_high, self.action_low) - 1

    def unscale_action(self, scaled_action: np.ndarray) -> np.ndarray:
        """Clip actions to [-1, 1] and map them to the bounds of the action space."""
        return self.action_low + (scaled_action.clip(-1, 1) + 1) / 2 * np.subtract(self.action_high, self.action_low)

    def format_slice(self, position_slice: slice) -> str:
        """Format a slice of the flattened observation as an index into the original, such as ``achieved_goal[0:3]``."""
        key, offset = [(key, offset) for key, offset in self.offsets.items() if offset <= position_slice.start][-1]
        return f"{key or 'obs'}[{position_slice.start - offset}:{position_slice.stop - offset}]"

    def list_slices(self, length: int) -> list[slice]:
        """List all slices of ``length`` consecutive elements that lie within one part of the observation."""
        return [
            slice(start, start + length)
            for key, offset in self.offsets.items()
            for start in range(offset, offset + self.sizes[key] - length + 1)
        ]

    def list_goal_slices(self, n_dims: int) -> list[tuple[slice, slice]]:
        """List the ``(achieved, desired)`` slices of a goal environment whose goal is a sequence of ``n_dims``-D positions."""
        size = self.sizes.get("achieved_goal", 0)
        if size % n_dims or size != self.sizes.get("desired_goal"):
            return []
        achieved, desired = self.offsets["achieved_goal"], self.offsets["desired_goal"]
        return [
            (slice(achieved + start, achieved + start + n_dims), slice(desired + start, desired + start + n_dims))
            for start in range(0, size, n_dims)
        ]

    def state_dict(self) -> dict[str, Any]:
        return {"sizes": self.sizes, "low": self.action_low, "high": self.action_high, "relative": self.relative_elements}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        return cls(state["sizes"], state["low"], state["high"], state["relative"])
