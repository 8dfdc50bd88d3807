"""Prioritized least-squares tracking of a reference: its relations first, and the remaining state in their null space."""

from dataclasses import dataclass

import numpy as np

from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.common.vectors import denormalize_action, flatten_single
from sb3_pgfdc.teachers.base import Controller
from sb3_pgfdc.teachers.tracking.dynamics import LocalDynamicsModel
from sb3_pgfdc.teachers.tracking.reference import Reference

# Largest corrections of an action element, for the relations and for the remaining state.
MAX_RELATION_CORRECTION, MAX_STATE_CORRECTION = 1.2, 0.7
# Cost of skipping a part of the demonstration's null-space motion, relative to that of a relation's error.
SKIP_COST = 4.0
# The controller stops waiting after this many steps without progress.
MAX_STALLED_STEPS = 6
# A held relation is lost if its error exceeds this many steps of motion and this fraction of its scale, at a tolerance of 1.
LOST_STEPS, LOST_SCALE = 0.45, 0.04
# A stage's initial deviation is to be gone once the demonstration has only this fraction of its distance left.
FADE_MARGIN = 0.2


@dataclass(frozen=True)
class TrackingGains:
    """
    Parameters of the controller. The field names are stored in saved models.

    :param horizon: Number of steps in which an error is to be removed. Dynamics with more lag need more.
    :param tolerance: Error, in steps at full speed, above which the phase waits. With 0 the phase is the episode's step.
    :param is_direct: Whether relations head straight for their targets, instead of following the demonstrated path
    :param feedback_gain: Factor of the correction. With 0 the demonstration is replayed.
    :param relation_damping: Ridge penalty of the correction for the relations
    :param state_damping: Ridge penalty of the correction for the remaining state
    """

    horizon: int
    tolerance: float = 0.0
    is_direct: bool = False
    feedback_gain: float = 1.0
    relation_damping: float = 0.005
    state_damping: float = 30.0


