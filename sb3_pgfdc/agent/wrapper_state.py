"""
The state that Gymnasium wrappers accumulate during training, such as the statistics of ``NormalizeObservation``.

It is part of the function that the policy has learned, so it is stored with the model and restored in each new env.
"""

import pickle
from collections import Counter, deque
from collections.abc import Iterator
from copy import deepcopy
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np

# Keys are (wrapper class, index among wrappers of that class, attribute, ...).
type WrapperState = dict[tuple[Any, ...], Any]

# The state of these wrappers does not outlast an episode, or does not affect the agent.
IGNORED_MODULES = (
    "sb3_pgfdc.",
    "stable_baselines3.",
    "rl_zoo3.gym_patches.",
    "gymnasium.wrappers.common.",
    "gymnasium.wrappers.rendering.",
)
MAX_ATTRIBUTE_DEPTH = 3


class WrapperStateTracker(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Report which numeric attributes of the inner wrappers have changed since their construction."""

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.initial_values = {key: pickle.dumps(vars(owner)[key[-1]]) for key, owner in _iter_attributes(env)}

    def get_wrapper_state(self) -> WrapperState:
        values = {key: vars(owner)[key[-1]] for key, owner in _iter_attributes(self.env)}
        return {key: deepcopy(value) for key, value in values.items() if pickle.dumps(value) != self.initial_values.get(key)}


def track_wrapper_state(env: gym.Env) -> gym.Env:
    """Add a ``WrapperStateTracker``, unless no wrapper of ``env`` can have state."""
    return WrapperStateTracker(env) if any(_iter_wrappers(env)) else env


def restore_wrapper_state(env: gym.Env, state: WrapperState, freeze: bool = True) -> gym.Env:
    """
    Copy ``state`` into the wrappers of ``env``, and return ``env``.

    :param env: An env with the wrappers of the run
    :param state: A result of ``WrapperStateTracker.get_wrapper_state``
    :param freeze: Whether to stop the updates of the wrappers that have Gymnasium's ``update_running_mean`` switch
    """
    for prefix, wrapper in _iter_wrappers(env):
        values = {key[len(prefix) :]: value for key, value in state.items() if key[: len(prefix)] == prefix}
        for (*path, name), value in values.items():
            owner = wrapper
            for attribute in path:
                owner = getattr(owner, attribute, None)
            if owner is not None:
                vars(owner)[name] = deepcopy(value)
        if freeze and values and hasattr(wrapper, "update_running_mean"):
            wrapper.update_running_mean = False
    return env


def find_normalizing_wrappers(state: WrapperState) -> set[str]:
    """Return the wrappers in ``state`` whose attribute names indicate running statistics that are not of rewards."""
    paths = {".".join(key[2:]).lower(): key[0] for key in state}
    return {name for path, name in paths.items() if "mean" in path and "return" not in path and "reward" not in path}


def _iter_wrappers(env: gym.Env) -> Iterator[tuple[tuple[str, int], Any]]:
    counts: Counter[str] = Counter()
    while isinstance(env, gym.Wrapper):
        name = type(env).__name__
        if not f"{type(env).__module__}.".startswith(IGNORED_MODULES):
            yield (name, counts[name]), env
            counts[name] += 1
        env = env.env


def _iter_attributes(env: gym.Env) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield the key of each numeric attribute, and the object that has it."""

    def visit_object(prefix: tuple[Any, ...], owner: Any, depth: int) -> Iterator[tuple[tuple[Any, ...], Any]]:
        for name, value in vars(owner).items():
            if _is_numeric(value):
                yield (*prefix, name), owner
            elif depth > 1 and _is_plain_object(value):
                yield from visit_object((*prefix, name), value, depth - 1)

    for prefix, wrapper in _iter_wrappers(env):
        yield from visit_object(prefix, wrapper, MAX_ATTRIBUTE_DEPTH)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, dict | list | tuple | deque):
        return all(map(_is_numeric, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float | np.number | np.bool_ | np.ndarray)


def _is_plain_object(value: Any) -> bool:
    is_part_of_env = isinstance(value, gym.Env | gym.Space | gym.envs.registration.EnvSpec)
    return hasattr(value, "__dict__") and not (is_part_of_env or callable(value) or isinstance(value, ModuleType))
