"""Length, return and estimated success of the training episodes."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from sb3_pgfdc.common.success import EpisodeOutcome, read_success_flag
from sb3_pgfdc.common.success_heuristic import SuccessHeuristic

WINDOW_EPISODES = 100
# The success of a longer episode is estimated from this many final rewards, which bounds the memory use.
MAX_STORED_REWARDS = 10_000


class EpisodeTracker:
    """
    Follows the running episode of each environment, and estimates its success when it ends.

    :param success_heuristic: Estimates success. Its results steer training, and are no evidence for an evaluation.
    :param n_envs: Number of environments
    :ivar returns: Task returns of the latest ``WINDOW_EPISODES`` episodes
    :ivar successes: Success of the latest ``WINDOW_EPISODES`` episodes for which there is an estimate
    :ivar success_rate: Number of ``successes`` divided by ``WINDOW_EPISODES``, so it rises gradually from 0
    """

    def __init__(self, success_heuristic: SuccessHeuristic, n_envs: int) -> None:
        self.success_heuristic, self.n_envs = success_heuristic, n_envs
        self.returns: deque[float] = deque(maxlen=WINDOW_EPISODES)
        self.successes: deque[bool] = deque(maxlen=WINDOW_EPISODES)
        self.success_rate = 0.0
        self._reward_history: deque[np.ndarray] = deque(maxlen=MAX_STORED_REWARDS)
        self._median_abs_reward = 0.0
        self.reset()

    @property
    def reward_scale(self) -> float:
        """Magnitude of the reward for a success. Until that is known: 1, or the median step reward if it is larger."""
        return self.success_heuristic.reward_scale or max(1.0, self._median_abs_reward)

    def reset(self) -> None:
        """Discard the running episodes."""
        self._running_steps, self._running_returns = np.zeros(self.n_envs, int), np.zeros(self.n_envs)

    def add_step(
        self, rewards: np.ndarray, dones: np.ndarray, terminated: np.ndarray, infos: Sequence[dict[str, Any]]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return, per environment, the episode's length and return including this step, and whether it ends in success."""
        self._reward_history.append(rewards)
        lengths, returns = self._running_steps + 1, self._running_returns + rewards
        ended_indices = dones.nonzero()[0].tolist()
        self._running_steps, self._running_returns = (
            (lengths * ~dones, returns * ~dones) if ended_indices else (lengths, returns)
        )
        succeeded = np.zeros(self.n_envs, bool)
        for env_index in ended_indices:
            episode_rewards = [row[env_index] for row in islice(reversed(self._reward_history), lengths[env_index])][::-1]
            outcome = EpisodeOutcome.from_rewards(episode_rewards, terminated[env_index], read_success_flag(infos[env_index]))
            self.returns.append(float(returns[env_index]))
            self._median_abs_reward = float(np.median(np.abs(episode_rewards)))
            is_success = self.success_heuristic.estimate_success(replace(outcome, episode_return=returns[env_index]))
            if is_success is not None:
                succeeded[env_index] = is_success
                self.successes.append(bool(is_success))
                self.success_rate = sum(self.successes) / WINDOW_EPISODES
        return lengths, returns, succeeded
