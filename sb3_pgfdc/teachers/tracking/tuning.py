"""Tuning of a teacher's feedforward actions by a contextual evolution strategy."""

from collections import deque

import numpy as np

from sb3_pgfdc.rewards.relations.elements import ElementStatistics
from sb3_pgfdc.teachers.tracking.dynamics import LocalDynamicsModel
from sb3_pgfdc.teachers.tracking.teacher import TrackingTeacher

KNOT_COUNT, DIRECTION_COUNT, MAX_CONTEXT_SIZE = 8, 4, 3
CONTEXT_VARIANCE = 0.6
RESPONSE_HORIZON = 5
# Initial standard deviation of a perturbation, relative to that of the demonstrated actions along the directions.
INITIAL_SCALE = 0.3
# Perturbations are scaled to keep this fraction of the teacher's success rate.
TARGET_SUCCESS_RATIO = 0.55
# Learning rates at a success rate of 0 and 1. The decay limits the random walk of the offsets that have no effect.
LEARNING_RATES, OFFSET_DECAY = (0.16, 0.03), 0.997
# Small differences between scores give small updates, so that the offsets settle once every episode succeeds.
MIN_SCORE_STD = 0.1
BASELINE_WINDOW, MIN_BASELINE_EPISODES = 30, 3


class OffsetTuner:
    """
    Improve a teacher's action offsets by the scores of episodes with smooth random perturbations.

    The offsets are piecewise linear in time, and affine in the context: the principal components of the anchors' initial
    values. They span the directions of the action that move the relations most, and then the principal components of the
    demonstrated actions, so the number of parameters does not grow with the size of the action.

    :param teacher: A teacher that follows the demonstration's timing
    :param statistics: Properties of the elements
    :ivar episode_count: Number of perturbed episodes so far
    """

    def __init__(self, teacher: TrackingTeacher, statistics: ElementStatistics) -> None:
        self.teacher, actions = teacher, teacher.reference.actions
        if not teacher.action_offsets.size:
            teacher.context_weights = _fit_context_weights(statistics)
            teacher.action_offsets = np.zeros((*actions.shape, teacher.context_weights.shape[1]))
        self.directions = _select_directions(teacher)
        knot_distances = np.abs(np.linspace(0, KNOT_COUNT - 1, len(actions))[:, None] - np.arange(KNOT_COUNT))
        self.interpolation = np.maximum(1 - knot_distances, 0)
        self.max_scale = INITIAL_SCALE * max(float(np.median((actions @ self.directions.T).std(0))), 0.1)
        self.scale, self.episode_count = self.max_scale, 0
        self.history: deque[tuple[np.ndarray, float]] = deque(maxlen=BASELINE_WINDOW)

    def sample_perturbation(self, rng: np.random.Generator) -> np.ndarray:
        """Return an offset of the action for each step of the demonstration."""
        return self.scale * self.interpolation @ rng.standard_normal((KNOT_COUNT, len(self.directions))) @ self.directions

    def report_outcome(
        self, perturbation: np.ndarray, initial_obs: np.ndarray, is_success: bool, progress: float, success_rate: float
    ) -> None:
        """
        Move the offsets towards a perturbation that scored above recent ones in similar contexts, and away from any other.

        :param perturbation: Result of ``sample_perturbation``
        :param initial_obs: First flat observation of its episode
        :param is_success: Whether the episode succeeded
        :param progress: Score in [0, 1] that is added to ``is_success``
        :param success_rate: Estimated success rate of the teacher
        """
        context, score = self.teacher.compute_context(initial_obs), is_success + progress
        if len(self.history) >= MIN_BASELINE_EPISODES:
            contexts, scores = map(np.array, zip(*self.history, strict=True))
            weights = np.exp(-np.square(contexts - context).sum(1) * 3 / CONTEXT_VARIANCE) + 0.02
            advantage = np.clip((score - np.average(scores, weights=weights)) / (scores.std() + MIN_SCORE_STD), -1.5, 1.5)
            step = np.interp(success_rate, [0, 1], LEARNING_RATES) * advantage * perturbation[:, :, None] * context
            self.teacher.action_offsets = OFFSET_DECAY * self.teacher.action_offsets + step
        self.history.append((context, score))
        self.episode_count += 1
        scale = self.scale * np.exp(0.15 * (is_success - TARGET_SUCCESS_RATIO * success_rate))
        self.scale = float(np.clip(scale, 0.2 * self.max_scale, self.max_scale))


def _fit_context_weights(statistics: ElementStatistics) -> np.ndarray:
    """Return the matrix that maps 1 and an observation to 1 and components whose variances sum to ``CONTEXT_VARIANCE``."""
    mean, scale = statistics.initial_obs.mean(0), statistics.is_anchor / (statistics.initial_std + 1e-12)
    _, spreads, components = np.linalg.svd((statistics.initial_obs - mean) * scale, full_matrices=False)
    size = min(int((spreads > 0.1 * spreads[0] + 1e-9).sum()), MAX_CONTEXT_SIZE)
    gains = np.sqrt(CONTEXT_VARIANCE * len(statistics.initial_obs) / max(size, 1)) / spreads[:size]
    projection = scale[:, None] * components[:size].T * gains
    return np.block([[np.ones((1, 1)), -mean @ projection], [np.zeros((len(mean), 1)), projection]])


def _select_directions(teacher: TrackingTeacher) -> np.ndarray:
    """Return orthonormal rows."""
    reference = teacher.reference
    model = LocalDynamicsModel(reference, teacher.trajectories, RESPONSE_HORIZON, uses_velocity=False)
    _, gains, directions = np.linalg.svd(reference.response_weights @ model.global_control_matrix, full_matrices=False)
    components = np.linalg.svd(reference.actions - reference.actions.mean(0), full_matrices=False)[2]
    rows = np.vstack([directions[gains > 0.1 * gains.max(initial=0)], components])[:DIRECTION_COUNT]
    return np.linalg.qr(rows.T)[0].T
