"""The interface of intrinsic rewards."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_pgfdc.common.transitions import Obs, Transitions, map_obs
from sb3_pgfdc.rewards.counting.discretizer import ObservationDiscretizer
from sb3_pgfdc.rewards.counting.visits import EpisodicVisitTracker

SUCCESS_RATE_WINDOW = 50
PER_STEP_METHODS = {"score", "get_remaining_score", "get_subgoal_probabilities"}


@dataclass(frozen=True, eq=False)
class Task:
    """
    The context that a reward receives when training starts.

    :param observation_space: Space of the observations in each batch
    :param action_space: Space of the actions in each batch
    :param n_envs: Number of parallel environments
    :param demos: The transitions of all demonstrations in episode order, validated against the spaces, or ``None``
    :param device: Device of the model's networks
    :param rng: Random number generator, seeded from the model's seed
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    n_envs: int
    demos: Transitions | None
    device: th.device
    rng: np.random.Generator

    @cached_property
    def visit_tracker(self) -> EpisodicVisitTracker:
        """Episodic visit counts, shared by all rewards of a wrapper."""
        discretizer = ObservationDiscretizer(self.observation_space, self.demos.obs if self.demos else None)
        return EpisodicVisitTracker(discretizer, self.n_envs)

    def tensor(self, values: Obs) -> Any:
        """
        Convert to tensors of the same dtype on the model's device.

        :param values: Array, or dict of arrays
        """
        return map_obs(lambda array: th.as_tensor(array, device=self.device), values)

    def split_steps(self, *columns: Any) -> Iterator[tuple[Any, ...]]:
        """
        Yield the rows of each step of the ``VecEnv``, as one slice per column.

        :param columns: Arrays or tensors with one row per transition of consecutive steps
        """
        return zip(*(column.reshape(-1, self.n_envs, *column.shape[1:]) for column in columns), strict=True)


def check_positive_integer(name: str, value: Any) -> None:
    """Raise ``ValueError`` unless ``value``, the argument of the parameter ``name``, is an integer of at least 1."""
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be an integer of at least 1, got {value!r}.")


