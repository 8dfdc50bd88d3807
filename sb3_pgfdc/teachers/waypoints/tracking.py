"""Trajectory tracking: feedforward from the warped demonstration plus proportional feedback, with adaptive timing."""

import numpy as np
from numpy.linalg import norm

from sb3_pgfdc.teachers.waypoints.plans import Waypoint, WaypointPlan
from sb3_pgfdc.teachers.waypoints.reference import TRANSIT_SPEED, ReferenceTrajectory, interpolate_rows
from sb3_pgfdc.teachers.waypoints.tuning import ControllerParameters

# The possible advances of the phase in one environment step, in demonstration steps.
PHASE_INCREMENTS = np.array([0, 0.2, 0.4, 0.6, 0.8, 1, 1.2, 1.4, 1.7, 2, 2.5, 3, 4, TRANSIT_SPEED])
# After this many steps without motion the end effector is taken to be blocked, and the phase advances regardless.
MAX_STALLED_STEPS = 3
BLOCKED_PHASE_INCREMENT = 0.6
# In length units: the distance from its target at which an object counts as delivered.
ARRIVAL_DISTANCE = 4


class TrajectoryTrackingController:
    """
    Track the demonstrated path for one episode, with each waypoint translated along with its reference frame.

    Observations are flat and in the world frame, and actions are in [-1, 1].

    :param plan: Plan to execute
    :param parameters: Controller parameters
    :param obs: First observation of the episode
    :param use_grasp_feedback: Whether to compensate the grasp offset and to detect dropped objects by it
    :ivar phase: Fractional step of the demonstration that has been reached
    :ivar translations: Offset from the demonstration of the start position and then of each waypoint
    :ivar grasp_offset: Filtered position of the held object relative to the end effector, minus the demonstrated one
    """

    def __init__(
        self, plan: WaypointPlan, parameters: ControllerParameters, obs: np.ndarray, use_grasp_feedback: bool
    ) -> None:
        self.plan, self.parameters, self.use_grasp_feedback = plan, parameters, use_grasp_feedback
        self.reference = ReferenceTrajectory(plan, parameters)
        self.model, self.length_unit = plan.segmentation.end_effector, plan.segmentation.length_unit
        self.demo_obs = plan.segmentation.demo.obs
        self.position = self.rest_position = obs[self.model.position_slice]
        self.translations = np.zeros((len(plan.waypoints) + 1, self.model.n_dims))
        self.translations[0] = self.position - plan.segmentation.path[0]
        self.grasp_offset = np.zeros(self.model.n_dims)
        # Translation of each object at first contact, by the start of its slice.
        self.contact_translations: dict[int, np.ndarray] = {}
        # Translation and demonstrated position of the next object, latched when the final approach begins.
        self.latched_target: tuple[np.ndarray, np.ndarray] | None = None
        self.phase = 0.0
        self.waypoint_index = self.stalled_steps = self.steps_at_end = self.retry_count = 0

    def compute_action(self, obs: np.ndarray) -> np.ndarray:
        model, reference, position = self.model, self.reference, obs[self.model.position_slice]
        rest_position = model.predict_rest_position(position, self.position)
        is_stalled = norm(rest_position - self.rest_position) < 0.2 * model.displacement_per_action
        self.stalled_steps = self.stalled_steps + 1 if is_stalled else 0
        self.position, self.rest_position = position, rest_position
        self._update_waypoint_index(obs)
        self._update_translation(obs)

        # Stop at each waypoint: advancing past it in one step would cut the corner and miss the object.
        is_last_segment = self.waypoint_index + 1 == len(self.plan.waypoints)
        max_phase = reference.last_step if is_last_segment else max(self.plan.waypoints[self.waypoint_index].step, self.phase)
        phases = np.minimum(self.phase + PHASE_INCREMENTS, max_phase)
        translations = self._blend_translations(phases)
        error = interpolate_rows(reference.rest_positions, phases[:1])[0] + translations[0] - rest_position
        setpoints = interpolate_rows(reference.commanded_positions, phases) + translations
        commands = (setpoints - setpoints[0]) / model.displacement_per_action + error / model.saturation_distance
        index = self._select_phase_index(np.abs(commands).max(1), float(norm(error)), phases)

        demo_step = max(int(np.ceil((self.phase + phases[index]) / 2)) - 1, 0)
        action = reference.actions[demo_step] * self.parameters.gripper_scale
        action[model.action_slice] = commands[index] / max(1, np.abs(commands[index]).max())
        self.phase = phases[index]
        return action.clip(-1, 1)

    def _select_phase_index(self, command_sizes: np.ndarray, tracking_error: float, phases: np.ndarray) -> int:
        """Select the largest phase increment that the action bounds allow. Near a waypoint, tracking error reduces it."""
        max_speeds = self.reference.max_speeds[int(self.phase) : int(phases[-1]) + 1]
        limits = np.minimum.accumulate(max_speeds)[phases.astype(int) - int(self.phase)]
        if max_speeds[0] < TRANSIT_SPEED:
            limits = limits * np.clip(2 - tracking_error / (self.parameters.tracking_tolerance * self.length_unit), 0, 1)
        allowed = np.flatnonzero(limits >= PHASE_INCREMENTS)
        feasible = allowed[command_sizes[allowed] <= 1.1]
        index = feasible[-1] if len(feasible) else allowed[command_sizes[allowed].argmin()]
        min_increment = BLOCKED_PHASE_INCREMENT if self.stalled_steps >= MAX_STALLED_STEPS else 0
        return int(max(index, np.searchsorted(PHASE_INCREMENTS, min_increment)))

    def _blend_translations(self, phases: np.ndarray) -> np.ndarray:
        index = self.waypoint_index
        weights = interpolate_rows(self.reference.blend_weights[index][:, None], phases)
        translations = (1 - weights) * self.translations[index] + weights * self.translations[index + 1]
        translations[:, 2:] += self.parameters.lift_height * self.length_unit * 4 * weights * (1 - weights)
        return translations

    def _update_translation(self, obs: np.ndarray) -> None:
        """Update the translation of the next waypoint from its reference frame and the grasp offset."""
        waypoint = self.plan.waypoints[self.waypoint_index]
        frame, waypoint_obs = waypoint.reference_frame, self.demo_obs[waypoint.step]
        phase_obs = interpolate_rows(self.demo_obs, np.array([self.phase]))[0]
        deviation = obs - phase_obs
        if self.use_grasp_feedback and waypoint.held_object is not None and self.phase <= waypoint.step:
            measured_offset = deviation[waypoint.held_object.position_slice] - deviation[self.model.position_slice]
            self.grasp_offset += (measured_offset - self.grasp_offset) / (1 + self.model.lag_steps)
        if frame is None:
            translation = np.zeros(self.model.n_dims)
        elif frame == self.plan.get_controlled_slice(waypoint):
            translation = self.contact_translations[frame.start]
        elif self._is_final_approach(waypoint, obs):
            translation = self._limit_target_drift(deviation[frame], phase_obs[frame])
        else:
            translation = (obs - waypoint_obs)[frame]
        offset = self.parameters.waypoint_offsets[self.waypoint_index] * self.length_unit
        if waypoint.is_contact and self.retry_count:
            # An identical retry would fail again, so each one moves closer to the object.
            gap = waypoint_obs[frame] - waypoint_obs[self.model.position_slice]
            offset = offset + gap * min(1, 0.4 * (self.retry_count % 4) * self.length_unit / (norm(gap) + 1e-12))
        grasp_correction = self.parameters.grasp_feedback_gain * self.grasp_offset
        self.translations[self.waypoint_index + 1] = translation + offset - grasp_correction

    def _is_final_approach(self, waypoint: Waypoint, obs: np.ndarray) -> bool:
        """Return whether the end effector has come within ``rigid_radius`` of a contact waypoint."""
        if not waypoint.is_contact or self.reference.blend_weights[self.waypoint_index][int(self.phase)] != 1:
            return False
        gap, demo_gap = (
            row[waypoint.reference_frame] - row[self.model.position_slice] for row in (obs, self.demo_obs[waypoint.step])
        )
        return self.latched_target is not None or bool(norm(gap - demo_gap) < self.parameters.rigid_radius * self.length_unit)

    def _limit_target_drift(self, translation: np.ndarray, demo_position: np.ndarray) -> np.ndarray:
        """Keep the target near its latched position. Otherwise dragging the object would move the target indefinitely."""
        if self.latched_target is None:
            self.latched_target = translation, demo_position
        latched_translation, latched_demo_position = self.latched_target
        drift, max_drift = translation - latched_translation, self.length_unit + norm(demo_position - latched_demo_position)
        return latched_translation + drift * min(1, max_drift / (norm(drift) + 1e-12))

    def _update_waypoint_index(self, obs: np.ndarray) -> None:
        """Advance to the next waypoint, or return to the grasp if the object was dropped or missed its target."""
        waypoints, waypoint = self.plan.waypoints, self.plan.waypoints[self.waypoint_index]
        self.steps_at_end = self.steps_at_end + 1 if self.phase == self.reference.last_step else 0
        is_dropped = norm(self.grasp_offset) > self.parameters.slip_threshold * self.length_unit
        is_timed_out = self.steps_at_end > 3 + 3 * self.model.lag_steps
        if waypoint.held_object is not None and (is_dropped or (is_timed_out and not self._is_at_target(obs))):
            grasp_step = waypoint.held_object.start
            self._start_segment(next((index for index, other in enumerate(waypoints) if other.step == grasp_step), 0))
            self.phase = self.reference.retry_steps[self.waypoint_index]
            self.retry_count += 1
            self._update_translation(obs)
            self.translations[self.waypoint_index] = self.translations[self.waypoint_index + 1]
        elif self.phase >= waypoint.step and self.waypoint_index + 1 < len(waypoints):
            if waypoint.is_contact and (frame := waypoint.reference_frame) is not None:
                self.contact_translations.setdefault(frame.start, (obs - self.demo_obs[waypoint.step])[frame])
            self._start_segment(self.waypoint_index + 1)

    def _start_segment(self, waypoint_index: int) -> None:
        self.waypoint_index, self.grasp_offset[:], self.latched_target = waypoint_index, 0, None

    def _is_at_target(self, obs: np.ndarray) -> bool:
        waypoint, tolerance = self.plan.waypoints[-1], ARRIVAL_DISTANCE * self.length_unit
        controlled_slice = self.plan.get_controlled_slice(waypoint)
        has_goal = self.plan.get_goal_residual(waypoint) is not None
        if has_goal and norm(obs[waypoint.reference_frame] - obs[controlled_slice]) < tolerance:
            return True
        offset = self.parameters.waypoint_offsets[self.waypoint_index] * self.length_unit
        grasp_correction = self.parameters.grasp_feedback_gain * self.grasp_offset
        target = self.demo_obs[-1, controlled_slice] + self.translations[-1] + grasp_correction - offset
        is_extended = self.reference.last_step != len(self.demo_obs) - 1
        return not is_extended and bool(norm(obs[controlled_slice] - target) < tolerance)
