"""The tracking teacher, which assumes nothing about the meaning of observation and action elements."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch as th

from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.common.vectors import flatten_single
from sb3_pgfdc.teachers.base import Controller, RolloutTeacher, TeacherConfig, TeacherContext
from sb3_pgfdc.teachers.tracking.controller import TrackingController, TrackingGains
from sb3_pgfdc.teachers.tracking.dynamics import LocalDynamicsModel, Trajectory
from sb3_pgfdc.teachers.tracking.lqr import RegulatorController, RegulatorCosts, compute_feedback
from sb3_pgfdc.teachers.tracking.reference import Reference

type Gains = TrackingGains | RegulatorCosts


class TrackingTeacher(RolloutTeacher):
    """
    Follow the demonstration's relations from another initial state, with a model that is fitted to training episodes.

    :param reference: The demonstration and its relations
    :param gains: Parameters of the controller. Their class selects it.
    :param trajectories: Data for the model, at least one episode. The owner may append to this list.
    :param action_bounds: Lower and upper bound of the action space
    :param relations_text: Description of the relations
    :ivar context_weights: Maps 1 and the first observation of an episode to its context, which is empty until tuning begins
    :ivar action_offsets: Maps the context to an offset of each demonstrated action
    """

    name = "tracking"

    def __init__(
        self,
        reference: Reference,
        gains: Gains,
        trajectories: list[Trajectory],
        action_bounds: np.ndarray,
        relations_text: str,
    ) -> None:
        self.reference, self.gains, self.trajectories = reference, gains, trajectories
        self.action_bounds, self.relations_text = action_bounds, relations_text
        self.context_weights = np.zeros((1 + len(reference.is_actuated), 0))
        self.action_offsets = np.zeros((*reference.actions.shape, 0))
        self._make_controller: Callable[[Reference], Controller]
        self._fitted_count = 0

    @classmethod
    def from_context(cls, context: TeacherContext) -> None:
        """Demonstrations do not suffice for this teacher. ``RelationalPolicy`` builds it from its first episodes."""

    @property
    def uses_clock(self) -> bool:
        """Whether the phase is the episode's step, whatever the observation."""
        return not (isinstance(self.gains, TrackingGains) and self.gains.tolerance and self.reference.is_active.any())

    def start_episode(self, obs: Obs, rng: np.random.Generator | None = None) -> Controller:
        if self._fitted_count != len(self.trajectories):
            self._make_controller, self._fitted_count = self._fit_model(), len(self.trajectories)
        actions = self.reference.actions + self.action_offsets @ self.compute_context(flatten_single(obs))
        return self._make_controller(replace(self.reference, actions=actions))

    def compute_context(self, initial_obs: np.ndarray) -> np.ndarray:
        return np.append(1, initial_obs) @ self.context_weights

    def _fit_model(self) -> Callable[[Reference], Controller]:
        if isinstance(self.gains, RegulatorCosts):
            feedback = compute_feedback(self.reference, self.trajectories, self.gains)
            return partial(
                RegulatorController,
                feedback=feedback,
                is_retargeted=self.gains.is_retargeted,
                action_bounds=self.action_bounds,
            )
        model = LocalDynamicsModel(
            self.reference, self.trajectories, self.gains.horizon, uses_velocity=not self.gains.is_direct
        )
        return partial(TrackingController, model=model, gains=self.gains, action_bounds=self.action_bounds)

    def get_description(self) -> str:
        if isinstance(self.gains, TrackingGains) and not self.gains.feedback_gain:
            return "It replays the demonstrated actions."
        relations = f", moving {self.relations_text}" if self.relations_text else ""
        return f"It tracks the demonstration with a learned linear model{relations}."

    def state_dict(self) -> dict[str, Any]:
        return {
            "reference": self.reference.state_dict(),
            "controller": "regulator" if isinstance(self.gains, RegulatorCosts) else "least_squares",
            "gains": asdict(self.gains),
            "trajectories": [[th.tensor(array, dtype=th.float32) for array in trajectory] for trajectory in self.trajectories],
            "action_bounds": th.tensor(self.action_bounds),
            "relations_text": self.relations_text,
            "context_weights": th.tensor(self.context_weights),
            "action_offsets": th.tensor(self.action_offsets),
        }

    @classmethod
    def from_state_dict(cls, state: dict[str, Any], config: TeacherConfig) -> Self:
        teacher = cls(
            Reference.from_state_dict(state["reference"]),
            (RegulatorCosts if state["controller"] == "regulator" else TrackingGains)(**state["gains"]),
            [Trajectory(obs.numpy(), actions.numpy()) for obs, actions in state["trajectories"]],
            state["action_bounds"].numpy(),
            state["relations_text"],
        )
        if "action_offsets" in state:
            teacher.context_weights, teacher.action_offsets = state["context_weights"].numpy(), state["action_offsets"].numpy()
        return teacher
