"""A model of the dynamics by locally weighted regression."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sb3_pgfdc.teachers.tracking.reference import Reference

# Ridge penalties for the weights of the state, of all action elements together, and of the intercept.
STATE_PENALTY, ACTION_PENALTY, INTERCEPT_PENALTY = 3.0, 0.09, 0.03
MIN_NEIGHBORS, NEIGHBORS_PER_INPUT = 100, 6
VELOCITY_SCALE = 5.0


class Trajectory(NamedTuple):
    """The flat observations of an episode, and its actions in [-1, 1]."""

    obs: np.ndarray
    actions: np.ndarray


class LocalDynamicsModel:
    """
    Predict the change of the state over ``horizon`` steps from the state, the relations' velocities and the mean action.

    Each query fits a linear model to the nearest samples, regularized towards the linear model of all samples.

    :param reference: Defines the state and the relations
    :param trajectories: Episodes with exploration noise
    :param horizon: Number of steps
    :param uses_velocity: Whether to use the velocities. Without inertia they would take the credit for a sustained action.
    :ivar global_control_matrix: Derivative of the change with respect to the action, over all samples
    """

    def __init__(self, reference: Reference, trajectories: Sequence[Trajectory], horizon: int, uses_velocity: bool) -> None:
        self.reference, self.horizon, self.velocity_scale = reference, horizon, VELOCITY_SCALE * uses_velocity
        self.state_mean, self.action_size = reference.states.mean(0), reference.actions.shape[1]
        samples = [self._make_samples(reference.get_states(obs), actions) for obs, actions in trajectories]
        self.inputs, changes = map(np.concatenate, zip(*samples, strict=True))
        self.points = self.inputs[:, : len(self.state_mean)].astype(np.float32)
        self.squared_norms = np.square(self.points).sum(1)

        penalties = np.full(self.inputs.shape[1], STATE_PENALTY)
        penalties[-self.action_size - 1 :] = ACTION_PENALTY / self.action_size
        penalties[-1] = INTERCEPT_PENALTY
        self.penalty_matrix = np.diag(penalties)
        self.global_weights = self._solve_ridge(self.inputs, changes, np.ones(len(changes)))
        self.global_control_matrix = self.get_control_matrix(self.global_weights)
        self.residuals = changes - self.inputs @ self.global_weights

    def _make_samples(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = np.arange(max(len(actions) - self.horizon + 1, 0))
        action_sums = np.vstack([np.zeros(self.action_size), np.cumsum(actions, 0)])
        mean_actions = (action_sums[starts + self.horizon] - action_sums[starts]) / self.horizon
        velocities = states[starts] - states[np.maximum(starts - 1, 0)]
        return self.make_inputs(states[starts], velocities, mean_actions), states[starts + self.horizon] - states[starts]

    def make_inputs(self, states: np.ndarray, velocities: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """Build the regressors of one sample or a batch. ``velocities`` are the changes of ``states`` in the last step."""
        relation_velocities = self.velocity_scale * velocities @ self.reference.response_weights.T
        return np.concatenate([states - self.state_mean, relation_velocities, actions, np.ones((*actions.shape[:-1], 1))], -1)

    def fit_local_model(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights that map regressors near ``state`` to changes, and the error of each element's prediction."""
        neighbor_count = min(max(MIN_NEIGHBORS, NEIGHBORS_PER_INPUT * self.inputs.shape[1]), len(self.inputs))
        if neighbor_count == 0:
            return self.global_weights, np.ones(len(state))
        point = (state - self.state_mean).astype(np.float32)
        squared_distances = np.maximum(self.squared_norms - 2 * self.points @ point + point @ point, 0)
        indices = np.argpartition(squared_distances, neighbor_count - 1)[:neighbor_count]
        sample_weights = np.exp(-2 * squared_distances[indices] / (squared_distances[indices].max() + 1e-9))
        inputs, residuals = self.inputs[indices], self.residuals[indices]
        correction = self._solve_ridge(inputs, residuals, sample_weights)
        errors = np.sqrt(sample_weights @ np.square(residuals - inputs @ correction) / sample_weights.sum())
        return self.global_weights + correction, errors

    def get_control_matrix(self, weights: np.ndarray) -> np.ndarray:
        """Return the derivative of the predicted change with respect to the action."""
        return weights[-self.action_size - 1 : -1].T

    def _solve_ridge(self, inputs: np.ndarray, targets: np.ndarray, sample_weights: np.ndarray) -> np.ndarray:
        weighted_inputs = inputs.T * sample_weights
        return np.linalg.solve(weighted_inputs @ inputs + self.penalty_matrix, weighted_inputs @ targets)
