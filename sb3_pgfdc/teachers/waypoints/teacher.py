"""The teacher for arms under Cartesian control, which executes waypoint plans and tunes them online."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.teachers.base import Controller, RolloutTeacher, TeacherConfig, TeacherContext
from sb3_pgfdc.teachers.waypoints.end_effector import PREDICTION_HORIZON, FlatTrajectory, fit_end_effector
from sb3_pgfdc.teachers.waypoints.extraction import PlanSet, extract_plans
from sb3_pgfdc.teachers.waypoints.plans import WaypointPlan
from sb3_pgfdc.teachers.waypoints.pushing import PlanarPushController
from sb3_pgfdc.teachers.waypoints.spec import ObservationSpec
from sb3_pgfdc.teachers.waypoints.tracking import TrajectoryTrackingController
from sb3_pgfdc.teachers.waypoints.tuning import BayesUcbTuner, Candidate, ControllerParameters

# Parameters that keep the demonstration's timing. In sliding contact, slowing down for tracking error is harmful.
DEMO_TIMING_PARAMETERS = {"rigid_radius": 20.0, "playback_speed": 0.9, "tracking_tolerance": 4.0}
REFIT_EPISODE_COUNT = 16


@dataclass
class WaypointController(Controller):
    """Run one candidate for one episode in the environment's units, and record the episode for system identification."""

    spec: ObservationSpec
    plan_controller: TrajectoryTrackingController | PlanarPushController
    candidate: Candidate
    is_exploratory: bool = False
    observations: list[np.ndarray] = field(default_factory=list)
    actions: list[np.ndarray] = field(default_factory=list)

    @property
    def can_label(self) -> bool:
        """Trajectory tracking advances along its path as if its own actions had been taken."""
        return isinstance(self.plan_controller, PlanarPushController)

    def compute_action(self, obs: Obs) -> np.ndarray:
        self.observations.append(self.spec.encode_observation(obs))
        self.actions.append(self.plan_controller.compute_action(self.observations[-1]))
        return self.spec.unscale_action(self.actions[-1])


class WaypointTeacher(RolloutTeacher):
    """
    Object-centric trajectory transfer from a demonstration, with a bandit that selects the plan and its parameters.

    .. warning::
        It requires Cartesian velocity or displacement actions, and positions as consecutive observation elements.

    :param plan_set: Candidate plans
    :param config: Components to enable
    """

    name = "waypoints"

    def __init__(self, plan_set: PlanSet, config: TeacherConfig) -> None:
        self.plan_set, self.config, plans = plan_set, config, plan_set.plans
        self.n_dims = plans[0].segmentation.end_effector.n_dims
        n_waypoints = max(len(plan.waypoints) for plan in plans)
        candidates = [
            Candidate(index, ControllerParameters.make_vector(n_waypoints, self.n_dims)) for index in range(len(plans))
        ]
        tracking_index = next((index for index, plan in enumerate(plans) if not plan.is_pushing), 0)
        demo_timing = ControllerParameters.make_vector(n_waypoints, self.n_dims, **DEMO_TIMING_PARAMETERS)
        candidates.insert(tracking_index + 1, Candidate(tracking_index, demo_timing))
        self.tuner = BayesUcbTuner(candidates)
        self.is_refitted = False
        self.refit_episodes: list[FlatTrajectory] = []

    @classmethod
    def from_context(cls, context: TeacherContext) -> Self | None:
        plan_set = extract_plans(context)
        return None if plan_set is None or plan_set.is_planar_navigation else cls(plan_set, context.config)

    @property
    def best_plan(self) -> WaypointPlan:
        return self.plan_set.plans[self.tuner.best_candidate.plan_index]

    def get_description(self) -> str:
        technique = "Planar pushing" if self.best_plan.is_pushing else "Waypoint tracking"
        return f"{technique} moves {self.best_plan.format_route(self.plan_set.spec)}."

    def start_episode(self, obs: Obs, rng: np.random.Generator | None = None) -> WaypointController:
        spec, best_candidate = self.plan_set.spec, self.tuner.best_candidate
        candidate = best_candidate if rng is None else self.tuner.select_candidate(rng)
        plan, flat_obs = self.plan_set.plans[candidate.plan_index], spec.encode_observation(obs)
        parameters = ControllerParameters.from_vector(candidate.vector, self.n_dims)
        plan_controller = (
            PlanarPushController(plan, parameters, flat_obs)
            if plan.is_pushing
            else TrajectoryTrackingController(plan, parameters, flat_obs, self.config.use_grasp_feedback)
        )
        return WaypointController(spec, plan_controller, candidate, is_exploratory=candidate is not best_candidate)

    def report_outcome(self, controller: Controller, is_success: bool) -> None:
        assert isinstance(controller, WaypointController)
        self.tuner.report_outcome(controller.candidate, is_success)
        if not self.is_refitted and len(controller.actions) > PREDICTION_HORIZON:
            self.refit_episodes.append(FlatTrajectory(np.array(controller.observations), np.array(controller.actions[:-1])))
            if len(self.refit_episodes) == REFIT_EPISODE_COUNT:
                self._add_refitted_candidate()

    def _add_refitted_candidate(self) -> None:
        """Refit the end-effector model on training episodes: a demonstration that is mostly in contact biases it."""
        plan, demo_model = self.best_plan, self.best_plan.segmentation.end_effector
        model = fit_end_effector(self.refit_episodes, demo_model.position_slice, demo_model.action_slice)
        self.is_refitted = True
        if not model.is_acceleration_controlled and model.gain > 0:
            self.tuner.candidates.append(Candidate(len(self.plan_set.plans), self.tuner.best_candidate.vector))
            self.plan_set.plans.append(replace(plan, segmentation=replace(plan.segmentation, end_effector=model)))

    def state_dict(self) -> dict[str, Any]:
        return {**self.plan_set.state_dict(), "search": self.tuner.state_dict(), "refitted": self.is_refitted}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], config: TeacherConfig) -> Self:
        teacher = cls(PlanSet.from_state_dict(state), config)
        teacher.tuner.load_state_dict(state["search"])
        teacher.is_refitted = state["refitted"]
        return teacher
