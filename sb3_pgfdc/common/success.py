"""
Success flags, user-defined success criteria and episode summaries.

``success_evidence`` derives the reported success rate from these, and ``success_heuristic`` the estimate that training uses.
"""

import inspect
import pkgutil
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import gymnasium as gym
import numpy as np

SUCCESS_KEYS = ("is_success", "success")
CRITERION_SIGNATURE = "(obs, reward, terminated, truncated, info) -> bool"

# Stored key -> field of EpisodeOutcome. The keys are part of the format of saved agents.
_STORED_OUTCOME_FIELDS = {
    "total": "episode_return",
    "steps": "length",
    "last": "final_reward",
    "low": "min_reward",
    "high": "max_reward",
    "changes": "reward_change_count",
    "terminated": "terminated",
    "flag": "success_flag",
}


def parse_flag(value: Any) -> bool | None:
    """
    Convert a value to a success flag.

    :param value: A boolean, 0 or 1, or an array of these. An array is true if all of its elements are.
    :return: ``None`` for any other value, such as a fraction, a count or a string
    """
    if isinstance(value, bool | np.bool_):
        return bool(value)
    try:
        array = np.asarray(value)
    except ValueError:  # A ragged sequence.
        return None
    is_boolean = array.size > 0 and array.dtype.kind in "biuf" and ((array == 0) | (array == 1)).all()
    return bool(array.all()) if is_boolean else None


def _get_flag_value(info: Mapping[str, Any]) -> Any:
    return next((info[key] for key in SUCCESS_KEYS if info.get(key) is not None), None)


def read_success_flag(info: Mapping[str, Any]) -> bool | None:
    """
    Read ``info["is_success"]``, or else ``info["success"]``.

    :param info: The ``info`` of one step
    :return: ``None`` if the entry is missing or is not boolean
    """
    return parse_flag(_get_flag_value(info))