class Reward(ABC):
    """
    Base class of intrinsic rewards. Implement ``score``, and pass an instance to ``VecIntrinsicReward``.

    The model's file stores every attribute that has a ``state_dict``, such as a network or an optimizer, and every
    attribute that is listed in ``saved`` or ``state_keys``.

    :param weight: The bonus is ``weight * score``. ``None`` selects the automatic weight: ``auto_weight`` times the reward
        for a success, with the bonuses of an episode capped at half of that reward.
    :param learn_every: Number of environment steps between two rounds of updates
    :param n_updates: Number of calls of ``learn`` per round
    :param batch_size: Number of transitions per call of ``learn``
    :param buffer_size: Number of latest transitions from which batches are sampled
    :cvar name: Key in logs and checkpoints. It defaults to the class name in lower case.
    :cvar needs_demos: Whether the reward requires ``task.demos``
    :cvar auto_weight: Weight relative to the reward for a success, used if ``weight`` is ``None``
    :cvar curious: Whether, with the automatic weight, the score is divided by its running root mean square and annealed
        by the success rate
    :cvar bonus_cap_horizons: Length of the window to which the cap applies, in multiples of ``1 / (1 - gamma)`` steps
    :cvar scores_rollouts: Whether ``score`` accepts several consecutive steps, and returns what separate calls would. Such a
        reward has no remaining score and no subgoals. A subclass that overrides ``score`` does not inherit the value.
    :cvar saved: Attributes that are stored under their own name: arrays, tensors and numbers
    :cvar state_keys: Attributes that are stored under an explicit key, as ``{attribute: key}``
    """

    name: str
    needs_demos: ClassVar[bool] = False
    auto_weight: ClassVar[float] = 1e-3
    curious: ClassVar[bool] = False
    bonus_cap_horizons: ClassVar[float] = math.inf
    scores_rollouts: bool = False
    saved: ClassVar[tuple[str, ...]] = ()
    state_keys: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            cls.name = cls.__name__.lower()
        if "scores_rollouts" not in vars(cls) and PER_STEP_METHODS & vars(cls).keys():
            cls.scores_rollouts = False

    def __init__(
        self,
        weight: float | None = 0.01,
        learn_every: int = 2048,
        n_updates: int = 8,
        batch_size: int = 128,
        buffer_size: int = 16_384,
    ) -> None:
        if weight is not None and not (isinstance(weight, Real) and math.isfinite(weight)):
            raise ValueError(f"weight must be a finite number, got {weight!r}. In YAML write 0.001 or 1.0e-3, not 1e-3.")
        check_positive_integer("learn_every", learn_every)
        check_positive_integer("n_updates", n_updates)
        check_positive_integer("batch_size", batch_size)
        check_positive_integer("buffer_size", buffer_size)
        self.uses_auto_weight = weight is None
        self.weight: float = self.auto_weight if weight is None else float(weight)
        self.learn_every: int = learn_every
        self.n_updates: int = n_updates
        self.batch_size: int = batch_size
        self.buffer_size: int = buffer_size

    @property
    def is_trainable(self) -> bool:
        """Whether the class overrides ``learn``."""
        return type(self).learn is not Reward.learn

    def setup(self, task: Task) -> None:  # noqa: B027
        """
        Initialize networks and counts. Called when a new model starts to train.

        :param task: Spaces, demonstrations, device and random number generator
        """

    def reset(self) -> None:  # noqa: B027
        """Clear the per-episode state. Called when all environments have been reset."""

    @abstractmethod
    def score(self, batch: Transitions) -> np.ndarray | th.Tensor:
        """
        Compute the unweighted intrinsic reward. Each step of the ``VecEnv`` is scored once, in order, without gradients.

        :param batch: Latest transitions; row ``i`` belongs to environment ``i``. With ``scores_rollouts``, further steps may
            follow: row ``t * n_envs + i`` is step ``t`` of environment ``i``.
        :return: One value per row
        """

    def learn(self, batch: Transitions) -> dict[str, float]:
        """
        Run one update.

        :param batch: Transitions sampled from the buffer
        :return: Values to log
        """
        return {}

    def get_remaining_score(self) -> np.ndarray | None:
        """
        Return, per environment, the score that the episode which just ended could still have collected.

        ``None`` makes the trainer estimate it from recent scores, which suits a score that is nonzero at every step.
        """
        return None

    def get_subgoal_probabilities(self) -> np.ndarray | None:
        """Return, per environment, the probability of cloning the steps to a subgoal that was just reached; otherwise 0."""
        return None

    def state_dict(self) -> dict[str, Any]:
        """Return the state to store with the model. NumPy values are converted to tensors."""
        modules = [attribute for attribute, value in vars(self).items() if hasattr(value, "load_state_dict")]
        state = {}
        for attribute in dict.fromkeys([*modules, *self.saved, *self.state_keys]):
            value = getattr(self, attribute)
            if attribute in modules:
                value = value.state_dict()
            elif isinstance(value, np.ndarray | np.generic):
                value = th.tensor(value)
            state[self.state_keys.get(attribute, attribute)] = value
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """
        Restore the state, after ``setup``.

        :param state: Result of ``state_dict``, or a subset of its entries
        """
        attributes = {key: attribute for attribute, key in self.state_keys.items()}
        for key, value in state.items():
            attribute = attributes.get(key, key)
            current = getattr(self, attribute)
            if hasattr(current, "load_state_dict"):
                current.load_state_dict(value)
                continue
            if isinstance(value, th.Tensor):
                value = value.to(current.device) if isinstance(current, th.Tensor) else value.numpy().copy()[()]
            setattr(self, attribute, value)


def update_success_rate(success_rate: float, batch: Transitions) -> float:
    """
    Update an exponential moving average of success over about ``SUCCESS_RATE_WINDOW`` episodes.

    :param success_rate: Previous average
    :param batch: Latest transitions, of which those that end an episode count
    """
    for succeeded in batch.succeeded[batch.dones].tolist():
        success_rate += (succeeded - success_rate) / SUCCESS_RATE_WINDOW
    return success_rate
