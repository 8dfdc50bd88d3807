"""Planar pushing: circle to the side of an object opposite its target, then push through its center."""

import numpy as np
from numpy.linalg import norm

from sb3_pgfdc.teachers.waypoints.plans import Waypoint, WaypointPlan
from sb3_pgfdc.teachers.waypoints.tuning import ControllerParameters

# In radians: how far around the object the setpoint leads, and the angular error up to which the end effector pushes.
ORBIT_STEP_ANGLE = 0.8
PUSH_CONE_ANGLE = 0.5
# In length units: an object within this distance of its target is not pushed further.
TARGET_TOLERANCE = 2.0


class PlanarPushController:
    """
    Push each object of a plan to its target, for one episode. The first two axes are horizontal.

    The demonstration supplies the contact distance, the contact height and the gripper action. Observations are flat and
    in the world frame, and actions are in [-1, 1].

    :param plan: Plan to execute
    :param parameters: Controller parameters
    :param obs: First observation of the episode
    """

    def __init__(self, plan: WaypointPlan, parameters: ControllerParameters, obs: np.ndarray) -> None:
        self.plan, self.parameters = plan, parameters
        self.segmentation, self.model = plan.segmentation, plan.segmentation.end_effector
        self.initial_obs, self.position = obs, obs[self.model.position_slice]
        self.contacts = [
            (waypoint, self._estimate_contact(waypoint)) for waypoint in plan.waypoints if not waypoint.is_contact
        ]

    def compute_action(self, obs: np.ndarray) -> np.ndarray:
        position = obs[self.model.position_slice]
        rest_position, self.position = self.model.predict_rest_position(position, self.position), position
        command = np.zeros(self.model.n_dims)
        for waypoint, (contact_distance, contact_height) in self.contacts:
            object_position = obs[self.plan.get_controlled_slice(waypoint)]
            target_offset = complex(*(self._get_target(waypoint, obs) - object_position)[:2])
            if abs(target_offset) > TARGET_TOLERANCE * self.segmentation.length_unit:
                setpoint = self._compute_setpoint(position - object_position, target_offset, contact_distance, contact_height)
                command = (object_position + setpoint - rest_position) / self.model.saturation_distance
                break
        action = self.segmentation.demo.actions[waypoint.step - 1] * self.parameters.gripper_scale
        action[self.model.action_slice] = command / max(1, np.abs(command).max())
        return action.clip(-1, 1)

    def _estimate_contact(self, waypoint: Waypoint) -> tuple[float, np.ndarray]:
        """Estimate the end effector's horizontal distance from, and height above, the object while that moves fastest."""
        assert waypoint.held_object is not None
        steps, unit = slice(waypoint.held_object.start, waypoint.step + 1), self.segmentation.length_unit
        track = self.segmentation.demo.obs[steps, waypoint.held_object.position_slice]
        speeds = norm(np.diff(track, axis=0), axis=1)
        offsets = (self.segmentation.path[steps] - track)[1:][speeds >= speeds.max() / 2]
        tuned_offset = self.parameters.waypoint_offsets[0] * unit / 2
        distance = max(np.median(norm(offsets[:, :2], axis=1)) + tuned_offset[0], unit)
        return distance, np.median(offsets[:, 2:], axis=0) + tuned_offset[2:]

    def _get_target(self, waypoint: Waypoint, obs: np.ndarray) -> np.ndarray:
        object_slice, frame = self.plan.get_controlled_slice(waypoint), waypoint.reference_frame
        demo_obs = self.segmentation.demo.obs
        demo_target = demo_obs[waypoint.step, object_slice]
        if frame is None:
            return demo_target
        if frame == object_slice:
            return self.initial_obs[object_slice] + demo_target - demo_obs[0, object_slice]
        if self.plan.get_goal_residual(waypoint) is not None:
            return obs[frame]
        return obs[frame] + demo_target - demo_obs[waypoint.step, frame]

    def _compute_setpoint(
        self, position: np.ndarray, target_offset: complex, contact_distance: float, contact_height: np.ndarray
    ) -> np.ndarray:
        """
        Compute the next setpoint of the end effector. It and ``position`` are relative to the object.

        Horizontal vectors are complex numbers, rotated into a frame whose real axis points away from the target.
        """
        rotation, orbit_radius = -target_offset / abs(target_offset), self.parameters.clearance_ratio * contact_distance
        planar_position = complex(*position[:2]) / rotation
        angle, radius = np.angle(planar_position), abs(planar_position)
        height_error = float(np.sum(position[2:] - contact_height))
        is_high = height_error > 1.5 * contact_distance
        if abs(angle) < PUSH_CONE_ANGLE and height_error < contact_distance / 2:
            depth = min(self.parameters.push_depth_ratio * contact_distance * np.cos(2 * angle), abs(target_offset))
            setpoint = complex(contact_distance - depth)
        elif abs(angle) < PUSH_CONE_ANGLE or is_high:
            setpoint = complex(0.9 * orbit_radius)
        else:
            # From outside the orbit, head for the tangent point.
            is_clear = radius > 0.8 * orbit_radius
            max_turn = max(ORBIT_STEP_ANGLE, np.arccos(min(orbit_radius / radius, 1))) if is_clear else ORBIT_STEP_ANGLE / 2
            setpoint = orbit_radius * np.exp(1j * (angle - np.clip(angle, -max_turn, max_turn)))
        # Descend only where the end effector cannot land on the object.
        may_collide = radius < 1.2 * contact_distance or (is_high and abs(angle) > 2 * PUSH_CONE_ANGLE)
        height = (
            contact_height + 2 * contact_distance if height_error > contact_distance / 2 and may_collide else contact_height
        )
        setpoint *= rotation
        return np.array([setpoint.real, setpoint.imag, *height])
