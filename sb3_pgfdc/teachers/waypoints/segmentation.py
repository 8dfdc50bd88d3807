"""Segmentation of a demonstration into object motions, and detection of the static landmarks in its observations."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy
from numpy.linalg import norm

from sb3_pgfdc.teachers.waypoints.end_effector import EndEffectorModel, FlatTrajectory, find_delayed_elements, is_velocity_of
from sb3_pgfdc.teachers.waypoints.spec import ObservationSpec

# Distance thresholds are multiples of this fraction of the workspace diagonal, about 1 cm for a tabletop arm.
LENGTH_UNIT_FRACTION = 1 / 45


@dataclass(frozen=True)
class ObjectMotionSegment:
    """The end effector, or a tool that it holds, moves the object at ``position_slice`` from step ``start`` to ``end``."""

    position_slice: slice
    start: int
    end: int


@dataclass(frozen=True)
class DemoSegmentation:
    """
    One demonstration with the objects and landmarks found in it.

    :param demo: The demonstration, with positions in the world frame
    :param end_effector: Model of the point that the actions control
    :param length_unit: Unit of all distance thresholds, see ``LENGTH_UNIT_FRACTION``
    :param initial_obs: First observations of several episodes, which show what varies between resets
    :param segments: Object motions, ordered by start step
    :param landmarks: Static positions that may be the target of an object or of the end effector
    :param goal_slices: ``(achieved, desired)`` slices of a goal environment
    """

    demo: FlatTrajectory
    end_effector: EndEffectorModel
    length_unit: float
    initial_obs: np.ndarray
    segments: Sequence[ObjectMotionSegment] = ()
    landmarks: Sequence[slice] = ()
    goal_slices: Sequence[tuple[slice, slice]] = ()

    @property
    def path(self) -> np.ndarray:
        """Demonstrated positions of the end effector."""
        return self.demo.obs[:, self.end_effector.position_slice]


def slices_overlap(first: slice, second: slice) -> bool:
    return first.start < second.stop and second.start < first.stop


def compute_extent(positions: np.ndarray) -> float:
    """Compute the diagonal of the bounding box of ``positions``."""
    return float(norm(np.ptp(positions, axis=0)))


def find_relative_elements(
    demo: FlatTrajectory, end_effector: EndEffectorModel, spec: ObservationSpec
) -> list[tuple[int, int, int]]:
    """
    Find the positions that are observed only relative to the end effector, for ``ObservationSpec.relative_elements``.

    Objects are at rest early in an episode, so a relative position then mirrors the motion of the end effector.
    """
    early_obs = demo.obs[: max(len(demo.obs) // 4, 3)]
    path, first_axis = early_obs[:, end_effector.position_slice], end_effector.position_slice.start
    tolerance, all_slices = 0.02 * compute_extent(path), spec.list_slices(end_effector.n_dims)
    absolute_tracks = [0, *(early_obs[:, other] for other in all_slices)]
    elements: list[tuple[int, int, int]] = []
    for candidate, sign in product(all_slices, (1, -1)):
        track = path + sign * early_obs[:, candidate]
        is_redundant = any(np.abs(track - other).max() < tolerance for other in absolute_tracks)
        is_unassigned = all(candidate.start > index for index, _, _ in elements)
        if compute_extent(track) < tolerance and not is_redundant and is_unassigned:
            elements += [(candidate.start + axis, first_axis + axis, sign) for axis in range(end_effector.n_dims)]
    return elements


def segment_demo(
    demo: FlatTrajectory,
    end_effector: EndEffectorModel,
    initial_obs: np.ndarray,
    spec: ObservationSpec,
    max_objects: int | None = None,
) -> DemoSegmentation:
    """
    Find the objects that move in a demonstration, when they move, and the landmarks around them.

    :param demo: Demonstration with positions in the world frame
    :param end_effector: Model of the point that the actions control
    :param initial_obs: First observations of several episodes, in the world frame
    :param spec: Structure of the observation
    :param max_objects: Keep only this many of the most likely objects. ``None`` keeps all.
    """
    path, noise_bound = demo.obs[:, end_effector.position_slice], _estimate_noise_bound(demo)
    extent = compute_extent(np.concatenate([path, initial_obs[:, end_effector.position_slice]]))
    candidates = _list_position_candidates(demo, end_effector, spec, extent)
    demo = _apply_deadband(demo, end_effector, 1.5 * noise_bound)
    # Velocities and angles are zero after a reset, and can resemble a position near the origin.
    starts_at_zero = np.abs(initial_obs).max(0) < 1e-3 * extent + noise_bound
    nonzero_candidates = [candidate for candidate in candidates if starts_at_zero[candidate].sum() < 2]
    goal_slices = spec.list_goal_slices(end_effector.n_dims)

    carried = [] if end_effector.is_acceleration_controlled else _find_carried_objects(demo, path, candidates, extent)
    objects = [segments for segments in carried if segments[0].position_slice in nonzero_candidates]
    achieved_goals = [achieved for achieved, _ in goal_slices if achieved in candidates]
    if achieved_goals and not any(
        np.allclose(demo.obs[:, segments[0].position_slice], demo.obs[:, achieved])
        for segments, achieved in product(objects, achieved_goals)
    ):
        objects = _find_displaced_object(demo, path, achieved_goals, extent, min_displacement=0) or objects
    if not objects and not end_effector.is_acceleration_controlled:
        objects = _find_displaced_object(demo, path, nonzero_candidates, extent, 0.05 * extent) or carried[:1]
    objects = objects[:max_objects]

    all_segments = sorted((segment for segments in objects for segment in segments), key=lambda segment: segment.start)
    object_slices = [segments[0].position_slice for segments in objects]
    static_slices = [
        candidate
        for candidate in nonzero_candidates
        if compute_extent(demo.obs[len(demo.obs) // 4 :, candidate]) < 0.05 * extent
        and norm(demo.obs[:, candidate] - path, axis=1).min() < 2 * extent
        and not any(slices_overlap(candidate, other) for other in object_slices)
    ]
    # One demonstration may cover little of the workspace, so the initial positions of other episodes count too.
    workspace = np.concatenate([path, *(initial_obs[:, other] for other in (end_effector.position_slice, *object_slices))])
    length_unit = LENGTH_UNIT_FRACTION * compute_extent(workspace)
    return DemoSegmentation(
        demo, end_effector, length_unit, initial_obs, all_segments, object_slices + static_slices, goal_slices
    )


def _estimate_noise_bound(demo: FlatTrajectory) -> float:
    """Estimate an upper bound on sensor noise from second differences, to which smooth motion contributes little."""
    return 6 * float(np.median(np.quantile(np.abs(np.diff(demo.obs, 2, axis=0)), 0.25, axis=0)))


def _apply_deadband(demo: FlatTrajectory, end_effector: EndEffectorModel, threshold: float) -> FlatTrajectory:
    """Hold each element, except the end effector's position, until it changes by ``threshold``."""
    obs = demo.obs.copy()
    for step in range(1, len(obs)):
        obs[step] = np.where(np.abs(obs[step] - obs[step - 1]) < threshold, obs[step - 1], obs[step])
    obs[:, end_effector.position_slice] = demo.obs[:, end_effector.position_slice]
    return FlatTrajectory(obs, demo.actions)


