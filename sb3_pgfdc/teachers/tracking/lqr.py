"""A time-varying linear-quadratic regulator (LQR) around the demonstration."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.common.vectors import denormalize_action, flatten_single
from sb3_pgfdc.teachers.base import Controller
from sb3_pgfdc.teachers.tracking.dynamics import Trajectory
from sb3_pgfdc.teachers.tracking.reference import Reference

# One linear model and one feedback matrix serve this many steps.
BLOCK_STEPS = 2
# A block's model weighs the samples of other blocks by a Gaussian of this width, plus a constant.
WINDOW_BLOCKS, DISTANT_WEIGHT = 3, 0.02
RIDGE_PENALTY = 0.01
# Corrections are small, so they are scaled up for the ridge penalty to treat them like the deviations.
CORRECTION_SCALE = 10.0


@dataclass(frozen=True)
class RegulatorCosts:
    """
    Quadratic costs, relative to that of a tracked relation's deviation. The field names are stored in saved models.

    :param action_cost: Cost of the correction to the demonstrated action
    :param state_cost: Cost of the deviation of each element of the state
    :param is_retargeted: Whether the reference comes from ``Reference.retarget_path``
    """

    action_cost: float = 10.0
    state_cost: float = 0.1
    is_retargeted: bool = False


def compute_deviations(reference: Reference, obs: np.ndarray, phases: np.ndarray | int) -> np.ndarray:
    """Return the differences of the state and of the relations from their demonstrated values."""
    relation_deviations = obs @ reference.relation_weights.T - reference.relation_values[phases]
    return np.concatenate([reference.get_states(obs) - reference.states[phases], relation_deviations], -1)


def compute_feedback(reference: Reference, trajectories: Sequence[Trajectory], costs: RegulatorCosts) -> np.ndarray:
    """Fit linear models of the deviations, and return each block's feedback matrix from the Riccati recursion."""
    (n_steps, action_size), state_size = reference.actions.shape, reference.states.shape[1]
    size = state_size + len(reference.relation_weights)
    if costs.is_retargeted:
        trajectories = [Trajectory(reference.freeze_passive_elements(obs, obs[0]), actions) for obs, actions in trajectories]
    blocks, inputs, changes = map(np.concatenate, zip(*(_make_samples(reference, t) for t in trajectories), strict=True))
    block_indices = np.arange(blocks.max(initial=0) + 1)
    grams = np.array([inputs[blocks == block].T @ inputs[blocks == block] for block in block_indices])
    cross_products = np.array([inputs[blocks == block].T @ changes[blocks == block] for block in block_indices])
    distant_gram, distant_cross_product = DISTANT_WEIGHT * grams.sum(0), DISTANT_WEIGHT * cross_products.sum(0)

    feedback, cost_to_go = np.zeros((-(-n_steps // BLOCK_STEPS), action_size, size)), np.zeros((size, size))
    is_tracked = reference.is_active & ~reference.is_held
    for block in reversed(range(len(feedback))):
        center = min(block, block_indices[-1])
        window = slice(max(center - 8 * WINDOW_BLOCKS, 0), center + 8 * WINDOW_BLOCKS + 1)
        weights = np.exp(-0.5 * np.square((block_indices[window] - center) / WINDOW_BLOCKS))
        gram = np.tensordot(weights, grams[window], 1) + distant_gram
        cross_product = np.tensordot(weights, cross_products[window], 1) + distant_cross_product
        state_model = np.linalg.solve(gram + RIDGE_PENALTY * max(gram[-1, -1], 1) * np.eye(len(gram)), cross_product).T
        response_weights = reference.response_weights * is_tracked[block * BLOCK_STEPS, :, None]
        model = np.vstack([state_model, response_weights @ state_model])
        transition, control = np.eye(size) + model[:, :size], CORRECTION_SCALE * model[:, size:-1]

        next_phase = min((block + 1) * BLOCK_STEPS, n_steps - 1)
        cost_to_go = cost_to_go + np.diag(np.append(np.full(state_size, costs.state_cost), is_tracked[next_phase]))
        hessian = costs.action_cost * np.eye(action_size) + control.T @ cost_to_go @ control
        feedback[block] = -np.linalg.solve(hessian, control.T @ cost_to_go @ transition)
        cost_to_go = transition.T @ cost_to_go @ (transition + control @ feedback[block])
        # Rescaling keeps an unstable model without control from overflowing.
        cost_to_go = ((cost_to_go + cost_to_go.T) / 2) / max(np.abs(cost_to_go).max() / 1e8, 1)
    return feedback


def _make_samples(reference: Reference, trajectory: Trajectory) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    length = min(len(trajectory.actions), len(reference.actions))
    deviations = compute_deviations(reference, trajectory.obs[: length + 1], np.arange(length + 1))
    corrections = trajectory.actions[:length] - reference.actions[:length]
    starts = np.arange(max(length - BLOCK_STEPS + 1, 0))
    mean_corrections = corrections[starts[:, None] + np.arange(BLOCK_STEPS)].mean(1)
    inputs = np.column_stack([deviations[starts], CORRECTION_SCALE * mean_corrections, np.ones(len(starts))])
    changes = (deviations[starts + BLOCK_STEPS] - deviations[starts])[:, : reference.states.shape[1]]
    return starts // BLOCK_STEPS, inputs, changes


class RegulatorController(Controller):
    """
    Add linear feedback on the deviations to the demonstrated action of the episode's step.

    :param reference: The demonstration
    :param feedback: Result of ``compute_feedback``
    :param is_retargeted: Whether ``reference`` comes from ``Reference.retarget_path``
    :param action_bounds: Lower and upper bound of the action space
    """

    def __init__(self, reference: Reference, feedback: np.ndarray, is_retargeted: bool, action_bounds: np.ndarray) -> None:
        self.reference, self.feedback, self.action_bounds = reference, feedback, action_bounds
        self.is_retargeted, self.step_count = is_retargeted, 0

    def compute_action(self, obs: Obs) -> np.ndarray:
        flat_obs, phase = flatten_single(obs), min(self.step_count, len(self.reference.actions) - 1)
        if self.step_count == 0:
            self.initial_obs = flat_obs
        if self.is_retargeted:
            flat_obs = self.reference.freeze_passive_elements(flat_obs, self.initial_obs)
        self.step_count += 1
        self.final_phase_steps = self.step_count - phase - 1
        correction = self.feedback[phase // BLOCK_STEPS] @ compute_deviations(self.reference, flat_obs, phase)
        return denormalize_action(self.reference.actions[phase] + correction, *self.action_bounds)
