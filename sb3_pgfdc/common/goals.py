"""Rewards of goal-conditioned environments, which implement ``compute_reward(achieved_goal, desired_goal, info)``."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sb3_pgfdc.common.transitions import Obs

GOAL_KEYS = ("achieved_goal", "desired_goal")
# Values of every info entry in the probe calls. They differ in sign, in truth value and relative to any usual threshold.
PROBE_VALUES = (0.0, 1e9, -1e9)


class _ProbeInfo(dict):
    """An ``info`` that returns ``value`` for every key and records whether it was read."""

    def __init__(self, value: float) -> None:
        super().__init__()
        self.value, self.was_read = value, False

    def __getitem__(self, key: Any) -> float:
        self.was_read = True
        return self.value

    def __contains__(self, key: object) -> bool:
        self.was_read = True
        return True

    def __iter__(self) -> Iterator[Any]:
        self.was_read = True
        return iter(())

    def __bool__(self) -> bool:
        return True

    def get(self, key: Any, default: Any = None) -> float:
        return self[key]


def _has_goals(obs: Obs) -> bool:
    return isinstance(obs, dict) and set(GOAL_KEYS) <= obs.keys()


def _compute_batch_rewards(
    compute_reward: Callable[..., Any], obs: Obs, infos: Sequence[Mapping[str, Any]]
) -> np.ndarray | None:
    """Call ``compute_reward`` as ``HerReplayBuffer`` does. Return ``None`` if it does not support batches."""
    try:
        rewards = np.asarray(compute_reward(*(obs[key] for key in GOAL_KEYS), np.array(infos, dtype=object)))
    except AttributeError, LookupError, TypeError, ValueError:
        return None
    return rewards if rewards.shape == (len(infos),) else None


def reward_depends_on_info(compute_reward: Callable[..., Any], obs: Obs) -> bool:
    """
    Check whether ``compute_reward`` reads its ``info`` argument.

    :param compute_reward: The environment's method, or a function that forwards the call to a worker process
    :param obs: Batch of observations
    """
    if not _has_goals(obs):
        return False
    probes = [_ProbeInfo(value) for value in PROBE_VALUES]
    row_count = len(obs[GOAL_KEYS[0]])
    first, *others = (_compute_batch_rewards(compute_reward, obs, [probe] * row_count) for probe in probes)
    # A worker process reads a copy of the probe, so only its results reveal the dependence.
    return any(probe.was_read for probe in probes) or not all(np.array_equal(first, other) for other in others)  # type: ignore[arg-type]


def compute_goal_rewards(
    compute_reward: Callable[..., Any], obs: Obs, infos: Sequence[Mapping[str, Any]] | None = None
) -> np.ndarray | None:
    """
    Compute the reward of the step that led to each observation.

    :param compute_reward: The environment's method, or a function that forwards the call to a worker process
    :param obs: Batch of observations
    :param infos: The ``info`` of each step, or ``None`` if they were not stored
    :return: One reward per observation. ``None`` if ``obs`` has no goals, if ``compute_reward`` does not support
        batches, or if it reads ``info`` and ``infos`` is ``None``.
    """
    if not _has_goals(obs) or (infos is None and reward_depends_on_info(compute_reward, obs)):
        return None
    return _compute_batch_rewards(compute_reward, obs, [{}] * len(obs[GOAL_KEYS[0]]) if infos is None else infos)