@dataclass(frozen=True)
class EpisodeOutcome:
    """
    Summary of the task rewards and success flags of one episode.

    :param episode_return: Sum of the rewards
    :param length: Number of steps
    :param final_reward: Reward of the last step
    :param min_reward: Lowest reward before the last step; 0 for an episode of one step
    :param max_reward: Highest reward before the last step; 0 for an episode of one step
    :param reward_change_count: Number of steps whose reward differs from that of the previous step
    :param terminated: Whether the episode was terminated rather than truncated
    :param success_flag: Success flag of the last step, or ``None`` if that step had none
    :param any_step_flag: Whether the flag was true at any step, or ``None`` if no step had one or it was not recorded
    :param has_invalid_flag: Whether the flag's entry in ``info`` had a non-boolean value at any step
    """

    episode_return: float
    length: int
    final_reward: float
    min_reward: float
    max_reward: float
    reward_change_count: int
    terminated: bool
    success_flag: bool | None = None
    any_step_flag: bool | None = None
    has_invalid_flag: bool = False

    @classmethod
    def from_rewards(cls, rewards: Sequence[float] | np.ndarray, terminated: bool, success_flag: bool | None = None) -> Self:
        """
        Summarize an episode.

        :param rewards: Task reward of each step
        :param terminated: Whether the episode was terminated rather than truncated
        :param success_flag: Success flag of the last step, if any
        """
        values = np.asarray(rewards, np.float32)
        earlier_rewards = values[:-1] if len(values) > 1 else np.zeros(1)
        return cls(
            episode_return=float(np.sum(rewards, dtype=float)),
            length=len(values),
            final_reward=float(values[-1]),
            min_reward=float(earlier_rewards.min()),
            max_reward=float(earlier_rewards.max()),
            reward_change_count=int(np.count_nonzero(np.diff(values))),
            terminated=bool(terminated),
            success_flag=None if success_flag is None else bool(success_flag),
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """
        Restore the outcome of a demonstration.

        :param stored: Result of ``to_dict``
        """
        return cls(**{field: stored[key] for key, field in _STORED_OUTCOME_FIELDS.items()})

    def to_dict(self) -> dict[str, Any]:
        """Serialize the outcome of a demonstration. Demonstrations have no per-step flags, so these are not stored."""
        return {key: getattr(self, field) for key, field in _STORED_OUTCOME_FIELDS.items()}


class OutcomeRecorder:
    """Builds the ``EpisodeOutcome`` of one episode, including the flags of the steps before the last."""

    def __init__(self) -> None:
        self._rewards: list[float] = []
        self._final_flag: bool | None = None
        self._any_step_flag: bool | None = None
        self._has_invalid_flag = False

    def add_step(self, reward: Any, info: Mapping[str, Any]) -> None:
        """
        Record one step.

        :param reward: Task reward
        :param info: The step's ``info``
        """
        self._rewards.append(float(reward))
        value = _get_flag_value(info)
        self._final_flag = None if value is None else parse_flag(value)
        if self._final_flag is not None:
            self._any_step_flag = self._any_step_flag or self._final_flag
        elif value is not None:
            self._has_invalid_flag = True

    def get_outcome(self, terminated: bool) -> EpisodeOutcome:
        """
        Summarize the recorded steps.

        :param terminated: Whether the episode was terminated rather than truncated
        """
        outcome = EpisodeOutcome.from_rewards(self._rewards, terminated, self._final_flag)
        return replace(outcome, any_step_flag=self._any_step_flag, has_invalid_flag=self._has_invalid_flag)


def _load_criterion_function(criterion: str | Callable[..., Any]) -> Callable[..., Any] | None:
    """Return the function that ``criterion`` is or names, or ``None`` if it is a key of ``info``."""
    function = criterion
    if isinstance(criterion, str):
        if not re.fullmatch(r"[\w.]+:[\w.]+", criterion):
            return None
        try:
            function = pkgutil.resolve_name(criterion)
        except (AttributeError, ImportError, ValueError) as error:
            raise ValueError(
                f"Cannot import the success criterion {criterion!r}: {error}. Pass module:function, or a key of info."
            ) from error
    try:
        inspect.signature(function).bind(*range(5))  # type: ignore[arg-type]
    except TypeError as error:
        raise ValueError(f"The success criterion {criterion!r} must be a function {CRITERION_SIGNATURE}: {error}.") from error
    return function  # type: ignore[return-value]


class SuccessWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Replaces the environment's success flag with a user-defined criterion, which it writes to ``info["is_success"]``.

    :param env: Environment to wrap
    :param criterion: A key of ``info`` that holds a boolean, or a function ``(obs, reward, terminated, truncated, info)
        -> bool`` of the values that ``step`` returned, or the name of such a function as ``"module:function"``.
        A step whose ``info`` lacks the key gets no flag.
    """

    def __init__(self, env: gym.Env, criterion: str | Callable[..., Any]) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, criterion=criterion, _disable_deepcopy=True)
        gym.Wrapper.__init__(self, env)
        self._criterion = criterion
        self._function = _load_criterion_function(criterion)
        self._warn_if_missing = True

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if self._function is not None:
            value = self._function(obs, reward, terminated, truncated, info)
        elif (value := info.get(str(self._criterion))) is None:
            if self._warn_if_missing and (terminated or truncated):
                self._warn_if_missing = False
                warnings.warn(
                    f"The success key {self._criterion!r} was not in info at any step of the first episode. The keys of "
                    f"the last step are {list(info)}. Check --success, unless the env sets this key only on success.",
                    stacklevel=1,
                )
            # The environment's own flag must not be mistaken for the criterion.
            return obs, reward, terminated, truncated, {key: info[key] for key in info if key not in SUCCESS_KEYS}
        self._warn_if_missing = False
        if (is_success := parse_flag(value)) is None:
            raise ValueError(
                f"The success criterion {self._criterion!r} must give a boolean, 0 or 1, got {value!r}. To apply a "
                f"threshold, pass --success module:function with a function {CRITERION_SIGNATURE}."
            )
        return obs, reward, terminated, truncated, {**info, "is_success": is_success}
