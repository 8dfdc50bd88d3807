"""Controller parameters, and their online tuning from episode success alone."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy

# A search vector holds these parameters on a log scale, then the lift height, then the waypoint offsets.
# Saved teachers store search vectors, so this order is part of the file format.
LOG_SCALED_PARAMETERS = (
    "rigid_radius",
    "playback_speed",
    "tracking_tolerance",
    "slip_threshold",
    "grasp_feedback_gain",
    "gripper_scale",
    "clearance_ratio",
    "push_depth_ratio",
)
LOG_SCALE_STEP = 0.35
PERTURBATIONS_PER_UPDATE = 12
# Optimistic pseudo-counts of successes and failures in the upper confidence bound.
BETA_PRIOR = 3, 1


@dataclass(frozen=True)
class ControllerParameters:
    """
    Parameters of the tracking and pushing controllers. Distances are in ``DemoSegmentation.length_unit``.

    :param waypoint_offsets: Offset added to each waypoint, of shape ``(n_waypoints, n_dims)``
    :param rigid_radius: Distance from a waypoint within which the path translates rigidly with its reference frame
    :param playback_speed: Maximum demonstration steps per environment step near a waypoint
    :param tracking_tolerance: Tracking error above which playback slows down near a waypoint
    :param slip_threshold: Grasp offset above which the object counts as dropped
    :param grasp_feedback_gain: Fraction of the grasp offset to compensate
    :param gripper_scale: Factor on the action elements that do not translate the end effector
    :param clearance_ratio: Radius for circling an object before a push, as a multiple of the contact distance
    :param push_depth_ratio: Depth of the setpoint inside a pushed object, as a multiple of the contact distance
    :param lift_height: Height added halfway between two waypoints
    """

    waypoint_offsets: np.ndarray
    rigid_radius: float = 9.0
    playback_speed: float = 1.5
    tracking_tolerance: float = 1.5
    slip_threshold: float = 7.0
    grasp_feedback_gain: float = 0.8
    gripper_scale: float = 1.0
    clearance_ratio: float = 2.1
    push_depth_ratio: float = 0.7
    lift_height: float = 0.0

    @classmethod
    def make_vector(cls, n_waypoints: int, n_dims: int, **values: float) -> list[float]:
        """Make the search vector that has the given log-scaled ``values`` and the defaults otherwise."""
        log_values = [
            math.log(values[name] / getattr(cls, name)) / LOG_SCALE_STEP if name in values else 0.0
            for name in LOG_SCALED_PARAMETERS
        ]
        return log_values + [0.0] * (1 + n_waypoints * n_dims)

    @classmethod
    def from_vector(cls, vector: list[float], n_dims: int) -> Self:
        """Decode a search vector. Zero gives the defaults, and 1 is a moderate change along any axis."""
        values = {
            name: getattr(cls, name) * np.exp(LOG_SCALE_STEP * log_value)
            for name, log_value in zip(LOG_SCALED_PARAMETERS, vector, strict=False)
        }
        lift, *offsets = vector[len(LOG_SCALED_PARAMETERS) :]
        values.update(grasp_feedback_gain=min(values["grasp_feedback_gain"], 1), lift_height=max(3 * lift, 0))
        return cls(np.reshape(offsets, (-1, n_dims)), **values)


@dataclass(eq=False)
class Candidate:
    """A bandit arm: the index of a plan and a ``ControllerParameters`` search vector, with their episode outcomes."""

    plan_index: int
    vector: list[float]
    success_count: int = 0
    failure_count: int = 0

    @property
    def episode_count(self) -> int:
        return self.success_count + self.failure_count

    def compute_quantile(self, prior: tuple[float, float], level: float) -> float:
        """Compute a quantile of the Beta posterior of the success rate."""
        return scipy.special.betaincinv(prior[0] + self.success_count, prior[1] + self.failure_count, level)

    def state_dict(self) -> dict[str, Any]:
        return {"reading": self.plan_index, "point": self.vector, "wins": self.success_count, "losses": self.failure_count}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        return cls(state["reading"], state["point"], state["wins"], state["losses"])


class BayesUcbTuner:
    """
    A Bayes-UCB bandit over candidates, to which an evolution strategy adds new ones.

    While the best candidate still fails, some episodes use Gaussian perturbations of a center candidate. Each batch of
    perturbations adds a candidate that is shifted from the mean of the failures toward the mean of the successes.

    :param candidates: Initial candidates. The first is the best until outcomes are reported.
    """

    def __init__(self, candidates: list[Candidate]) -> None:
        self.candidates = candidates
        self.initial_count = len(candidates)
        self.perturbations: list[Candidate] = []
        self.center_index = 0

    @property
    def best_candidate(self) -> Candidate:
        """The candidate with the highest lower confidence bound on its success rate."""
        return max(self.candidates, key=lambda candidate: candidate.compute_quantile((0.5, 0.5), 0.2))

    def select_candidate(self, rng: np.random.Generator) -> Candidate:
        """Select a known candidate or a new perturbation for the next training episode."""
        best = self.best_candidate
        has_untried = any(candidate.episode_count == 0 for candidate in self.candidates)
        max_perturbation_probability = 0.6 if best.success_count else 0.8
        if has_untried or rng.random() > min(5 * best.failure_count / best.episode_count, max_perturbation_probability):
            return max(self.candidates, key=lambda candidate: candidate.compute_quantile(BETA_PRIOR, 0.9))
        if not self.perturbations:
            self._update_center(best, rng)
        center = self.candidates[self.center_index]
        return Candidate(center.plan_index, rng.normal(center.vector, 1.0 if best.success_count else 1.5).tolist())

    def _update_center(self, best: Candidate, rng: np.random.Generator) -> None:
        center = self.candidates[self.center_index]
        if not best.success_count:
            # Without any success, each batch restarts from an initial candidate, preferring the likely ones.
            self.center_index = (rng.geometric(0.5) - 1) % self.initial_count
            return
        is_worse = center.compute_quantile((1, 1), 0.9) < best.success_count / (1 + best.episode_count)
        if center.plan_index != best.plan_index or is_worse:
            self.center_index = self.candidates.index(best)

    def report_outcome(self, candidate: Candidate, is_success: bool) -> None:
        """Record the outcome of an episode that used ``candidate``."""
        candidate.success_count += is_success
        candidate.failure_count += not is_success
        if candidate not in self.candidates and candidate.plan_index == self.candidates[self.center_index].plan_index:
            self.perturbations.append(candidate)
        if len(self.perturbations) == PERTURBATIONS_PER_UPDATE:
            self._add_candidate_from_perturbations()

    def _add_candidate_from_perturbations(self) -> None:
        center = self.candidates[self.center_index]
        vectors = np.array([perturbation.vector for perturbation in self.perturbations])
        succeeded = np.array([perturbation.success_count > 0 for perturbation in self.perturbations])
        self.perturbations = []
        if succeeded.all():
            self.candidates.append(Candidate(center.plan_index, vectors.mean(0).tolist()))
        elif succeeded.any():
            step = (1 - succeeded.mean() / 2) * (vectors[succeeded].mean(0) - vectors[~succeeded].mean(0))
            self.candidates.append(Candidate(center.plan_index, (center.vector + step).tolist()))
            self.center_index = len(self.candidates) - 1

    def state_dict(self) -> dict[str, Any]:
        return {
            "arms": [candidate.state_dict() for candidate in self.candidates],
            "trials": [perturbation.state_dict() for perturbation in self.perturbations],
            "centre": int(self.center_index),
            "first": self.initial_count,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.candidates = [*map(Candidate.from_state_dict, state["arms"])]
        self.perturbations = [*map(Candidate.from_state_dict, state["trials"])]
        self.center_index, self.initial_count = state["centre"], state["first"]
