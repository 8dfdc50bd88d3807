"""System identification of the point that the actions control: an arm's end effector or a mobile robot's base."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from numpy.linalg import norm

from sb3_pgfdc.teachers.waypoints.spec import ObservationSpec

# Concordance that an unrelated axis can reach by chance. A perfectly predicted axis scores 1 - CHANCE_CONCORDANCE.
CHANCE_CONCORDANCE = 0.2
MIN_CONTROL_SCORE = 1.3
# Action size, by spatial dimension, that covers translation, rotation and a gripper. Larger actions are in joint space.
MAX_ACTION_SIZES = {3: 7, 2: 4}
# Steps of open-loop prediction in the model fit. Several steps average out the unmodeled fast dynamics.
PREDICTION_HORIZON = 4


class FlatTrajectory(NamedTuple):
    """An episode as T + 1 flattened observations and T actions scaled to [-1, 1]."""

    obs: np.ndarray
    actions: np.ndarray


@dataclass(frozen=True)
class EndEffectorModel:
    """
    First-order dynamics model: ``displacement[t] = gain * action[t] + momentum * displacement[t - 1]``.

    :param position_slice: Elements of the observation that hold the position
    :param action_slice: Elements of the action that translate it. The others are treated as gripper actions.
    :param gain: Displacement in the first step of a unit action
    :param momentum: Fraction of the displacement that carries over to the next step
    """

    position_slice: slice
    action_slice: slice
    gain: float
    momentum: float

    @property
    def n_dims(self) -> int:
        return self.position_slice.stop - self.position_slice.start

    @property
    def is_acceleration_controlled(self) -> bool:
        return self.momentum > 0.95

    @property
    def displacement_per_action(self) -> float:
        """Total displacement caused by one unit action."""
        return self.gain / (1 - self.momentum)

    @property
    def lag_steps(self) -> float:
        """Stopping distance, as a multiple of the latest displacement."""
        return self.momentum / (1 - self.momentum)

    @property
    def saturation_distance(self) -> float:
        """Position error at which proportional feedback gives a unit action: the inverse of the feedback gain."""
        return self.displacement_per_action * (1.2 + self.lag_steps / 2)

    def predict_rest_position(self, position: np.ndarray, previous_position: np.ndarray) -> np.ndarray:
        """Predict where the end effector stops if all further actions are zero."""
        return position + self.lag_steps * (position - previous_position)


def find_end_effectors(demos: Sequence[FlatTrajectory], spec: ObservationSpec) -> list[EndEffectorModel]:
    """Fit a model to each of the few 2-D or 3-D slices of the observation that the actions predict well, best first."""
    is_delayed, action_size = find_delayed_elements(demos[0]), len(spec.action_low)
    slice_pairs = [
        (position_slice, slice(start, start + n_dims))
        for n_dims, max_action_size in MAX_ACTION_SIZES.items()
        for position_slice in spec.list_slices(n_dims)
        for start in range(action_size - n_dims + 1)
        if action_size <= max_action_size and not is_delayed[position_slice].any()
    ]
    scores = np.array([_compute_control_score(demos, *pair) for pair in slice_pairs])
    min_score = max(MIN_CONTROL_SCORE, 0.85 * scores.max(initial=0))
    best_pairs = [slice_pairs[index] for index in np.argsort(-scores, kind="stable")[:4] if scores[index] > min_score]
    return [
        fit_end_effector(demos, position_slice, action_slice)
        for position_slice, action_slice in best_pairs
        if not any(is_velocity_of(demos[0], position_slice, other_slice) for other_slice, _ in best_pairs)
    ]


def fit_end_effector(trajectories: Sequence[FlatTrajectory], position_slice: slice, action_slice: slice) -> EndEffectorModel:
    """Fit gain and momentum by least squares on the multi-step prediction error, with a loss that is robust to contacts."""
    horizon = min(PREDICTION_HORIZON, *(len(trajectory.actions) for trajectory in trajectories))
    displacements = _stack_windows([_get_displacements(episode, position_slice, 1) for episode in trajectories], horizon + 1)
    actions = _stack_windows([episode.actions[:, action_slice] for episode in trajectories], horizon)
    scale = np.abs(displacements).mean()

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        gain, momentum = parameters
        predictions = [displacements[..., 0] / scale]
        for step in range(horizon):
            predictions.append(gain * actions[..., step] + momentum * predictions[-1])
        return np.ravel(np.stack(predictions[1:], -1) - displacements[..., 1:] / scale)

    gain, momentum = scipy.optimize.least_squares(
        compute_residuals, [1.0, 0.5], bounds=([0, 0], [np.inf, 1]), loss="cauchy", f_scale=0.2
    ).x
    return EndEffectorModel(position_slice, action_slice, float(gain * scale), float(momentum))


def find_delayed_elements(demo: FlatTrajectory) -> np.ndarray:
    """Return a mask of the observation elements that repeat another element one step later, as stacked frames do."""
    later, earlier = demo.obs[1:].T, demo.obs[:-1].T
    return (scipy.spatial.distance.cdist(later, earlier, "chebyshev") < 1e-4 * np.ptp(later, axis=1, keepdims=True)).any(1)


def is_velocity_of(demo: FlatTrajectory, candidate_slice: slice, position_slice: slice) -> bool:
    """Return whether ``candidate_slice`` is proportional to the time derivative of ``position_slice``."""
    values, displacements = demo.obs[1:, candidate_slice], _get_displacements(demo, position_slice)
    if candidate_slice == position_slice or values.shape != displacements.shape:
        return False
    return bool(np.sum(values * displacements) > 0.95 * norm(values) * norm(displacements))


def _get_displacements(trajectory: FlatTrajectory, position_slice: slice, padding: int = 0) -> np.ndarray:
    """Return the displacement of each step, after ``padding`` rows of zeros: an episode starts at rest."""
    return np.pad(np.diff(trajectory.obs[:, position_slice], axis=0), ((padding, 0), (0, 0)))


def _stack_windows(arrays: list[np.ndarray], length: int) -> np.ndarray:
    return np.concatenate([np.lib.stride_tricks.sliding_window_view(array, length, axis=0) for array in arrays])


def _compute_control_score(demos: Sequence[FlatTrajectory], position_slice: slice, action_slice: slice) -> float:
    """Score how well the actions predict the velocity (directly or through a low-pass filter) or the acceleration."""
    velocities = [_get_displacements(demo, position_slice) for demo in demos]
    accelerations = [np.diff(velocity, axis=0, prepend=0) for velocity in velocities]
    demo_actions = [demo.actions[:, action_slice] for demo in demos]
    velocity_scores = [
        _compute_concordance(
            velocities, [scipy.signal.lfilter([1], [1, -momentum], actions, axis=0) for actions in demo_actions]
        )
        for momentum in (0, 0.5, 0.8)
    ]
    return max(*velocity_scores, _compute_concordance(accelerations, demo_actions))


def _compute_concordance(observed: list[np.ndarray], predicted: list[np.ndarray]) -> float:
    """
    Sum the uncentered concordance correlation over the axes, each reduced by ``CHANCE_CONCORDANCE``.

    All axes of a signal share one scale, so an axis at rest contributes nothing. Outliers, such as impacts, are clipped.
    """
    first, second = (
        np.clip(signal / (np.quantile(np.abs(signal).max(1), 0.8) + 1e-12), -1.5, 1.5)
        for signal in (np.concatenate(observed), np.concatenate(predicted))
    )
    energy = np.mean(first**2 + second**2, axis=0)
    return float(np.sum((2 * np.mean(first * second, axis=0) - CHANCE_CONCORDANCE * energy) / (energy + 1e-3)))
