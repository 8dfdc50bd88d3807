"""The reference trajectory that the tracking controller warps to the current positions of the reference frames."""

import numpy as np
from numpy.linalg import norm

from sb3_pgfdc.teachers.waypoints.plans import WaypointPlan
from sb3_pgfdc.teachers.waypoints.tuning import ControllerParameters

# Maximum demonstration steps per environment step, away from any waypoint.
TRANSIT_SPEED = 6.0
# In length units: how far to extend a demonstration that ends in motion, if its goal is unknown.
EXTENSION_DISTANCE = 8
# The duration of a gripper action, as the distance in length units that the end effector can cover in that time.
GRIPPER_DELAY_DISTANCE = 15


class ReferenceTrajectory:
    """
    The demonstration of a plan, as arrays with one row per step. Segment ``i`` ends at waypoint ``i``.

    :param plan: Plan to execute
    :param parameters: Controller parameters
    :ivar rest_positions: Position at which the end effector would have stopped
    :ivar commanded_positions: Integral of the commanded displacements. It leads the position during contact.
    :ivar actions: Demonstrated actions
    :ivar max_speeds: Maximum playback speed
    :ivar blend_weights: For each segment, the weight of its end waypoint's translation, rising from 0 to 1
    :ivar retry_steps: For each segment, the step from which a failed grasp is retried
    """

    def __init__(self, plan: WaypointPlan, parameters: ControllerParameters) -> None:
        segmentation, model = plan.segmentation, plan.segmentation.end_effector
        actions, unit, extension = segmentation.demo.actions, segmentation.length_unit, _compute_extension(plan)
        path = np.concatenate([segmentation.path, segmentation.path[-1] + extension.cumsum(0)])
        self.last_step = len(path) - 1
        self.rest_positions = path + model.lag_steps * np.diff(path, axis=0, prepend=path[:1])
        self.rest_positions[len(actions) + 1 :] = path[len(actions) + 1 :]
        demo_commands = model.displacement_per_action * actions[:, model.action_slice]
        commands = np.concatenate([demo_commands, np.diff(self.rest_positions[len(actions) :], axis=0)])
        self.commanded_positions = np.pad(commands.cumsum(0), ((1, 0), (0, 0)))
        self.actions = np.pad(actions, ((0, len(extension) + 1), (0, 0)), "edge")

        gripper_actions = np.delete(actions, model.action_slice, axis=1)
        gripper_steps = 1 + np.flatnonzero(np.abs(np.diff(gripper_actions, axis=0)).max(1, initial=0) > 0.25)
        self.max_speeds = np.full(len(path), parameters.playback_speed)
        self.blend_weights: list[np.ndarray] = []
        self.retry_steps: list[int] = []
        start, radius = 0, parameters.rigid_radius * unit
        for waypoint in plan.waypoints:
            segment = path[start : waypoint.step + 1]
            departure, arrival = _find_transit_interval(segment, radius if start else 0, radius)
            # The small ramp keeps the arc length strictly increasing through pauses.
            arc_length = np.pad(norm(np.diff(segment, axis=0), axis=1).cumsum(), (1, 0)) + 1e-6 * unit * np.arange(
                len(segment)
            )
            weights = np.interp(arc_length, arc_length[[departure, arrival]], [0, 1])
            self.blend_weights.append(np.pad(weights, (start, self.last_step - waypoint.step), "edge"))
            self.max_speeds[start + departure : start + arrival] = TRANSIT_SPEED
            grasp_steps = gripper_steps[(start < gripper_steps) & (gripper_steps <= waypoint.step)]
            self.retry_steps.append(max(start, min([start + arrival, *grasp_steps[-1:] - 1])))
            start = waypoint.step
        gripper_delay = round(GRIPPER_DELAY_DISTANCE * unit / model.displacement_per_action)
        for step in gripper_steps:
            self.max_speeds[step - 1 : step + gripper_delay] = min(1, parameters.playback_speed)


def interpolate_rows(rows: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """Interpolate linearly between ``rows`` at the fractional indices ``phases``, holding the last row beyond the end."""
    indices = np.minimum(phases.astype(int), len(rows) - 2)
    return rows[indices] + np.minimum(phases - indices, 1)[:, None] * (rows[indices + 1] - rows[indices])


def _compute_extension(plan: WaypointPlan) -> np.ndarray:
    """Compute displacements that continue a demonstration into the goal region, if it terminated at the boundary."""
    segmentation, model, waypoint = plan.segmentation, plan.segmentation.end_effector, plan.waypoints[-1]
    final_motion = segmentation.path[-1] - segmentation.path[-3:][0]
    if waypoint.step < len(segmentation.demo.actions) or norm(final_motion) < 0.1 * model.displacement_per_action:
        return np.zeros((0, model.n_dims))
    displacement = plan.get_goal_residual(waypoint)
    if displacement is None:
        displacement = EXTENSION_DISTANCE * segmentation.length_unit * final_motion / norm(final_motion)
    n_steps = int(norm(displacement) / (0.7 * model.displacement_per_action)) + 1
    return np.tile(displacement / n_steps, (n_steps, 1))


def _find_transit_interval(segment: np.ndarray, start_radius: float, end_radius: float) -> tuple[int, int]:
    """Find the step at which ``segment`` leaves ``start_radius``, and the step after which it stays in ``end_radius``."""
    start_distances, end_distances = norm(segment - segment[0], axis=1), norm(segment - segment[-1], axis=1)
    if start_radius:
        # On a short segment both radii shrink, to meet at the point furthest from both ends.
        scale = min(1, 0.8 * np.minimum(start_distances / start_radius, end_distances / end_radius).max())
        start_radius, end_radius = scale * start_radius, scale * end_radius
    departure = max(int(np.argmax(start_distances > start_radius)) - 1, 0)
    arrival = int(np.flatnonzero(end_distances > end_radius).max(initial=0)) + 1
    return departure, min(max(arrival, departure + 1), len(segment) - 1)
