"""The teacher interface. To add a teacher, subclass one of its two roles and list the class in ``TEACHER_CLASSES``."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.demos.episode import Episode


@dataclass(frozen=True)
class TeacherConfig:
    """
    Components of the teachers that can be disabled, for ablations.

    :param use_pushing: Whether the waypoint teacher considers planar pushing besides tracking the demonstrated path
    :param use_grasp_feedback: Whether the waypoint teacher compensates for the offset of a held object
    :param use_collision_mapping: Whether the grid planner adds collisions to its occupancy grid
    """

    use_pushing: bool = True
    use_grasp_feedback: bool = True
    use_collision_mapping: bool = True

    @classmethod
    def from_kwargs(cls, teacher_kwargs: dict[str, Any]) -> Self:
        """Build a config from the ``teacher_kwargs`` of ``GuidedPolicy``, raising ``ValueError`` for an invalid entry."""
        field_types = {field.name: type(field.default) for field in fields(cls)}
        for name, value in teacher_kwargs.items():
            if name not in field_types:
                raise ValueError(f"`teacher_kwargs` has the unknown key {name!r}. Valid keys: {', '.join(field_types)}.")
            if not isinstance(value, field_types[name]):
                raise ValueError(f"`teacher_kwargs[{name!r}]` must be a {field_types[name].__name__}, got {value!r}.")
        return cls(**teacher_kwargs)


@dataclass(frozen=True, eq=False)
class TeacherContext:
    """
    What a teacher is built from. Observations and actions are in the environment's own units.

    :param observation_space: Observation space of the environment
    :param action_space: Action space of the environment
    :param demos: At least one episode, validated against both spaces
    :param initial_obs: Batch of first observations of the environment
    :param config: Components to enable
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    demos: Sequence[Episode]
    initial_obs: Obs
    config: TeacherConfig


class Teacher(ABC):
    """
    A source of training data for the network: of episodes (``RolloutTeacher``) or action labels (``LabelingTeacher``).

    :cvar name: Unique identifier. It is stored in saved models, so it must never change.
    """

    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def from_context(cls, context: TeacherContext) -> Self | None:
        """Build the teacher, or return ``None`` if the task does not meet its assumptions."""


class LabelingTeacher(Teacher):
    """A teacher that labels the states that the network visits, as the expert in DAgger does. It is not saved."""

    @abstractmethod
    def label_actions(self, obs: Any, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """
        Label a batch of observations.

        :param obs: Observations in the environment's own units
        :param rng: Generator for stochastic labels
        :return: An action for each observation, and a mask of the observations whose label is valid
        """


class Controller(ABC):
    """
    A teacher's feedback controller for one episode of one environment.

    :ivar is_exploratory: Whether it deviates from the teacher's best known behavior. Such an episode does not count
        toward the teacher's success rate.
    :ivar final_phase_steps: Number of steps that it has spent at the end of its reference trajectory, if it has one
    """

    is_exploratory: bool = False
    final_phase_steps: int = 0

    @property
    def can_label(self) -> bool:
        """Whether its actions are valid labels in an episode that another policy controls."""
        return True

    @abstractmethod
    def compute_action(self, obs: Obs) -> np.ndarray:
        """Compute the action for the episode's next observation, starting with its first. Both are unbatched and unscaled."""


class RolloutTeacher(Teacher):
    """
    A teacher that controls whole episodes. ``GuidedPolicy`` stores it, and uses it until the network matches it.

    :cvar accepts_exploration_episodes: Whether successful episodes of an untrained policy may replace demonstrations
    """

    accepts_exploration_episodes: ClassVar[bool] = False

    @abstractmethod
    def start_episode(self, obs: Obs, rng: np.random.Generator | None = None) -> Controller:
        """
        Create the controller for an episode. Episodes of several environments may run concurrently.

        :param obs: First observation of the episode
        :param rng: Given in training, where the teacher may explore and adapt. With ``None`` it must use its best
            behavior and remain unchanged.
        """

    def report_outcome(self, controller: Controller, is_success: bool) -> None:
        """Learn from a completed training episode of ``controller``. Interrupted episodes are not reported."""

    @abstractmethod
    def get_description(self) -> str:
        """Describe in one sentence, for the run's summary, the technique and the observation elements that it uses."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """Return the complete state under explicit keys. It must load with ``torch.load(weights_only=True)``."""

    @classmethod
    @abstractmethod
    def from_state_dict(cls, state: dict[str, Any], config: TeacherConfig) -> Self:
        """Restore a teacher from the result of ``state_dict``, without the demonstrations or the environment."""