def _find_duplicate_elements(demo: FlatTrajectory, extent: float) -> np.ndarray:
    """Return a square mask of the pairs of elements that carry the same time-varying signal, including the diagonal."""
    is_moving = np.ptp(demo.obs[1:], axis=0) > 0.01 * extent
    return is_moving & (scipy.spatial.distance.cdist(demo.obs.T, demo.obs.T, "chebyshev") < 1e-4 * extent) | np.eye(
        len(is_moving), dtype=bool
    )


def _list_position_candidates(
    demo: FlatTrajectory, end_effector: EndEffectorModel, spec: ObservationSpec, extent: float
) -> list[slice]:
    """List the slices that are not the end effector's position or velocity, a stacked frame, a quaternion or a flag."""
    changes, all_slices = np.abs(np.diff(demo.obs, axis=0)), spec.list_slices(end_effector.n_dims)
    is_excluded = find_delayed_elements(demo) | _find_duplicate_elements(demo, extent)[end_effector.position_slice].any(0)
    is_excluded |= changes[2:].max(0) > max(0.3 * extent, 5 * changes[:, end_effector.position_slice].max())
    for candidate in all_slices:
        is_excluded[candidate] |= is_velocity_of(demo, candidate, end_effector.position_slice)
    for candidate in spec.list_slices(4):
        values = demo.obs[:, candidate]
        has_unit_norm = np.abs(norm(values, axis=1) - 1).max() < 1e-4
        is_excluded[candidate] |= has_unit_norm and np.count_nonzero(np.ptp(values, axis=0) > 1e-3) > 1
    return [candidate for candidate in all_slices if not is_excluded[candidate].any()]


