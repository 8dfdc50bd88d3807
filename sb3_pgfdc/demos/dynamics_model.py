"""A sparse regression model of how actions change an environment's observation, fitted to a few random steps."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.spaces import get_finite_bounds
from sb3_pgfdc.demos.probe import Rollout

MAX_TERMS = 5
# Products of a state element and an action element are candidate terms only up to this number.
MAX_PRODUCT_TERMS = 200
# A term must reduce the residual's standard deviation by this factor.
MIN_TERM_GAIN = 1.1
# A state element is modeled if the residual is below this fraction of the action's effect on it.
MAX_RELATIVE_NOISE = 0.25
# Lower bound on the relative noise, which covers float32 rounding.
MIN_RELATIVE_NOISE = 0.003
# Elements that are this many times noisier than the best one are dropped, because their errors would hide its evidence.
MAX_NOISE_RATIO = 5


def _fit_terms(design: np.ndarray, target: np.ndarray, terms: list[int]) -> tuple[np.ndarray, np.ndarray]:
    weights = np.linalg.lstsq(design[:, terms], target)[0]
    return weights, target - design[:, terms] @ weights


def _select_terms(design: np.ndarray, target: np.ndarray) -> list[int]:
    """Run stepwise regression: forward selection, then backward elimination. Column 0 is the intercept."""
    terms = [0]
    for _ in range(MAX_TERMS):
        basis = np.linalg.qr(design[:, terms])[0]
        candidates = design - basis @ (basis.T @ design)
        explained = np.square(candidates.T @ target) / (np.square(candidates).sum(0) + 1e-6)
        if (best_term := int(explained.argmax())) not in terms:
            terms.append(best_term)

    def compute_noise(subset: list[int]) -> float:
        return _fit_terms(design, target, subset)[1].std() + 1e-4 * target.std()

    for term in terms[:0:-1]:
        remaining_terms = [other for other in terms if other != term]
        if compute_noise(remaining_terms) < MIN_TERM_GAIN * compute_noise(terms):
            terms = remaining_terms
    return terms


class DynamicsModel:
    """
    Predicts the change of those state elements that respond to the action in a simple, nearly deterministic way.

    Each change is affine in the encoded action, with coefficients that are affine in a few state elements. Changes are in
    units of the standard deviation of the action's effect on that element.

    :param rollouts: Steps with random actions
    :param action_space: Action space of the environment
    :ivar output_indices: State elements that are modeled; may be empty
    :ivar noise: Standard deviation of the residual of each modeled element
    :ivar known_actions: The actions that occur in ``rollouts``
    """

    def __init__(self, rollouts: Sequence[Rollout], action_space: spaces.Box | spaces.Discrete) -> None:
        self.action_space = action_space
        states = np.vstack([rollout.states[:-1] for rollout in rollouts])
        changes = np.vstack([np.diff(rollout.states, axis=0) for rollout in rollouts])
        actions = np.concatenate([rollout.actions for rollout in rollouts])
        self.known_actions = np.unique(actions, axis=0)
        self._state_mean, self._state_std = states.mean(0), np.maximum(states.std(0), 1e-9)
        self._state_low, self._state_high = states.min(0), states.max(0)

        state_terms, action_terms = self._encode_states(states), self.encode_actions(actions)
        is_candidate = np.ones((state_terms.shape[1], action_terms.shape[1]), bool)
        is_candidate[1:, 1:] = isinstance(action_space, spaces.Box) and is_candidate[1:, 1:].size <= MAX_PRODUCT_TERMS
        state_indices, action_indices = np.nonzero(is_candidate)
        design = state_terms[:, state_indices] * action_terms[:, action_indices]

        output_indices, weight_matrices, scales, noises = [], [], [], []
        for index in np.flatnonzero(changes.std(0) > 1e-9):
            terms = _select_terms(design, changes[:, index])
            weights, residuals = _fit_terms(design, changes[:, index], terms)
            effect_std = (design[:, terms] @ (weights * (action_indices[terms] > 0))).std()
            if residuals.std() < MAX_RELATIVE_NOISE * effect_std:
                weight_matrix = np.zeros(is_candidate.shape)
                weight_matrix[state_indices[terms], action_indices[terms]] = weights / effect_std
                output_indices.append(index)
                weight_matrices.append(weight_matrix)
                scales.append(effect_std)
                noises.append(max(residuals.std() / effect_std, MIN_RELATIVE_NOISE))
        is_precise = np.array(noises) <= MAX_NOISE_RATIO * min(noises, default=0)
        self.output_indices = np.array(output_indices, int)[is_precise]
        self.noise, self._scales = np.array(noises)[is_precise], np.array(scales)[is_precise]
        self._weights = np.reshape(weight_matrices, (-1, *is_candidate.shape))[is_precise]

    def _encode_states(self, states: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(states)), (states - self._state_mean) / self._state_std])

    def encode_actions(self, actions: np.ndarray) -> np.ndarray:
        """
        Return a column of ones, followed by continuous actions scaled to [-1, 1] or by centered one-hot actions.

        :param actions: Batch of actions
        """
        if isinstance(self.action_space, spaces.Discrete):
            encoded = (actions[:, None] == np.arange(self.action_space.n)) - 1 / self.action_space.n
        else:
            low, high, _ = get_finite_bounds(self.action_space)
            encoded = (2 * actions.reshape(len(actions), len(low)) - low - high) / (high - low)
        return np.column_stack([np.ones(len(actions)), encoded])

    def compute_gains(self, states: np.ndarray) -> np.ndarray:
        """
        Compute the matrices that map an encoded action to the predicted changes.

        :param states: State before each step
        :return: Array of shape ``(n_steps, n_outputs, n_encoded_action_elements)``
        """
        return np.tensordot(self._encode_states(states), self._weights, axes=(1, 1))

    def predict_changes(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """
        Predict the change of each modeled element.

        :param states: State before each step
        :param actions: Action of each step
        """
        return np.einsum("toa,ta->to", self.compute_gains(states), self.encode_actions(actions))

    def measure_changes(self, states: np.ndarray) -> np.ndarray:
        """
        Return the actual change of each modeled element.

        :param states: T + 1 consecutive states
        """
        return np.diff(states[:, self.output_indices], axis=0) / self._scales

    def is_in_domain(self, states: np.ndarray) -> np.ndarray:
        """
        Return for each step and modeled element whether the state elements it depends on are near the fitted range.

        :param states: State before each step
        """
        margin = self._state_high - self._state_low
        is_outside = (states < self._state_low - margin) | (states > self._state_high + margin)
        dependencies = self._weights[:, 1:].any(2)
        return ~(is_outside @ dependencies.T)
