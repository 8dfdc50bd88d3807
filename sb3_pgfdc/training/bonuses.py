"""Conversion of the rewards' scores to the bonus that is added to the task's reward."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch as th

from sb3_pgfdc.common.transitions import Transitions, check_finite
from sb3_pgfdc.rewards.base import Reward

MAX_HORIZON = 1000
# Sums of automatically weighted bonuses over an episode, relative to the reward for a success:
# the target for the recent episode with the largest sum, and the limit for any episode.
TARGET_EPISODE_BONUS = 0.4
MAX_EPISODE_BONUS = 0.5
PEAK_DECAY_PER_EPISODE = 0.99


class RunningMean:
    """Mean of all values until there are ``window_size``, and an exponential moving average from then on."""

    def __init__(self, window_size: int = 2000) -> None:
        self.window_size = window_size
        self.mean = 0.0
        self.count = 0

    def add_steps(self, values: np.ndarray) -> np.ndarray:
        """Add the rows of ``values`` in order, and return the mean after each, as a column."""
        row_size, means = values.shape[1], []
        for row_sum in values.sum(1).tolist():
            self.count = max(row_size, min(self.count + row_size, self.window_size))
            self.mean += (row_sum - row_size * self.mean) / self.count
            means.append(self.mean)
        return np.array(means)[:, None]


def compute_terminal_bonus(remaining_bonus: np.ndarray | float, batch: Transitions) -> np.ndarray:
    """
    Compute the correction that removes the termination bias of an intrinsic reward.

    Positive bonuses favor delaying success, and negative bonuses favor failing early. Truncated episodes need no
    correction, because SB3 bootstraps their value.

    :param remaining_bonus: Estimated discounted bonus after this step, had the episode continued
    :param batch: Transitions
    :return: One correction per row, zero where ``batch.terminated`` is false
    """
    success_correction = np.maximum(remaining_bonus, 0)
    failure_correction = np.minimum(remaining_bonus, 0)
    return np.where(batch.succeeded, success_correction, failure_correction) * batch.terminated


class EpisodeBonusLimiter:
    """
    Keeps the sum of an episode's automatically weighted bonuses below ``MAX_EPISODE_BONUS``, preserving their ratios.

    :param n_envs: Number of environments
    :param renewal_steps: Number of steps after which the limit is renewed within an episode
    :ivar peak_episode_bonus: Decaying maximum of the episodes' unscaled sums
    """

    def __init__(self, n_envs: int, renewal_steps: float) -> None:
        self.renewal_steps = renewal_steps
        self.peak_episode_bonus = TARGET_EPISODE_BONUS
        self._raw_sums, self._scaled_sums, self._step_counts = np.zeros((3, n_envs))

    @property
    def scale(self) -> float:
        """Factor on the bonuses of an episode that has not reached the limit."""
        return TARGET_EPISODE_BONUS / self.peak_episode_bonus

    def compute_scales(self, raw_bonus: np.ndarray, dones: np.ndarray) -> np.ndarray:
        """Account for one step, and return the factor on each environment's ``raw_bonus``."""
        raw_bonus = np.maximum(raw_bonus, 1e-12)
        self._raw_sums += raw_bonus
        self._step_counts += 1
        is_renewed = dones | (self._step_counts >= self.renewal_steps)
        decayed_peak = self.peak_episode_bonus * PEAK_DECAY_PER_EPISODE ** np.count_nonzero(is_renewed)
        self.peak_episode_bonus = max(TARGET_EPISODE_BONUS, decayed_peak, float(self._raw_sums.max()))
        scaled_bonus = np.minimum(self.scale * raw_bonus, MAX_EPISODE_BONUS - self._scaled_sums)
        self._scaled_sums += scaled_bonus
        self.reset(is_renewed)
        return scaled_bonus / raw_bonus

    def reset(self, env_mask: np.ndarray | slice = slice(None)) -> None:
        self._raw_sums[env_mask] = self._scaled_sums[env_mask] = self._step_counts[env_mask] = 0


