"""Detection of the elements of an observation that are white noise."""

import numpy as np

# In steps of the VecEnv.
SAMPLE_INTERVAL = 7
MASK_UPDATE_INTERVAL = 8 * SAMPLE_INTERVAL
MIN_SAMPLE_COUNT = 200
# White noise changes as much in one step as in many. An element whose ratio of the two exceeds this value is noise.
NOISE_CHANGE_RATIO = 0.9


class NoiseFeatureMask:
    """
    Removes noise elements from discretized observations, where they would make every observation novel.

    :ivar signal_indices: Elements that are not noise; ``None`` while all elements are kept
    """

    def __init__(self) -> None:
        self.signal_indices: np.ndarray | None = None
        self._step_count = self._sample_count = 0
        self._one_step_change = self._multi_step_change = np.zeros(0)
        self._reference_obs: np.ndarray = np.zeros(0)

    def update(self, discrete_obs: np.ndarray, discrete_next_obs: np.ndarray) -> None:
        """
        Update the statistics with one step of the ``VecEnv``.

        :param discrete_obs: Discretized observations
        :param discrete_next_obs: Discretized next observations
        """
        self._step_count += 1
        if self._step_count % SAMPLE_INTERVAL != 1:
            return
        next_obs = discrete_next_obs.view(np.int8).astype(np.int16)
        if self._step_count == 1:
            self._one_step_change, self._multi_step_change = np.zeros((2, next_obs.shape[1]))
        else:
            self._one_step_change += abs(next_obs - discrete_obs.view(np.int8)).sum(0)
            self._multi_step_change += abs(next_obs - self._reference_obs).sum(0)
            self._sample_count += len(next_obs)
        if self._step_count % MASK_UPDATE_INTERVAL == 1:
            self._reference_obs = next_obs
            is_noise = self._one_step_change > NOISE_CHANGE_RATIO * self._multi_step_change
            # If no other element changes, the apparent noise is the state itself.
            has_noise = self._sample_count >= MIN_SAMPLE_COUNT and is_noise.any() and self._one_step_change[~is_noise].any()
            self.signal_indices = np.flatnonzero(~is_noise) if has_noise else None

    def remove_noise(self, discrete_obs: np.ndarray) -> np.ndarray:
        """
        Drop the noise columns.

        :param discrete_obs: Discretized observations
        """
        return discrete_obs if self.signal_indices is None else discrete_obs.take(self.signal_indices, 1)
