"""The success rates of the teachers and the network, and what follows from them for the next episode."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from sb3_pgfdc.learner.teacher_candidate import TeacherCandidate
from sb3_pgfdc.learner.teacher_search import TeacherSearch

# Counts of teacher episodes: the noisy replays that give the model its first data, those during which the network gets no
# episode, those after which any leading teacher gets most of them, and the trial period.
REPLAY_EPISODES, EXCLUSIVE_EPISODES, SETTLING_EPISODES, TRIAL_EPISODES = 2, 16, 28, 40
# New relations extend the trial period to this many more teacher episodes.
TRIAL_EXTENSION = 8
MIN_TEACHER_PROBABILITY = 0.03
# A reliable teacher decides the relations, and is the only one that is cloned. A sufficient one needs no improvement, by
# the critic or by cloning the network's own successes.
RELIABLE_RATE, SUFFICIENT_RATE = 0.6, 0.85
# The labels of a less successful teacher would oppose the critic.
MIN_DAGGER_RATE = 0.8
# Cloning has stalled if, after this many episodes without noise, the later half has this fraction of the teacher's rate.
STALL_EPISODES, STALLED_RATE = 24, 0.7
# The critic improves the network faster than tuning improves a teacher, unless an object first moves after this many steps.
CRITIC_REACH_STEPS = 100
# A teacher with a clock is tuned if its mean progress and its success rate are within these limits.
MIN_TUNING_PROGRESS, MAX_TUNING_RATE = 0.4, 0.96
# Perturbed episodes for which tuning has priority over the network's episodes and the critic: without successes, and with.
TUNING_TRIAL_EPISODES, TUNING_EPISODES = 70, 250


class EpisodeSchedule:
    """
    Decide whether a teacher or the network acts in an episode, and how the network learns from it.

    :param network_successes: Outcomes of the network's latest episodes without noise
    :ivar search: The teachers. ``None`` until the probes are complete, and with ``teacher="none"``.
    :ivar measurement_count: The network's episodes without noise since its teacher or its features changed
    """

    def __init__(self, network_successes: Iterable[bool]) -> None:
        self.search: TeacherSearch | None = None
        self.network_successes = deque(network_successes, maxlen=30)
        self.teacher_episode_count, self.trial_end = 0, TRIAL_EPISODES
        self.measurement_count, self.is_tuning_enabled = 0, False

    def start_search(self, search: TeacherSearch, use_tuning: bool) -> None:
        last_onset = search.statistics.onsets[search.statistics.is_manipulated].max(initial=0)
        self.search, self.is_tuning_enabled = search, use_tuning and last_onset > CRITIC_REACH_STEPS

    def extend_trial(self) -> None:
        self.trial_end = max(self.trial_end, self.teacher_episode_count + TRIAL_EXTENSION)

    @property
    def teacher_rate(self) -> float:
        """Success rate that the teacher to learn from counts for."""
        return min(self.search.best.lower_success_rate, self.search.best.rate_limit) if self.search else 0.0

    @property
    def network_rate(self) -> float:
        return sum(self.network_successes) / max(len(self.network_successes), 5)

    @property
    def is_teacher_ahead(self) -> bool:
        return self.network_rate < self.teacher_rate - 0.15

    @property
    def needs_dagger(self) -> bool:
        """Whether the teacher is good enough, and far enough ahead, to label the states of the network's episodes."""
        min_rate = RELIABLE_RATE if self.is_tuning else MIN_DAGGER_RATE
        return self.teacher_rate > max(min_rate, min(self.network_rate + 0.3, SUFFICIENT_RATE))

    @property
    def needs_self_imitation(self) -> bool:
        return self.teacher_rate < SUFFICIENT_RATE and not (self.is_tuning and self.is_teacher_ahead)

    @property
    def is_tuning(self) -> bool:
        """Whether tuning the teacher has priority over the network's episodes and the critic."""
        if self.search is None or not self.can_tune(best := self.search.best):
            return False
        episode_limit = TUNING_EPISODES if best.success_rate > 0.1 else TUNING_TRIAL_EPISODES
        return self.network_rate < self.teacher_rate + 0.2 and (not best.tuner or best.tuner.episode_count < episode_limit)

    def can_tune(self, candidate: TeacherCandidate) -> bool:
        has_model = self.teacher_episode_count >= EXCLUSIVE_EPISODES
        is_improvable = candidate.mean_progress > MIN_TUNING_PROGRESS and candidate.success_rate < MAX_TUNING_RATE
        return self.is_tuning_enabled and has_model and candidate.uses_clock and is_improvable

    def sample_candidate(self, rng: np.random.Generator) -> TeacherCandidate | None:
        """Return the teacher of the next episode, or ``None`` for the network."""
        search = self.search
        if search is None or rng.random() >= self._compute_teacher_probability():
            return None
        if self.teacher_episode_count < REPLAY_EPISODES:
            return search.specialized or search.replay
        best, probability = search.best, 0.0
        is_proven = best.preference > RELIABLE_RATE and (not best.handicap or self.teacher_episode_count > SETTLING_EPISODES)
        if is_proven or (self.is_tuning and self.teacher_episode_count > SETTLING_EPISODES):
            probability = 0.5 if best.preference < SUFFICIENT_RATE and search.has_challenger else 0.85
        return best if rng.random() < probability else search.sample_candidate(rng)

    def _compute_teacher_probability(self) -> float:
        if self.teacher_episode_count < EXCLUSIVE_EPISODES:
            return 1.0
        if self.is_tuning:
            return 0.95 - 0.35 * self.teacher_rate
        if self.network_rate > self.teacher_rate:
            return max(0.15 * self.teacher_rate, MIN_TEACHER_PROBABILITY)
        if self.teacher_episode_count < self.trial_end:
            return 0.7
        return max(0.45 * min(self.teacher_rate / SUFFICIENT_RATE, 1) ** 2, MIN_TEACHER_PROBABILITY)

    def add_measurement(self, is_success: bool) -> None:
        """Record an episode of the network without noise. If cloning stalls, another teacher or the critic takes over."""
        self.measurement_count += 1
        self.network_successes.append(is_success)
        if self.search is None:
            return
        best, recent_rate = self.search.best, np.mean(list(self.network_successes)[-STALL_EPISODES // 2 :])
        # Without DAgger, more episodes of a teacher that is hard to clone rarely close even a small gap.
        is_hard_to_clone = best is self.search.specialized
        is_far_behind = is_hard_to_clone or recent_rate < STALLED_RATE * best.success_rate
        if self.network_rate >= SUFFICIENT_RATE:
            best.rate_limit = 1.0
        elif self.measurement_count >= STALL_EPISODES and is_far_behind:
            best.rate_limit = STALLED_RATE
