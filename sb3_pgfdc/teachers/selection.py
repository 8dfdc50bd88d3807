"""Policy selection between a teacher and the network, by their success rates in training episodes."""

from collections import deque
from statistics import fmean
from typing import Any, Self

# The network is selected once its success rate over a full window is within this margin of the teacher's.
SUCCESS_RATE_MARGIN = 0.03
WINDOW_SIZE = 34
# The teacher is selected again only beyond this margin, so that the sampling error of a window does not undo the choice.
RELAPSE_MARGIN = 0.1
# Probability that the network controls a training episode: the range before it is selected, and the value afterward.
MIN_NETWORK_PROBABILITY = 0.03
MAX_NETWORK_PROBABILITY = 0.6
SELECTED_NETWORK_PROBABILITY = 0.9
# The probability follows shorter windows than the selection, to react sooner.
RECENT_TEACHER_EPISODES = 25
RECENT_NETWORK_EPISODES = 10
# Episodes over which a failing teacher cedes its episodes to the network.
RAMP_EPISODES = 100
# A teacher is dropped if this many episodes, in total and per environment, all fail. Parallel episodes start before any
# outcome is known, so the total alone would leave a teacher no chance to adapt when there are many environments.
TRIAL_EPISODES = 32
TRIAL_EPISODES_PER_ENV = 4


class PolicySelector:
    """
    Decide whether the teacher or the network controls each training episode, and which of them acts in the agent.

    :ivar teacher_successes: Outcomes of the teacher's latest episodes, excluding exploratory ones
    :ivar network_successes: Outcomes of the network's latest episodes
    :ivar episode_count: Completed training episodes of both
    :ivar initial_failure_count: Episodes that the teacher failed before its first success, including exploratory ones
    :ivar is_network_selected: Whether the network acts in the agent
    :ivar is_teacher_dropped: Whether the teacher gets no more episodes
    """

    def __init__(self) -> None:
        self.teacher_successes: deque[bool] = deque(maxlen=WINDOW_SIZE)
        self.network_successes: deque[bool] = deque(maxlen=WINDOW_SIZE)
        self.episode_count = self.initial_failure_count = 0
        self.has_teacher_succeeded = self.is_teacher_dropped = self.is_network_selected = False

    @property
    def teacher_success_rate(self) -> float | None:
        """Success rate over the latest ``teacher_episode_count`` episodes, or ``None`` if there are none."""
        return fmean(self.teacher_successes) if self.teacher_successes else None

    @property
    def network_success_rate(self) -> float | None:
        """Success rate, with exploration noise, over the latest ``network_episode_count`` episodes, or ``None``."""
        return fmean(self.network_successes) if self.network_successes else None

    @property
    def teacher_episode_count(self) -> int:
        return len(self.teacher_successes)

    @property
    def network_episode_count(self) -> int:
        return len(self.network_successes)

    @property
    def network_episode_probability(self) -> float:
        """Probability that the network controls the next training episode. It rises with its successes, to measure them."""
        if self.is_network_selected:
            return 1.0 if self.is_teacher_dropped else SELECTED_NETWORK_PROBABILITY
        teacher_failure_rate = 1 - fmean(list(self.teacher_successes)[-RECENT_TEACHER_EPISODES:] or [True])
        network_success_rate = sum(list(self.network_successes)[-RECENT_NETWORK_EPISODES:]) / RECENT_NETWORK_EPISODES
        probability = max(teacher_failure_rate**2 * self.episode_count / RAMP_EPISODES, network_success_rate**2)
        return min(max(probability, MIN_NETWORK_PROBABILITY), MAX_NETWORK_PROBABILITY)

    def add_network_episode(self, is_success: bool) -> None:
        self.episode_count += 1
        self.network_successes.append(is_success)
        self._update_selection()

    def add_teacher_episode(self, is_success: bool, is_exploratory: bool = False, n_envs: int = 1) -> None:
        self.episode_count += 1
        if not is_exploratory:
            self.teacher_successes.append(is_success)
        self.has_teacher_succeeded |= is_success
        self.initial_failure_count += not self.has_teacher_succeeded
        trial_episodes = max(TRIAL_EPISODES, TRIAL_EPISODES_PER_ENV * n_envs)
        self.is_teacher_dropped = not self.has_teacher_succeeded and self.initial_failure_count >= trial_episodes
        self._update_selection()

    def _update_selection(self) -> None:
        has_enough_episodes = self.network_episode_count == WINDOW_SIZE and self.teacher_episode_count > 0
        margin = RELAPSE_MARGIN if self.is_network_selected else SUCCESS_RATE_MARGIN
        self.is_network_selected = self.is_teacher_dropped or (
            has_enough_episodes and fmean(self.network_successes) >= fmean(self.teacher_successes) - margin
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "teacher_successes": list(self.teacher_successes),
            "network_successes": list(self.network_successes),
            "episode_count": self.episode_count,
            "initial_failure_count": self.initial_failure_count,
            "has_teacher_succeeded": self.has_teacher_succeeded,
            "is_teacher_dropped": self.is_teacher_dropped,
            "is_network_selected": self.is_network_selected,
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        selector = cls()
        selector.teacher_successes.extend(state["teacher_successes"])
        selector.network_successes.extend(state["network_successes"])
        selector.episode_count = state["episode_count"]
        selector.initial_failure_count = state["initial_failure_count"]
        selector.has_teacher_succeeded = state["has_teacher_succeeded"]
        selector.is_teacher_dropped = state["is_teacher_dropped"]
        selector.is_network_selected = state["is_network_selected"]
        return selector