class TrackingController(Controller):
    """
    Add to the demonstrated action the correction that, by the local model, leads to the reference's next values.

    :param reference: The demonstration
    :param model: Model of the dynamics
    :param gains: Parameters
    :param action_bounds: Lower and upper bound of the action space
    """

    def __init__(
        self, reference: Reference, model: LocalDynamicsModel, gains: TrackingGains, action_bounds: np.ndarray
    ) -> None:
        self.model, self.reference, self.gains, self.action_bounds = model, reference, gains, action_bounds
        self.phase, self.stalled_steps, self.best_distance = 0, 0, np.inf
        self.previous_state: np.ndarray | None = None
        self.was_tracked: np.ndarray | None = None
        self.initial_deviations = np.zeros(len(reference.relation_weights))
        self.remaining_fractions = np.zeros(len(reference.relation_values))

    def compute_action(self, obs: Obs) -> np.ndarray:
        correction, is_waiting = self._compute_correction(flatten_single(obs)) if self.gains.feedback_gain else (0.0, False)
        action = self.reference.actions[self.phase] + self.gains.feedback_gain * correction
        self.final_phase_steps += self.phase == len(self.reference.actions) - 1 and not is_waiting
        if not is_waiting:
            self._set_phase(self.phase + 1)
        return denormalize_action(action, *self.action_bounds)

    def _set_phase(self, phase: int) -> None:
        if phase != self.phase:
            self.phase, self.best_distance = min(phase, len(self.reference.actions) - 1), np.inf

    def _compute_correction(self, obs: np.ndarray) -> tuple[np.ndarray, bool]:
        reference, model, gains = self.reference, self.model, self.gains
        state, values = reference.get_states(obs), reference.relation_weights @ obs
        velocity = np.zeros_like(state) if self.previous_state is None else state - self.previous_state
        self.previous_state = state
        weights, prediction_errors = model.fit_local_model(state)
        control = model.get_control_matrix(weights)
        relation_control = reference.response_weights @ control
        global_speeds = np.linalg.norm(reference.response_weights @ model.global_control_matrix, axis=1)
        speeds = np.maximum(np.linalg.norm(relation_control, axis=1), global_speeds) + 1e-9
        if gains.tolerance:
            self._return_to_lost_relation(values, speeds)

        is_tracked = reference.is_active[self.phase] & ~reference.is_held[self.phase]
        is_tracked = is_tracked if is_tracked.any() else reference.is_active[self.phase]
        relation_gain, state_gain = self._compute_gains(control, relation_control, speeds, is_tracked, prediction_errors)
        is_waiting = bool(gains.tolerance) and self._update_phase(values, control, relation_gain, state_gain)

        phase, n_steps = self.phase, len(reference.actions)
        target_phase = phase if is_waiting else min(phase + gains.horizon, n_steps)
        if is_waiting or gains.is_direct:
            change = model.make_inputs(state, velocity, reference.actions[phase]) @ weights
        else:
            # Only the deviation from the demonstration is predicted, so that no deviation gives the demonstrated action.
            demo_state, action = reference.states[phase], reference.actions[phase]
            demo_inputs = model.make_inputs(demo_state, demo_state - reference.states[max(phase - 1, 0)], action)
            deviation = model.make_inputs(state, velocity, action) - demo_inputs
            change = reference.states[target_phase] - demo_state + deviation @ weights

        relation_phase = max(target_phase, reference.stage_ends[phase]) if gains.is_direct else target_phase
        targets = reference.relation_values[relation_phase]
        if not gains.tolerance:
            targets = targets + self._compute_faded_deviations(values, is_tracked, relation_phase)
        correction = relation_gain @ (targets - values)
        if gains.tolerance:
            correction = _limit_magnitude(correction, MAX_RELATION_CORRECTION)
        correction -= relation_gain @ reference.response_weights @ change
        state_error = reference.states[target_phase] - state - change - control @ correction
        return correction + _limit_magnitude(state_gain @ state_error, MAX_STATE_CORRECTION), is_waiting

    def _compute_faded_deviations(self, values: np.ndarray, is_tracked: np.ndarray, target_phase: int) -> np.ndarray:
        """
        Return the part of the stage's initial deviations that may remain at ``target_phase``.

        It shrinks with the demonstration's distance to its target. Removing all of it at once would throw a held object.
        """
        demo_values = self.reference.relation_values
        # The first stage is corrected at once, so that it is aligned before the first contact.
        if self.was_tracked is not None and (is_new := is_tracked & ~self.was_tracked).any():
            self.initial_deviations = (values - demo_values[self.phase]) * is_new
            distances = np.linalg.norm((demo_values - demo_values[self.reference.stage_ends[self.phase]]) * is_new, axis=1)
            fractions = distances[self.phase :] / (distances[self.phase] + 1e-9)
            self.remaining_fractions[self.phase :] = np.minimum.accumulate(np.interp(fractions, [FADE_MARGIN, 1], [0, 1]))
        self.was_tracked = is_tracked
        return self.initial_deviations * self.remaining_fractions[target_phase]

    def _compute_gains(
        self,
        control: np.ndarray,
        relation_control: np.ndarray,
        speeds: np.ndarray,
        is_tracked: np.ndarray,
        prediction_errors: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the damped pseudo-inverses that map errors of the relations and of the state to corrections."""
        jacobian = relation_control * (is_tracked / speeds)[:, None]
        gram, identity = jacobian @ jacobian.T, np.eye(len(jacobian))
        relation_gain = jacobian.T @ np.linalg.inv(gram + self.gains.relation_damping * identity) / speeds
        null_space = np.eye(control.shape[1]) - jacobian.T @ np.linalg.solve(gram + 1e-5 * identity, jacobian)
        # Elements that the model predicts poorly, such as fingers in contact, keep the demonstrated action.
        precision = 1 / (prediction_errors + 0.03)
        state_jacobian = (control * precision[:, None]) @ null_space
        hessian = state_jacobian.T @ state_jacobian + self.gains.state_damping * np.eye(len(null_space))
        return relation_gain, np.linalg.solve(hessian, state_jacobian.T * precision)

    def _return_to_lost_relation(self, values: np.ndarray, speeds: np.ndarray) -> None:
        reference, gains = self.reference, self.gains
        max_errors = gains.tolerance * np.maximum(LOST_STEPS * speeds / gains.horizon, LOST_SCALE * gains.tolerance**0.5)
        is_lost = reference.is_held[self.phase] & (np.abs(values - reference.relation_values[self.phase]) > max_errors)
        if is_lost.any():
            self._set_phase(int(reference.stage_starts[is_lost].min()))

    def _update_phase(
        self, values: np.ndarray, control: np.ndarray, relation_gain: np.ndarray, state_gain: np.ndarray
    ) -> bool:
        """Skip to the nearest phase of the stage, by the action needed to get there, and return whether to wait."""
        reference, gains = self.reference, self.gains
        # One step back undoes a premature advance, such as a release short of the target.
        stage_flags = [flags[self.phase - 1 : self.phase + 1] for flags in (reference.is_active, reference.is_held)]
        can_go_back = gains.is_direct and self.phase > 0 and all(np.array_equal(*flags) for flags in stage_flags)
        phases = slice(self.phase - can_go_back, reference.stage_ends[self.phase] + 1)
        corrections = (reference.relation_values[phases] - values) @ relation_gain.T
        skipped_motion = reference.states[phases] - reference.states[self.phase]
        skipped_motion -= (corrections - corrections[int(can_go_back)]) @ control.T
        if gains.is_direct:
            # How much farther the target is than it was in the demonstration.
            distances = np.linalg.norm(corrections[-1]) - np.linalg.norm(corrections - corrections[-1], axis=1)
        else:
            distances = np.linalg.norm(corrections, axis=1)
        offset = int(np.argmin(np.square(distances) + SKIP_COST * np.square(skipped_motion @ state_gain.T).sum(1)))
        self._set_phase(phases.start + offset)

        distance = gains.horizon * distances[offset]
        self.stalled_steps = 0 if distance < self.best_distance - 0.1 else self.stalled_steps + 1
        self.best_distance = min(self.best_distance, distance)
        # The tolerance narrows like a funnel towards the end of the stage's approach.
        remaining_distance = gains.horizon * np.linalg.norm(corrections[offset] - corrections[-1])
        return distance > gains.tolerance + 0.3 * remaining_distance and self.stalled_steps < MAX_STALLED_STEPS


def _limit_magnitude(vector: np.ndarray, max_element: float) -> np.ndarray:
    return vector / max(1.0, np.abs(vector).max() / max_element)