def _find_displaced_object(
    demo: FlatTrajectory, path: np.ndarray, candidates: list[slice], extent: float, min_displacement: float
) -> list[list[ObjectMotionSegment]]:
    """
    Find at most one object that is displaced by contact, so that it moves intermittently or not along ``path``.

    It is the candidate nearest to the end effector among those that start at rest and then move by ``min_displacement``.
    """
    matches = []
    for candidate in candidates:
        track = demo.obs[:, candidate]
        rest_step = int(np.argmax(norm(np.diff(track, axis=0), axis=1) < 1e-3 * extent))
        displacements = norm(track[rest_step:] - track[rest_step], axis=1)
        start = rest_step + int(np.argmax(displacements > 0.1 * displacements.max())) - 1
        mean_distance = norm(track - path, axis=1)[start:].mean()
        if displacements.max() > min_displacement and start > rest_step and mean_distance < 0.5 * extent:
            matches.append((mean_distance, ObjectMotionSegment(candidate, start, len(demo.actions))))
    return [[min(matches, key=lambda match: match[0])[1]]] if matches else []


def _find_carried_objects(
    demo: FlatTrajectory, path: np.ndarray, candidates: list[slice], extent: float
) -> list[list[ObjectMotionSegment]]:
    """Find the segments of each object that moves along ``path``. Of overlapping or duplicate slices, the best is kept."""
    is_duplicate = _find_duplicate_elements(demo, extent)
    matches = []
    for candidate in candidates:
        track = demo.obs[:, candidate]
        scored_intervals = [
            (_compute_comovement(track[start : end + 1], path[start : end + 1], extent), start, end)
            for start, end in _find_motion_intervals(track, path)
        ]
        best_score = max((score for score, _, _ in scored_intervals), default=0)
        if best_score > 0.005 * extent:
            intervals = [(start, end) for score, start, end in scored_intervals if score > best_score / 2]
            matches.append((best_score, [ObjectMotionSegment(candidate, start, end) for start, end in intervals]))
    objects, is_assigned = [], np.zeros(len(is_duplicate), bool)
    for _, segments in sorted(matches, key=lambda match: -match[0]):
        if not is_assigned[segments[0].position_slice].any():
            objects.append(segments)
            is_assigned |= is_duplicate[segments[0].position_slice].any(0)
    return objects


def _find_motion_intervals(track: np.ndarray, path: np.ndarray) -> list[tuple[int, int]]:
    """Find the intervals in which ``track`` moves, ignoring the transient after reset and pauses of the end effector."""

    def is_paused(start: int, end: int) -> bool:
        return compute_extent(path[start : end + 1]) < 0.15 * compute_extent(path)

    typical_speed = np.quantile(norm(np.diff(path, axis=0), axis=1), 0.9)
    is_moving = norm(np.diff(track, axis=0), axis=1) > 0.12 * typical_speed
    rest_steps = np.flatnonzero(~is_moving[:-1] & ~is_moving[1:])
    is_moving[: rest_steps[0] if len(rest_steps) else None] = False
    intervals: list[tuple[int, int]] = []
    for start, end in np.flatnonzero(np.diff(is_moving, prepend=False, append=False)).reshape(-1, 2).tolist():
        if intervals and is_paused(intervals[-1][1], start):
            start = intervals.pop()[0]
        intervals.append((start, end))
    if intervals and is_paused(intervals[-1][1], len(path)):
        intervals[-1] = (intervals[-1][0], len(is_moving))
    return intervals


def _compute_comovement(track: np.ndarray, path: np.ndarray, extent: float) -> float:
    """Compute the length of ``track`` minus its motion relative to ``path``, weighted by their proximity."""
    track_steps, path_steps = np.diff(track, axis=0), np.diff(path, axis=0)
    shared_lengths = norm(track_steps, axis=1) - norm(track_steps - path_steps, axis=1)
    proximity = 1 - norm(track - path, axis=1).mean() / extent
    return float(shared_lengths.sum() * proximity) if proximity > 0 else 0.0
