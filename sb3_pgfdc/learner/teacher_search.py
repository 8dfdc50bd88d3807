"""Selection among teachers by Thompson sampling on their successes."""

import numpy as np

from sb3_pgfdc.learner.teacher_candidate import TeacherCandidate
from sb3_pgfdc.rewards.relations.elements import ElementStatistics
from sb3_pgfdc.rewards.relations.relation import Relation, RelationSet
from sb3_pgfdc.teachers.base import RolloutTeacher
from sb3_pgfdc.teachers.tracking.controller import TrackingGains
from sb3_pgfdc.teachers.tracking.dynamics import LocalDynamicsModel, Trajectory
from sb3_pgfdc.teachers.tracking.lqr import RegulatorCosts
from sb3_pgfdc.teachers.tracking.reference import Reference
from sb3_pgfdc.teachers.tracking.teacher import Gains, TrackingTeacher

REPLAY_GAINS = TrackingGains(horizon=1, feedback_gain=0.0)
# Each controller, with its prior weight for dynamics without lag and with lag.
CONTROLLER_PRIORS: list[tuple[Gains, float, float]] = [
    (TrackingGains(horizon=1, tolerance=1.0, is_direct=True), 2.0, 0.0),
    (TrackingGains(horizon=2, tolerance=1.0, is_direct=True), 0.0, 0.7),
    (TrackingGains(horizon=5, tolerance=3.0), 0.15, 1.0),
    (TrackingGains(horizon=6, relation_damping=0.1, feedback_gain=0.75, state_damping=1e4), 0.05, 1.0),
    (TrackingGains(horizon=6, feedback_gain=0.4, relation_damping=0.1), 0.05, 0.6),
    (RegulatorCosts(), 0.1, 1.2),
    (RegulatorCosts(action_cost=100, is_retargeted=True), 0.05, 1.2),
]
RELATION_SET_PRIORS = (1.0, 0.4, 0.2)
# The model is fitted to the first episodes only, which bounds the cost of a query.
MAX_MODEL_STEPS = 5000
# With these numbers of episodes the model is much better than before, so half of the earlier failures are forgotten.
RETRY_TRAJECTORY_COUNTS = (12, 24)
SPECIALIZED_PRIOR = 4.0
# Handicaps of the teachers whose action is no function of the observation. The actor can have a clock, but cannot observe
# the phase of a teacher that waits.
CLOCK_HANDICAP, SPECIALIZED_HANDICAP, WAITING_HANDICAP = 0.06, 0.08, 0.2
# The network learns from one teacher, which is replaced only by one whose preference is higher by this margin.
SWITCH_MARGIN = 0.05
SHARED_EVIDENCE = 0.5
# The dynamics have lag if the response to a constant action over LAG_HORIZON steps is this far from linear in time.
LAG_HORIZON, MAX_LINEAR_LOG_RATIO = 5, 0.15


