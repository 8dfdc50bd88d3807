"""
The estimate of success that training uses to scale and anneal bonuses and to select episodes for self-imitation.

Without a success flag it guesses from the shape of the rewards, and can be wrong. Reports use ``success_evidence``.
"""

from collections.abc import Iterable
from enum import Enum, auto

import numpy as np

from sb3_pgfdc.common.success import EpisodeOutcome

# Smallest terminal reward that counts, relative to the largest. MiniGrid's decays to 0.1 at the time limit.
MIN_TERMINAL_REWARD_RATIO = 0.05
# A return matches that of a demonstration if it is lower by at most this fraction.
RETURN_TOLERANCE = 0.1


class _Objective(Enum):
    """The quantity that is compared with a threshold from the demonstrations."""

    FINAL_REWARD = auto()
    TERMINATION = auto()
    RETURN = auto()


def _has_dense_rewards(outcome: EpisodeOutcome) -> bool:
    return outcome.reward_change_count > max(outcome.length / 2, 5)


def _has_terminal_reward(outcome: EpisodeOutcome) -> bool:
    """Check whether the final reward is an outlier among dense rewards, or the maximum of sparse rewards."""
    if _has_dense_rewards(outcome):
        return outcome.final_reward > max(2 * outcome.max_reward - outcome.min_reward, 0)
    return outcome.final_reward >= max(outcome.max_reward, 0) and outcome.final_reward > outcome.min_reward


def _ends_step_cost(outcome: EpisodeOutcome) -> bool:
    """Check whether every step had a cost and the episode terminated without an additional penalty."""
    step_reward = outcome.min_reward if _has_dense_rewards(outcome) else outcome.max_reward
    return outcome.terminated and outcome.max_reward < 0 and outcome.final_reward >= step_reward


def _get_reward_scale(outcome: EpisodeOutcome) -> float:
    return abs(outcome.final_reward) or max(abs(outcome.min_reward), abs(outcome.max_reward))


def _get_return_threshold(demo: EpisodeOutcome) -> float:
    return demo.episode_return - RETURN_TOLERANCE * abs(demo.episode_return)


def _infer_objective(demo: EpisodeOutcome) -> tuple[_Objective, float] | None:
    """Return the objective of a demonstration and the threshold that matches it, or ``None`` if it appears to fail."""
    if demo.success_flag is False:
        return None
    if _has_terminal_reward(demo):
        baseline = demo.max_reward if demo.max_reward < demo.final_reward else demo.min_reward
        if demo.final_reward > 0:
            baseline = max(baseline, 0)
        return _Objective.FINAL_REWARD, baseline + MIN_TERMINAL_REWARD_RATIO * (demo.final_reward - baseline)
    if _ends_step_cost(demo):
        return _Objective.TERMINATION, demo.min_reward if _has_dense_rewards(demo) else demo.final_reward
    accumulates_reward = demo.max_reward > max(demo.min_reward, 0) or demo.min_reward > 0 or _has_dense_rewards(demo)
    ends_with_penalty = demo.terminated and demo.final_reward < min(demo.min_reward, 0) and demo.episode_return <= 0
    return (_Objective.RETURN, _get_return_threshold(demo)) if accumulates_reward and not ends_with_penalty else None


def looks_like_failure(demo: EpisodeOutcome) -> bool:
    """
    Estimate whether a demonstration failed, by its flag or else by the shape of its rewards.

    :param demo: Outcome of the demonstration
    """
    return not demo.success_flag and _infer_objective(demo) is None


class SuccessHeuristic:
    """
    Estimates success from the environment's flag, else from the demonstrations' rewards, else from the episode's rewards.

    :param demo_outcomes: Outcomes of the demonstrations that have rewards. Failed demonstrations are ignored.
    :ivar reward_scale: Magnitude of the reward for a success; 0 until a success has been demonstrated or observed
    :ivar has_seen_flag: Whether any episode had a success flag. From then on, an episode without one is a failure.
    """

    def __init__(self, demo_outcomes: Iterable[EpisodeOutcome] = ()) -> None:
        self.reward_scale = 0.0
        self.has_seen_flag = False
        self._thresholds: dict[_Objective, float] = {}
        for demo in demo_outcomes:
            if (inferred := _infer_objective(demo)) is None:
                continue
            objective, threshold = inferred
            self._lower_threshold(objective, threshold)
            self.reward_scale = max(self.reward_scale, _get_reward_scale(demo))
            # If the recording was stopped at a reward while the episode continued, an equal score also counts.
            if (
                objective is _Objective.FINAL_REWARD
                and not demo.terminated
                and min(demo.final_reward, demo.episode_return) > 0
            ):
                self._lower_threshold(_Objective.RETURN, _get_return_threshold(demo))

    def _lower_threshold(self, objective: _Objective, threshold: float) -> None:
        self._thresholds[objective] = min(threshold, self._thresholds.get(objective, np.inf))

    def estimate_success(self, outcome: EpisodeOutcome) -> bool | None:
        """
        Estimate whether an episode succeeded, and update ``reward_scale`` if it did.

        :param outcome: Outcome of a training episode
        :return: ``None`` for dense rewards without a flag or a demonstration
        """
        self.has_seen_flag |= outcome.success_flag is not None
        is_success: bool | None
        if self.has_seen_flag:
            is_success = bool(outcome.success_flag)
        elif self._thresholds:
            is_success = self._matches_demonstrations(outcome)
        else:
            is_success = self._estimate_from_rewards(outcome)
        if is_success:
            self.reward_scale = max(self.reward_scale, _get_reward_scale(outcome))
        return is_success

    def _matches_demonstrations(self, outcome: EpisodeOutcome) -> bool:
        values = {
            _Objective.FINAL_REWARD: outcome.final_reward,
            _Objective.TERMINATION: outcome.final_reward if outcome.terminated else -np.inf,
            _Objective.RETURN: outcome.episode_return,
        }
        return any(values[objective] >= threshold for objective, threshold in self._thresholds.items())

    def _estimate_from_rewards(self, outcome: EpisodeOutcome) -> bool | None:
        if _has_terminal_reward(outcome) and outcome.final_reward > 0:
            return outcome.final_reward >= MIN_TERMINAL_REWARD_RATIO * self.reward_scale
        if _has_dense_rewards(outcome) and not _ends_step_cost(outcome):
            return None
        survived = outcome.min_reward > 0 and not outcome.terminated
        # Once a terminal reward well above the step cost is known, a termination without it is a failure.
        expects_terminal_reward = self.reward_scale > 2 * abs(outcome.min_reward)
        stopped_cost = _has_terminal_reward(outcome) or _ends_step_cost(outcome)
        return survived or (stopped_cost and not expects_terminal_reward)
