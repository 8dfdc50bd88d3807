"""Visit counts within the current episode of each environment."""

import numpy as np

from sb3_pgfdc.common.hashing import hash_observations
from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.rewards.counting.discretizer import ObservationDiscretizer
from sb3_pgfdc.rewards.counting.noise import NoiseFeatureMask

# The counts of an episode restart above this number of distinct observations, which bounds the memory.
MAX_TRACKED_OBSERVATIONS = 100_000


class EpisodicVisitTracker:
    """
    Counts the visits to discretized observations, ignoring noise elements. The initial observation counts as one visit.

    :param discretizer: Maps observations to rows of bytes
    :param n_envs: Number of parallel environments
    :ivar discrete_obs: Discretized observations of the latest step
    :ivar discrete_next_obs: Discretized next observations of the latest step
    :ivar visit_counts: Number of visits to each next observation, including the latest step
    :ivar is_first_visit: Whether each of these counts is 1
    """

    discrete_next_obs: np.ndarray

    def __init__(self, discretizer: ObservationDiscretizer, n_envs: int) -> None:
        self.discretizer, self.noise_mask = discretizer, NoiseFeatureMask()
        self._counts_by_env: list[dict[int, int]] = [{} for _ in range(n_envs)]
        self._latest_batch: Transitions | None = None

    def reset(self) -> None:
        """Clear the counts of all environments."""
        for counts in self._counts_by_env:
            counts.clear()

    def update(self, batch: Transitions) -> None:
        """
        Count one step of the ``VecEnv``, or several consecutive ones.

        :param batch: Latest transitions. Every reward that shares the tracker passes the same object, which counts once.
        """
        if batch is self._latest_batch:
            return
        is_continuation = self._latest_batch is not None and batch.obs is self._latest_batch.next_obs
        self.discrete_obs = self.discrete_next_obs if is_continuation else self.discretizer.discretize(batch.obs)
        self.discrete_next_obs = self.discretizer.discretize(batch.next_obs)
        self._latest_batch, visit_counts, n_envs = batch, [], len(self._counts_by_env)
        for start in range(0, len(batch), n_envs):
            rows = slice(start, start + n_envs)
            visit_counts += self._count_step(self.discrete_obs[rows], self.discrete_next_obs[rows], batch.dones[rows])
        self.visit_counts = np.array(visit_counts)
        self.is_first_visit = self.visit_counts == 1

    def _count_step(self, discrete_obs: np.ndarray, discrete_next_obs: np.ndarray, dones: np.ndarray) -> list[int]:
        self.noise_mask.update(discrete_obs, discrete_next_obs)
        if not all(self._counts_by_env):  # An episode has started.
            for counts, key in zip(self._counts_by_env, self._compute_keys(discrete_obs), strict=True):
                counts.setdefault(key, 1)
        visit_counts = []
        next_keys = self._compute_keys(discrete_next_obs)
        for counts, key, done in zip(self._counts_by_env, next_keys, dones.tolist(), strict=True):
            counts[key] = count = counts.get(key, 0) + 1
            visit_counts.append(count)
            if done or len(counts) > MAX_TRACKED_OBSERVATIONS:
                counts.clear()
        return visit_counts

    def get_changes(self) -> np.ndarray:
        """Return the difference, modulo 256, that the latest step made to each element that is not noise."""
        return self.noise_mask.remove_noise(self.discrete_next_obs - self.discrete_obs)

    def _compute_keys(self, discrete_obs: np.ndarray) -> list[int]:
        return hash_observations(self.noise_mask.remove_noise(discrete_obs)).tolist()
