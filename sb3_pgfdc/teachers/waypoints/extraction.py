"""The pipeline from demonstrations to waypoint plans: system identification, segmentation and frame assignment."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np
from numpy.linalg import norm

from sb3_pgfdc.common.success_heuristic import looks_like_failure
from sb3_pgfdc.teachers.base import TeacherContext
from sb3_pgfdc.teachers.waypoints.end_effector import EndEffectorModel, FlatTrajectory, find_end_effectors
from sb3_pgfdc.teachers.waypoints.plans import WaypointPlan, propose_plans
from sb3_pgfdc.teachers.waypoints.segmentation import DemoSegmentation, find_relative_elements, segment_demo
from sb3_pgfdc.teachers.waypoints.spec import ObservationSpec, flatten_observation, has_vector_spaces

# Shared by all demonstrations, because evaluating each plan takes training episodes.
MAX_PLANS = 12
MIN_DEMO_STEPS = 3
# In length units: how far the end effector rises after releasing an object in a synthesized demonstration.
RETREAT_HEIGHT = 10


@dataclass
class PlanSet:
    """
    Candidate plans for one task.

    :param spec: Structure of the observations that the plans index
    :param plans: Plans from all demonstrations, most likely first
    """

    spec: ObservationSpec
    plans: list[WaypointPlan]

    @property
    def is_planar_navigation(self) -> bool:
        """Whether the task is to move a point in the plane to a single target."""
        return self.plans[0].segmentation.end_effector.n_dims == 2 and len(self.plans[0].waypoints) == 1

    def state_dict(self) -> dict[str, Any]:
        return {"layout": self.spec.state_dict(), "readings": [plan.state_dict() for plan in self.plans]}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        return cls(ObservationSpec.from_state_dict(state["layout"]), [*map(WaypointPlan.from_state_dict, state["readings"])])


def extract_plans(context: TeacherContext) -> PlanSet | None:
    """Extract plans, or return ``None`` if no successful demonstration shows Cartesian control toward an object or goal."""
    demos = [
        demo
        for demo in context.demos
        if len(demo) >= MIN_DEMO_STEPS and not (demo.outcome and looks_like_failure(demo.outcome))
    ]
    if not demos or not has_vector_spaces(context.observation_space, context.action_space):
        return None
    spec = ObservationSpec.from_spaces(context.observation_space, context.action_space)
    flat_demos = [FlatTrajectory(flatten_observation(demo.obs), spec.scale_action(demo.acts)) for demo in demos[:MAX_PLANS]]
    initial_obs = np.concatenate([flatten_observation(context.initial_obs), [demo.obs[0] for demo in flat_demos]])
    for end_effector in find_end_effectors(flat_demos, spec):
        spec = replace(spec, relative_elements=find_relative_elements(flat_demos[0], end_effector, spec))
        plans_by_demo = [
            _extract_demo_plans(demo, end_effector, initial_obs, spec, context.config.use_pushing) for demo in flat_demos
        ]
        plans = [plan for same_rank in zip_longest(*plans_by_demo) for plan in same_rank if plan is not None]
        plan_set = PlanSet(spec, plans[:MAX_PLANS])
        # Only the grid planner handles acceleration control.
        if plans and (plan_set.is_planar_navigation or not end_effector.is_acceleration_controlled):
            return plan_set
    return None


def _extract_demo_plans(
    demo: FlatTrajectory, end_effector: EndEffectorModel, initial_obs: np.ndarray, spec: ObservationSpec, use_pushing: bool
) -> list[WaypointPlan]:
    demo, initial_obs = FlatTrajectory(spec.to_world_frame(demo.obs), demo.actions), spec.to_world_frame(initial_obs)
    segmentation = segment_demo(demo, end_effector, initial_obs, spec)
    plans = propose_plans(segmentation, use_pushing)
    if len({segment.position_slice.start for segment in segmentation.segments}) > 1:
        # The less likely objects may be false detections.
        plans[2:2] = propose_plans(segment_demo(demo, end_effector, initial_obs, spec, max_objects=1), use_pushing)[:1]
    if extended_demo := _extend_to_all_goals(segmentation):
        plans[:0] = propose_plans(segment_demo(extended_demo, end_effector, initial_obs, spec), use_pushing)[:2]
    return plans


def _extend_to_all_goals(segmentation: DemoSegmentation) -> FlatTrajectory | None:
    """
    Synthesize a demonstration that repeats the last pick-and-place motion for each goal object that was not moved.

    Only the positions of the end effector, the objects and their goals are valid in the result.

    :return: ``None`` unless the demonstration moves some but not all objects of a 3-D goal environment
    """
    demo, model, segments = segmentation.demo, segmentation.end_effector, segmentation.segments
    moved_objects = [segment.position_slice for segment in segments]
    remaining_pairs = [pair for pair in segmentation.goal_slices if pair[0] not in moved_objects]
    demo_pair = next((pair for pair in segmentation.goal_slices if moved_objects and pair[0] == moved_objects[-1]), None)
    if demo_pair is None or not remaining_pairs or model.n_dims != 3:
        return None
    segment = segments[-1]
    approach_start = max((other.end for other in segments[:-1] if other.end < segment.start), default=0)
    obs, actions = list(demo.obs[: segment.end + 1]), list(demo.actions[: segment.end])

    def append_linear_motion(displacement: np.ndarray, gripper_action: np.ndarray, *carried_objects: slice) -> None:
        n_steps = int(norm(displacement) / (0.7 * model.displacement_per_action)) + 1
        for _ in range(n_steps):
            obs.append(obs[-1].copy())
            actions.append(gripper_action.copy())
            actions[-1][model.action_slice] = displacement / n_steps / model.displacement_per_action
            for position_slice in (model.position_slice, *carried_objects):
                obs[-1][position_slice] += displacement / n_steps

    demo_object, demo_goal = held_object, held_goal = demo_pair
    release_action = demo.actions[approach_start]
    for next_object, next_goal in remaining_pairs:
        append_linear_motion(obs[-1][held_goal] - obs[-1][held_object], actions[-1], held_object)
        for _ in range(2 + round(2 * model.lag_steps)):
            append_linear_motion(np.zeros(3), release_action)
        append_linear_motion(np.array([0, 0, RETREAT_HEIGHT * segmentation.length_unit]), release_action)
        # Give the next object the start and goal of the demonstrated one, so that the same path applies.
        for row in obs:
            row[next_object], row[next_goal] = demo.obs[segment.start, demo_object], demo.obs[segment.end, demo_goal]
        append_linear_motion(segmentation.path[approach_start] - obs[-1][model.position_slice], release_action)
        for step in range(approach_start + 1, segment.end + 1):
            obs.append(obs[-1].copy())
            obs[-1][model.position_slice] = segmentation.path[step]
            obs[-1][next_object] = demo.obs[max(step, segment.start), demo_object]
            actions.append(demo.actions[step - 1])
        held_object, held_goal = next_object, next_goal
    return FlatTrajectory(np.array(obs), np.array(actions))