class BonusCombiner:
    """
    Scores steps with all rewards of a wrapper, and sums their weighted scores.

    :param rewards: Rewards of the wrapper
    :param n_envs: Number of environments
    :param gamma: Discount factor of the model
    :param safe_endings: Whether to add ``compute_terminal_bonus``
    :ivar bonus_means: Recent bonus per step of each reward
    """

    def __init__(self, rewards: Sequence[Reward], n_envs: int, gamma: float, safe_endings: bool) -> None:
        self.rewards, self.safe_endings = rewards, safe_endings
        self.horizon = min(gamma / (1 - gamma), MAX_HORIZON) if gamma < 1 else MAX_HORIZON
        self.bonus_means = [RunningMean() for _ in rewards]
        self._squared_score_means = [RunningMean() for _ in rewards]
        cap_horizons = min((reward.bonus_cap_horizons for reward in rewards), default=np.inf)
        self.limiter = EpisodeBonusLimiter(n_envs, cap_horizons * max(self.horizon, 1))

    def reset(self) -> None:
        """Discard the running episodes."""
        self.limiter.reset()
        for reward in self.rewards:
            reward.reset()

    def compute_bonuses(
        self, batch: Transitions, reward_scales: Sequence[float], success_rates: Sequence[float]
    ) -> np.ndarray:
        """
        Compute the total bonuses of consecutive steps. The result does not depend on how steps are grouped into calls.

        :param batch: Transitions of all environments, step by step
        :param reward_scales: Per step, the magnitude of the task's reward for a success, which scales automatic weights
        :param success_rates: Per step, the success rate of the recent episodes, which anneals automatically weighted curiosity
        :return: Shape ``(n_steps, n_envs)``
        """
        dones = batch.dones.reshape(len(reward_scales), -1)
        total_bonus = np.zeros(dones.shape, np.float32)
        raw_bonuses = [
            reward.weight * _compute_scores(reward, batch, len(dones), squared_score_mean)
            for reward, squared_score_mean in zip(self.rewards, self._squared_score_means, strict=True)
        ]
        auto_bonuses = [bonus for reward, bonus in zip(self.rewards, raw_bonuses, strict=True) if reward.uses_auto_weight]
        if auto_bonuses:
            limiter_scales = list(map(self.limiter.compute_scales, reduce(np.add, auto_bonuses), dones, strict=True))
            auto_scales = np.array(reward_scales)[:, None] * limiter_scales
        needs_terminal_bonus = self.safe_endings and np.count_nonzero(batch.terminated)
        for reward, bonus, bonus_mean in zip(self.rewards, raw_bonuses, self.bonus_means, strict=True):
            if reward.uses_auto_weight:
                bonus = auto_scales * bonus
                if reward.curious:
                    bonus *= 1 - np.array(success_rates)[:, None]
            recent_bonuses = bonus_mean.add_steps(bonus)
            total_bonus += bonus
            if needs_terminal_bonus:
                remaining_bonus = self._estimate_remaining_bonus(
                    reward, recent_bonuses.repeat(dones.shape[1]), reward_scales[-1]
                )
                total_bonus += compute_terminal_bonus(remaining_bonus, batch).reshape(dones.shape)
        return total_bonus

    def _estimate_remaining_bonus(self, reward: Reward, recent_bonuses: np.ndarray, reward_scale: float) -> np.ndarray:
        remaining_score = reward.get_remaining_score()
        if remaining_score is None:
            return recent_bonuses * self.horizon
        return reward.weight * (reward_scale * self.limiter.scale if reward.uses_auto_weight else 1) * remaining_score


def _compute_scores(reward: Reward, batch: Transitions, step_count: int, squared_score_mean: RunningMean) -> np.ndarray:
    """Return one row of scores per step. Automatically weighted curiosity is divided by its running root mean square."""
    with th.no_grad():
        score = reward.score(batch)
    score = score.numpy(force=True) if isinstance(score, th.Tensor) else np.asarray(score)
    if score.shape != (len(batch),):
        raise ValueError(
            f"{type(reward).__name__}.score returned shape {score.shape}, expected ({len(batch)},): one value per env."
        )
    check_finite(score, f"the bonus of {type(reward).__name__}")
    scores = score.reshape(step_count, -1)
    if reward.uses_auto_weight and reward.curious:
        root_mean_squares = np.sqrt(abs(squared_score_mean.add_steps(np.square(scores, dtype=float)))) + 1e-20
        return scores / root_mean_squares.astype(np.result_type(scores, 1.0))
    return scores