class TeacherSearch:
    """
    Hold a tracking teacher for each combination of relations and gains, and any teacher that was built before.

    :param statistics: Properties of the elements
    :param demo: The reference demonstration
    :param action_bounds: Lower and upper bound of the action space
    :param element_names: Names of the elements, for descriptions
    :param specialized_teacher: A teacher from the registry or from a saved model, or ``None``
    :ivar best: The candidate for the network to learn from
    """

    def __init__(
        self,
        statistics: ElementStatistics,
        demo: Trajectory,
        action_bounds: np.ndarray,
        element_names: list[str],
        specialized_teacher: RolloutTeacher | None,
    ) -> None:
        self.statistics, self.action_bounds, self.element_names = statistics, action_bounds, element_names
        self.demo_actions, self.trajectories = demo.actions, [demo]
        self.replay = self._make_candidate(RelationSet([], len(element_names)), REPLAY_GAINS, prior_weight=0.5)
        self.candidates = [self.replay]
        self.specialized = None
        if specialized_teacher is not None:
            self.specialized = TeacherCandidate(specialized_teacher, SPECIALIZED_PRIOR, SPECIALIZED_HANDICAP)
            self.candidates.append(self.specialized)
        self.best = self.candidates[-1]

    def update_best(self) -> None:
        self.best = max(self.candidates, key=lambda other: other.preference + SWITCH_MARGIN * (other is self.best))

    @property
    def most_successful(self) -> TeacherCandidate:
        """The candidate that acts if the network does not."""
        return max(self.candidates, key=lambda candidate: (candidate.lower_success_rate, candidate is self.best))

    @property
    def has_challenger(self) -> bool:
        """Whether another candidate has done better than ``best``, in too few episodes to replace it."""
        best_rate = min(self.best.success_rate, self.best.rate_limit) * (1 - self.best.handicap)
        others = (other for other in self.candidates if other is not self.best and other.rate_limit == 1)
        return any(other.success_rate * (1 - other.handicap) > best_rate for other in others)

    @property
    def has_tracking_teachers(self) -> bool:
        return bool(self._get_tried_keys())

    def _get_tried_keys(self) -> set[frozenset[Relation]]:
        relation_sets = (candidate.relation_set for candidate in self.candidates if candidate is not self.replay)
        return {relation_set.key for relation_set in relation_sets if relation_set is not None}

    def _make_candidate(self, relation_set: RelationSet, gains: Gains, prior_weight: float) -> TeacherCandidate:
        is_regulator = isinstance(gains, RegulatorCosts)
        is_direct = isinstance(gains, TrackingGains) and gains.is_direct
        reference = Reference.from_relations(relation_set, self.statistics, self.demo_actions, not (is_regulator or is_direct))
        if isinstance(gains, RegulatorCosts) and gains.is_retargeted:
            reference = reference.retarget_path(relation_set, self.statistics.demo_obs)
        text = relation_set.format_relations(self.element_names)
        teacher = TrackingTeacher(reference, gains, self.trajectories, self.action_bounds, text)
        handicap = CLOCK_HANDICAP if teacher.uses_clock else 0.0 if is_direct else WAITING_HANDICAP
        return TeacherCandidate(teacher, prior_weight, handicap, relation_set, gains)

    def has_tried(self, relation_set: RelationSet) -> bool:
        return relation_set.key in self._get_tried_keys()

    def add_relation_sets(self, ranked_sets: list[RelationSet]) -> None:
        """Add tracking teachers for those of the best sets that are new."""
        if not (~self.statistics.is_passive & self.statistics.is_distinct).any():
            return
        has_lag = self._detect_lag()
        if self.specialized is not None and not has_lag:
            # A direct teacher is likely to succeed too, and unlike this one it can label the network's states.
            self.specialized.handicap = WAITING_HANDICAP
        for relation_set, set_weight in zip(ranked_sets, RELATION_SET_PRIORS, strict=False):
            if not self.has_tried(relation_set):
                for gains, *weights in CONTROLLER_PRIORS:
                    if weights[has_lag]:
                        self.candidates.append(self._make_candidate(relation_set, gains, set_weight * weights[has_lag]))

    def _detect_lag(self) -> bool:
        assert isinstance(self.replay.teacher, TrackingTeacher)
        first, later = (
            np.linalg.norm(
                LocalDynamicsModel(self.replay.teacher.reference, self.trajectories, horizon, False).global_control_matrix
            )
            for horizon in (1, LAG_HORIZON)
        )
        return bool(abs(np.log((later + 1e-9) / (LAG_HORIZON * first + 1e-9))) > MAX_LINEAR_LOG_RATIO)

    def add_trajectory(self, trajectory: Trajectory) -> None:
        if sum(len(actions) for _, actions in self.trajectories) < MAX_MODEL_STEPS:
            self.trajectories.append(trajectory)
            if len(self.trajectories) in RETRY_TRAJECTORY_COUNTS:
                for candidate in self.candidates:
                    if candidate.gains not in (None, REPLAY_GAINS) and candidate.success_rate < 0.5:
                        candidate.decay_failures(0.5)

    def sample_candidate(self, rng: np.random.Generator) -> TeacherCandidate:
        """Candidates with the same gains share evidence, so that unsuitable gains are not tried with each set."""

        def sample_value(candidate: TeacherCandidate) -> float:
            others = [other for other in self.candidates if other is not candidate and other.gains == candidate.gains]
            shared_successes = min(sum(other.success_count for other in others), 4)
            shared_failures = min(sum(other.failure_count for other in others), 8)
            # A candidate that has failed often has had the trial that its prior stands for.
            prior_weight = candidate.prior_weight / (1 + candidate.failure_count / 4)
            success_count = prior_weight + candidate.success_count + SHARED_EVIDENCE * shared_successes / 4
            failure_count = 1 + candidate.failure_count + SHARED_EVIDENCE * shared_failures
            rate = rng.beta(success_count + candidate.partial_credit, failure_count - candidate.partial_credit)
            return min(rate, candidate.rate_limit) * (1 - candidate.handicap)

        return max(self.candidates, key=sample_value)
