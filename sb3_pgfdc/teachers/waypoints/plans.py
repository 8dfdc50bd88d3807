"""Waypoint plans: the keyframes of a demonstration, each expressed in the frame of an object, a landmark or the world."""

from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, Self

import numpy as np
import torch as th
from numpy.linalg import norm

from sb3_pgfdc.teachers.waypoints.end_effector import EndEffectorModel, FlatTrajectory
from sb3_pgfdc.teachers.waypoints.segmentation import DemoSegmentation, ObjectMotionSegment, compute_extent, slices_overlap
from sb3_pgfdc.teachers.waypoints.spec import ObservationSpec

MAX_FRAME_ASSIGNMENTS = 6
# In length units: a landmark within GOAL_DISTANCE of the end of a motion is its goal, and within MAX_FRAME_DISTANCE a
# possible reference frame. One that the end effector passes within VIA_POINT_DISTANCE may be a via-point.
GOAL_DISTANCE = 12
MAX_FRAME_DISTANCE = 35
VIA_POINT_DISTANCE = 4


@dataclass(frozen=True)
class Waypoint:
    """
    A demonstrated position of the end effector, to be reproduced relative to a reference frame.

    :param step: Step of the demonstration
    :param reference_frame: Slice of the observation that holds the origin of the frame. ``None`` is the world frame.
    :param held_object: Object motion that is in progress on the way to this waypoint
    :param is_contact: Whether ``reference_frame`` is an object that starts to move at this waypoint
    """

    step: int
    reference_frame: slice | None
    held_object: ObjectMotionSegment | None
    is_contact: bool = False


