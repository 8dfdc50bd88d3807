"""A teacher under trial, with its record."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from sb3_pgfdc.rewards.relations.elements import ElementStatistics
from sb3_pgfdc.rewards.relations.relation import RelationSet
from sb3_pgfdc.teachers.base import RolloutTeacher
from sb3_pgfdc.teachers.tracking.teacher import Gains, TrackingTeacher
from sb3_pgfdc.teachers.tracking.tuning import OffsetTuner

# Counts decay with each episode of their teacher, because its model and its offsets improve.
COUNT_DECAY, TUNING_DECAY = 0.98, 0.97
# Of two teachers that succeed equally rarely, the one whose failures get farther is preferred.
PROGRESS_WEIGHT = 0.25
MAX_STORED_EPISODES = 100


@dataclass(eq=False)
class TeacherCandidate:
    """
    A teacher, and the parameters of the Beta distribution of its success rate.

    :param prior_weight: Number of successes with which its sampling starts
    :param handicap: Fraction by which its success rate is discounted, since a teacher with a hidden state is harder to clone
    :param relation_set: The relations that it tracks, if it is a tracking teacher
    :param gains: Its parameters, if it is a tracking teacher
    :ivar progress_sum: Sum of the squared progress of the failures, weighted like ``failure_count``
    :ivar rate_limit: The success rate that it counts for at most, once the network has failed to clone it
    :ivar labeled_episodes: Observations and labels of its latest successes
    """

    teacher: RolloutTeacher
    prior_weight: float
    handicap: float
    relation_set: RelationSet | None = None
    gains: Gains | None = None
    success_count: float = 0.0
    failure_count: float = 0.0
    progress_sum: float = 0.0
    rate_limit: float = 1.0
    tuner: OffsetTuner | None = None
    labeled_episodes: deque[tuple[np.ndarray, np.ndarray]] = field(default_factory=lambda: deque(maxlen=MAX_STORED_EPISODES))

    @property
    def uses_clock(self) -> bool:
        return isinstance(self.teacher, TrackingTeacher) and self.teacher.uses_clock

    @property
    def success_rate(self) -> float:
        """A cautious estimate, which is 0 without successes."""
        return self.success_count / (self.success_count + self.failure_count + 0.5)

    @property
    def lower_success_rate(self) -> float:
        """An estimate that a few chance successes cannot raise."""
        return self.success_count / (self.success_count + self.failure_count + 1.5)

    @property
    def mean_progress(self) -> float:
        """Root mean square of the progress, with 1 for a success."""
        return ((self.success_count + self.progress_sum) / (self.success_count + self.failure_count + 0.5)) ** 0.5

    @property
    def partial_credit(self) -> float:
        """The failures' worth in successes."""
        return PROGRESS_WEIGHT * self.progress_sum

    @property
    def preference(self) -> float:
        lower_rate = (self.success_count + self.partial_credit) / (self.success_count + self.failure_count + 2)
        return min(lower_rate, self.rate_limit) * (1 - self.handicap)

    def add_outcome(self, is_success: bool, progress: float = 0.0, failure_weight: float = 1.0) -> None:
        self.decay_counts(COUNT_DECAY)
        if is_success:
            self.success_count += 1
        else:
            self.failure_count += failure_weight
            self.progress_sum += failure_weight * progress**2

    def sample_perturbation(self, statistics: ElementStatistics, rng: np.random.Generator) -> np.ndarray:
        """Return the action offsets of an episode that serves the tuning, which begins with the first call."""
        assert isinstance(self.teacher, TrackingTeacher)
        self.tuner = self.tuner or OffsetTuner(self.teacher, statistics)
        return self.tuner.sample_perturbation(rng)

    def add_perturbed_outcome(
        self, perturbation: np.ndarray, initial_obs: np.ndarray, is_success: bool, progress: float
    ) -> None:
        assert self.tuner is not None
        self.tuner.report_outcome(perturbation, initial_obs, is_success, progress, self.success_rate)
        self.decay_counts(TUNING_DECAY)
        # The better the teacher, the more of these failures are due to the perturbation.
        self.add_outcome(is_success, progress, 0.6 - 0.4 * self.success_rate)

    def decay_counts(self, factor: float) -> None:
        self.success_count *= factor
        self.decay_failures(factor)

    def decay_failures(self, factor: float) -> None:
        self.failure_count *= factor
        self.progress_sum *= factor
