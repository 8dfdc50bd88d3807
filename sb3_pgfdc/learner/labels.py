"""The data set of behavior cloning."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch as th

from sb3_pgfdc.common.transitions import RingBuffer
from sb3_pgfdc.learner.encoder import RelationalEncoder

CAPACITY = 15_000
BATCH_SIZE = 128
# Fractions of the input noise: for elements that start the same in every episode, and for an actor with a clock.
FIXED_ELEMENT_NOISE, DEVIATION_NOISE = 0.45, 0.75


class LabelBuffer:
    """
    The latest states with their target actions. Newer labels replace older ones, the demonstrations' too.

    :param encoder: Encoder of the actor
    :param input_noise: Standard deviation of the noise on the standardized elements
    :param rng: Generator for sampling
    :ivar window_size: Number of latest labels from which batches are sampled
    """

    def __init__(self, encoder: RelationalEncoder, input_noise: float, rng: np.random.Generator) -> None:
        self.encoder, self.input_noise, self.rng = encoder, input_noise, rng
        self.noise_profile = th.ones_like(encoder.mean)
        self.rows, self.window_size = RingBuffer(CAPACITY), CAPACITY

    def set_randomized_elements(self, is_randomized: np.ndarray) -> None:
        """Give the full noise only to the elements by which the network could memorize an episode."""
        self.noise_profile = self.encoder.mean.new_tensor(np.where(is_randomized, 1, FIXED_ELEMENT_NOISE))

    def add_episode(self, obs: np.ndarray, labels: np.ndarray) -> None:
        """Add the first steps of an episode, one for each label."""
        columns = obs[: len(labels)], np.arange(len(labels)), labels
        self.rows.add(*(column.astype(np.float32) for column in columns))

    def replace_episodes(self, episodes: Iterable[tuple[np.ndarray, np.ndarray]]) -> None:
        """Keep only ``episodes``, which are pairs of observations and labels."""
        self.rows = RingBuffer(CAPACITY)
        for obs, labels in episodes:
            self.add_episode(obs, labels)

    def measure_deviations(self, demo_obs: np.ndarray) -> np.ndarray:
        """Return the root mean square difference of each element from ``demo_obs`` at the same step."""
        obs, episode_steps = (column[: len(self.rows)] for column in self.rows.columns[:2])
        return np.sqrt(np.square(obs - demo_obs[episode_steps.astype(int).clip(max=len(demo_obs) - 1)]).mean(0))

    def sample_batch(self) -> tuple[th.Tensor, th.Tensor]:
        """Return noisy features and their labels."""
        encoder, size = self.encoder, self.encoder.observation_size
        obs, episode_steps, labels = map(encoder.mean.new_tensor, self.rows.sample(BATCH_SIZE, self.rng, self.window_size))
        features = encoder(obs, episode_steps)
        features[:, :size] += (
            self.input_noise * (DEVIATION_NOISE if encoder.uses_clock else self.noise_profile) * th.randn_like(obs)
        )
        return features, labels

    def state_dict(self) -> dict[str, Any]:
        return {"columns": [th.tensor(column[: len(self.rows)]) for column in self.rows.columns]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = RingBuffer(CAPACITY)
        if state["columns"]:
            self.rows.add(*(tensor.numpy() for tensor in state["columns"]))
