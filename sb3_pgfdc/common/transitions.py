"""Batches of observations and transitions, and a ring buffer for them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# An array, or a dict of arrays for a Dict space. The first axis is the batch.
Obs = Any
MAX_BUFFER_BYTES = 2**27


def map_obs(function: Callable[..., Any], *observations: Obs) -> Obs:
    """Apply ``function`` to the arrays in ``observations``, key by key if they are dicts."""
    if isinstance(observations[0], dict):
        return {key: function(*(obs[key] for obs in observations)) for key in observations[0]}
    return function(*observations)


def get_leaves(obs: Obs) -> list[Any]:
    """Return the arrays of ``obs``, sorted by key so that the order is independent of the dict's insertion order."""
    return [obs[key] for key in sorted(obs)] if isinstance(obs, dict) else [obs]


def index_obs(obs: Obs, index: Any) -> Obs:
    """Apply a NumPy ``index`` to each array of ``obs``."""
    return map_obs(lambda array: array[index], obs)


def concatenate_obs(batches: Sequence[Obs]) -> Obs:
    """Concatenate ``batches`` along the batch axis."""
    return map_obs(lambda *arrays: np.concatenate(arrays), *batches)


def is_finite(obs: Obs) -> bool:
    """Check that ``obs`` contains no NaN and no infinity."""
    if isinstance(obs, dict):
        return all(map(is_finite, obs.values()))
    # On small arrays count_nonzero is several times faster than all().
    return obs.dtype.kind != "f" or np.count_nonzero(np.isfinite(obs)) == obs.size


def check_finite(values: Obs, source: str) -> None:
    """
    Raise ``FloatingPointError`` if ``values`` contains a NaN or an infinity.

    :param values: Array, or dict of arrays
    :param source: Origin of the values, for the error message
    """
    if not is_finite(values):
        raise FloatingPointError(f"There is a NaN or an infinity in {source}. Training stopped before using the value.")


@dataclass(frozen=True)
class Transitions:
    """
    A batch of transitions, with one row per step.

    :param obs: Observations, before any normalization, stacking or transposition by a ``VecEnv`` wrapper
    :param acts: Actions, as the environment received them
    :param next_obs: Next observations. At the end of an episode this is the terminal observation.
    :param rewards: Task rewards, without any bonus
    :param dones: Whether the episode was terminated or truncated
    :param terminated: Whether the episode was terminated
    :param succeeded: Whether the episode ended in success, by the environment's flag or else by the training heuristic
    """

    obs: Obs
    acts: np.ndarray
    next_obs: Obs
    rewards: np.ndarray
    dones: np.ndarray
    terminated: np.ndarray
    succeeded: np.ndarray

    def __len__(self) -> int:
        return len(self.acts)

    def __getitem__(self, index: Any) -> Transitions:
        return Transitions(*(index_obs(column, index) for column in self.get_columns()))

    def get_columns(self) -> list[Any]:
        """Return the fields in the order of the constructor's parameters."""
        return list(vars(self).values())


def concatenate_transitions(batches: Sequence[Transitions]) -> Transitions:
    """Concatenate ``batches`` along the batch axis. A single batch is returned as it is."""
    if len(batches) == 1:
        return batches[0]
    return Transitions(*map(concatenate_obs, zip(*(batch.get_columns() for batch in batches), strict=True)))


@dataclass(frozen=True)
class TrainingStep:
    """
    The result of one step of the ``VecEnv`` during training, with one row per environment.

    :param batch: Latest transition
    :param episode_steps: Length of the current episode, including this step
    :param episode_returns: Task return of the current episode, including this step
    :param subgoal_probabilities: See ``Reward.get_subgoal_probabilities``
    :param success_rate: Success rate of the recent episodes of all environments
    :param bonuses: Sum of the intrinsic rewards that the wrapper adds. ``None`` if they are computed later in the rollout.
    :param infos: The environments' ``info`` dictionaries
    """

    batch: Transitions
    episode_steps: np.ndarray
    episode_returns: np.ndarray
    subgoal_probabilities: np.ndarray | None
    success_rate: float
    bonuses: np.ndarray | None = None
    infos: Sequence[dict[str, Any]] = ()


class RingBuffer:
    """
    Stores the latest rows of several columns. Memory is allocated once, by the first call of ``add``.

    :param capacity: Maximum number of rows. It is reduced if the buffer would exceed ``MAX_BUFFER_BYTES``.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.columns: list[Obs] = []
        self.total_added = 0
        self._arrays: list[np.ndarray] = []

    def __len__(self) -> int:
        return min(self.total_added, self.capacity)

    def _allocate_columns(self, columns: Sequence[Obs]) -> None:
        row_bytes = sum(array[:1].nbytes for column in columns for array in get_leaves(column))
        self.capacity = max(1, min(self.capacity, MAX_BUFFER_BYTES // row_bytes))
        self.columns = [
            map_obs(lambda array: np.zeros((self.capacity, *array.shape[1:]), array.dtype), column) for column in columns
        ]
        self._arrays = [array for column in self.columns for array in get_leaves(column)]

    def add(self, *columns: Obs) -> None:
        """
        Append rows, overwriting the oldest ones if the buffer is full.

        :param columns: One batch per column, all of the same length
        """
        if not self.columns:
            self._allocate_columns(columns)
        arrays = [array for column in columns for array in get_leaves(column)]
        row_count = len(arrays[0])
        start = self.total_added % self.capacity
        stop = start + row_count
        indices = slice(start, stop) if stop <= self.capacity else np.arange(start, stop) % self.capacity
        for storage, array in zip(self._arrays, arrays, strict=True):
            storage[indices] = array
        self.total_added += row_count

    def sample_indices(self, batch_size: int, rng: np.random.Generator, window_size: int) -> np.ndarray:
        """
        Sample row indices uniformly, with replacement.

        :param batch_size: Number of indices
        :param rng: Random number generator
        :param window_size: Number of latest rows to sample from
        """
        return (self.total_added - 1 - rng.integers(min(len(self), window_size), size=batch_size)) % self.capacity

    def sample(self, batch_size: int, rng: np.random.Generator, window_size: int) -> list[Obs]:
        """Return one batch per column. See ``sample_indices`` for the parameters."""
        indices = self.sample_indices(batch_size, rng, window_size)
        return [index_obs(column, indices) for column in self.columns]