@dataclass(frozen=True)
class WaypointPlan:
    """
    One hypothesis about how a demonstration generalizes to other initial states.

    :param segmentation: The segmented demonstration
    :param waypoints: Waypoints in step order
    :param is_pushing: Whether to push each object to its target instead of tracking the demonstrated path
    """

    segmentation: DemoSegmentation
    waypoints: tuple[Waypoint, ...]
    is_pushing: bool = False

    def get_controlled_slice(self, waypoint: Waypoint) -> slice:
        """Return the position that has to reach ``waypoint``: that of the held object, or else of the end effector."""
        return (waypoint.held_object or self.segmentation.end_effector).position_slice

    def get_goal_residual(self, waypoint: Waypoint) -> np.ndarray | None:
        """Return the demonstration's remaining offset to the goal at ``waypoint``, or ``None`` if its frame is no goal."""
        controlled_slice = self.get_controlled_slice(waypoint)
        if waypoint.reference_frame is None or waypoint.is_contact or waypoint.reference_frame == controlled_slice:
            return None
        obs = self.segmentation.demo.obs[waypoint.step]
        residual = obs[waypoint.reference_frame] - obs[controlled_slice]
        return residual if norm(residual) < GOAL_DISTANCE * self.segmentation.length_unit else None

    def format_route(self, spec: ObservationSpec) -> str:
        """Format the end effector and the sequence of reference frames, such as ``obs[0:2] to obs[2:4], then obs[4:6]``."""
        frames = [waypoint.reference_frame for waypoint in self.waypoints]
        names = dict.fromkeys("a fixed position" if frame is None else spec.format_slice(frame) for frame in frames)
        return f"{spec.format_slice(self.segmentation.end_effector.position_slice)} to {', then '.join(names)}"

    def state_dict(self) -> dict[str, Any]:
        """Store the extracted plan, so that a saved teacher is independent of later changes to the extraction."""
        demo, model = self.segmentation.demo, self.segmentation.end_effector
        return {
            "demo": [th.tensor(demo.obs), th.tensor(demo.actions)],
            "hand": [_encode_slice(model.position_slice), _encode_slice(model.action_slice), model.gain, model.momentum],
            "unit": self.segmentation.length_unit,
            "keys": [_encode_waypoint(waypoint) for waypoint in self.waypoints],
            "pushes": self.is_pushing,
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        position_bounds, action_bounds, gain, momentum = state["hand"]
        model = EndEffectorModel(slice(*position_bounds), slice(*action_bounds), gain, momentum)
        obs, actions = (tensor.numpy() for tensor in state["demo"])
        segmentation = DemoSegmentation(FlatTrajectory(obs, actions), model, state["unit"], obs[:1])
        return cls(segmentation, tuple(map(_decode_waypoint, state["keys"])), state["pushes"])


def _encode_slice(value: slice | None) -> list[int] | None:
    return None if value is None else [int(value.start), int(value.stop)]


def _encode_waypoint(waypoint: Waypoint) -> list[Any]:
    segment = waypoint.held_object
    held_object = segment and [_encode_slice(segment.position_slice), segment.start, segment.end]
    return [waypoint.step, _encode_slice(waypoint.reference_frame), held_object, waypoint.is_contact]


def _decode_waypoint(values: list[Any]) -> Waypoint:
    step, frame_bounds, held_object, is_contact = values
    segment = held_object and ObjectMotionSegment(slice(*held_object[0]), held_object[1], held_object[2])
    return Waypoint(step, frame_bounds and slice(*frame_bounds), segment, is_contact)


def propose_plans(segmentation: DemoSegmentation, use_pushing: bool) -> list[WaypointPlan]:
    """
    List the plans that are consistent with a demonstration, most likely first.

    :param segmentation: The segmented demonstration
    :param use_pushing: Whether to include pushing plans for objects that stay on a horizontal plane
    :return: No plans if the end effector neither moves an object nor travels to another position
    """
    alternatives, segments = _list_waypoint_alternatives(segmentation), segmentation.segments
    rank_combinations = islice(product(*(range(len(waypoints)) for waypoints in alternatives)), 1000)
    tracking_plans = [
        WaypointPlan(segmentation, tuple(waypoints[rank] for waypoints, rank in zip(alternatives, ranks, strict=True)))
        for ranks in sorted(rank_combinations, key=sum)[:MAX_FRAME_ASSIGNMENTS]
    ]
    if tracking_plans and (via_points := _find_via_points(tracking_plans[0])):
        waypoints = sorted([*tracking_plans[0].waypoints, *via_points], key=lambda waypoint: waypoint.step)
        tracking_plans.insert(1 if segments else 0, WaypointPlan(segmentation, tuple(waypoints)))
    if not (use_pushing and segments and all(_is_planar_motion(segmentation, segment) for segment in segments)):
        return tracking_plans

    gripper_actions = np.delete(segmentation.demo.actions, segmentation.end_effector.action_slice, axis=1)
    uses_gripper = np.ptp(gripper_actions, axis=0).max(initial=0) > 0.5
    if uses_gripper and not all(_is_object_in_front(segmentation, segment) for segment in segments):
        return tracking_plans
    pushing_plans = [replace(plan, is_pushing=True) for plan in tracking_plans[:2]]
    prefers_pushing = not uses_gripper and _has_varying_goal_direction(tracking_plans[0]) and _is_side_contact(segmentation)
    first, second = (pushing_plans, tracking_plans) if prefers_pushing else (tracking_plans, pushing_plans)
    return [first[0], second[0], *first[1:], *second[1:]]


def _list_waypoint_alternatives(segmentation: DemoSegmentation) -> list[list[Waypoint]]:
    """For each keyframe in step order, list one waypoint per plausible reference frame."""
    segments, path = segmentation.segments, segmentation.path
    if not segments:
        # A velocity also correlates with the actions, but it starts at zero and ends near its start.
        if norm(path[-1] - path[0]) < 0.3 * compute_extent(path):
            return [[]]
        motion = ObjectMotionSegment(segmentation.end_effector.position_slice, 0, len(segmentation.demo.actions))
        world_frames = [None] if segmentation.initial_obs[:, motion.position_slice].any() else []
        frames = [*_find_target_landmarks(segmentation, motion, min_approach_fraction=0.4), *world_frames]
        return [[Waypoint(motion.end, frame, None) for frame in frames]]
    alternatives: dict[int, list[Waypoint]] = {}
    for segment in segments:
        tools = [other for other in segments if other.start < segment.start < other.end]
        contact = Waypoint(segment.start, segment.position_slice, tools[-1] if tools else None, is_contact=True)
        alternatives.setdefault(segment.start, [contact])
    for segment in segments:
        # A tool has no target of its own: the object that it moves defines the waypoint.
        if not any(segment.start < other.start < segment.end for other in segments):
            # As a reference frame, the object itself stands for its position at first contact.
            frames = [*_find_target_landmarks(segmentation, segment, min_approach_fraction=0), segment.position_slice, None]
            alternatives.setdefault(segment.end, [Waypoint(segment.end, frame, segment) for frame in frames])
    return [alternatives[step] for step in sorted(alternatives)]


def _find_target_landmarks(
    segmentation: DemoSegmentation, segment: ObjectMotionSegment, min_approach_fraction: float
) -> list[slice]:
    """
    Find the likely targets of a motion: its desired goal, or else landmarks that vary between resets, then the nearest.

    :param min_approach_fraction: Fraction of the motion's displacement by which it must approach a landmark
    """
    obs = segmentation.demo.obs / segmentation.length_unit
    track = obs[:, segment.position_slice]
    min_approach = min_approach_fraction * norm(track[segment.end] - track[segment.start])
    matches = []
    for landmark in segmentation.landmarks:
        start_distance, end_distance = (
            norm(track[step] - obs[segment.end, landmark]) for step in (segment.start, segment.end)
        )
        is_randomized = np.ptp(segmentation.initial_obs[:, landmark], axis=0).max() > 0.1 * segmentation.length_unit
        is_moving = any(
            other.position_slice == landmark and other.start < segment.end <= other.end for other in segmentation.segments
        )
        max_distance = MAX_FRAME_DISTANCE if is_randomized else GOAL_DISTANCE
        if start_distance - end_distance > min_approach and not is_moving and end_distance < max_distance:
            matches.append((not is_randomized, end_distance, landmark))
    desired_goals = [desired for achieved, desired in segmentation.goal_slices if np.allclose(obs[:, achieved], track)]
    return desired_goals or [landmark for _, _, landmark in sorted(matches, key=lambda match: match[:2])[:2]]


def _find_via_points(plan: WaypointPlan) -> list[Waypoint]:
    """Find the randomized landmarks, such as a switch, that the empty end effector passes without moving them."""
    segmentation, via_points = plan.segmentation, []
    used_frames = [waypoint.reference_frame for waypoint in plan.waypoints if waypoint.reference_frame is not None]
    landmark_distances = [
        (landmark, norm(segmentation.demo.obs[:, landmark] - segmentation.path, axis=1)) for landmark in segmentation.landmarks
    ]
    for landmark, distances in sorted(landmark_distances, key=lambda entry: entry[1].min()):
        step = int(distances.argmin())
        if (
            0 < step < plan.waypoints[-1].step
            and distances[step] < VIA_POINT_DISTANCE * segmentation.length_unit
            and np.ptp(segmentation.initial_obs[:, landmark], axis=0).max() > segmentation.length_unit
            and not any(segment.start <= step <= segment.end for segment in segmentation.segments)
            and not any(slices_overlap(landmark, frame) for frame in used_frames)
        ):
            via_points.append(Waypoint(step, landmark, None))
            used_frames.append(landmark)
    return via_points


def _has_varying_goal_direction(plan: WaypointPlan) -> bool:
    """Return whether the horizontal direction from the object to its goal differs widely between initial states."""
    waypoint, initial_obs = plan.waypoints[-1], plan.segmentation.initial_obs
    if waypoint.reference_frame is None or plan.get_goal_residual(waypoint) is None:
        return False
    goal_offsets = (initial_obs[:, waypoint.reference_frame] - initial_obs[:, plan.get_controlled_slice(waypoint)])[:, :2]
    return bool(norm(goal_offsets.mean(0)) < 0.8 * norm(goal_offsets, axis=1).mean())


def _get_segment_positions(segmentation: DemoSegmentation, segment: ObjectMotionSegment) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the object and of the end effector during ``segment``."""
    steps = slice(segment.start, segment.end + 1)
    return segmentation.demo.obs[steps, segment.position_slice], segmentation.path[steps]


def _is_side_contact(segmentation: DemoSegmentation) -> bool:
    """Return whether the end effector stays beside the last object. A towed object shares its position."""
    track, path = _get_segment_positions(segmentation, segmentation.segments[-1])
    return bool(np.median(norm(track - path, axis=1)) > 2 * segmentation.length_unit)


def _is_planar_motion(segmentation: DemoSegmentation, segment: ObjectMotionSegment) -> bool:
    track, _ = _get_segment_positions(segmentation, segment)
    return bool(np.ptp(track[:, 2:], axis=0).sum() < 3 * segmentation.length_unit)


def _is_object_in_front(segmentation: DemoSegmentation, segment: ObjectMotionSegment) -> bool:
    """Return whether the object leads the end effector in the direction of motion, as a pushed object does."""
    track, path = _get_segment_positions(segmentation, segment)
    displacements, offsets = np.diff(track[:, :2], axis=0), (track - path)[1:, :2]
    return bool(np.sum(displacements * offsets) > 1.5 * segmentation.length_unit * norm(displacements, axis=1).sum())
