"""Flattens nested Dict observations, which SB3 does not support, to one level with keys such as ``achieved_goal.kettle``."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

import gymnasium as gym
from gymnasium import spaces


def _iter_leaves(node: Any, leaf_keys: Container[str] = (), prefix: str = "") -> Iterator[tuple[str, Any]]:
    """
    Yield the dotted key and the value of each leaf of a nested space or observation.

    :param leaf_keys: Keys that are not expanded, since an env may return a tuple for a ``Box``
    """
    for name, child in node.items() if isinstance(node, Mapping | spaces.Dict) else enumerate(node):
        key = f"{prefix}{name}"
        if isinstance(child, Mapping | tuple | list | spaces.Dict | spaces.Tuple) and key not in leaf_keys:
            yield from _iter_leaves(child, leaf_keys, f"{key}.")
        else:
            yield key, child


def is_nested(space: spaces.Space) -> bool:
    """Return whether ``space`` is a Dict that contains a Dict or a Tuple."""
    return isinstance(space, spaces.Dict) and any(isinstance(part, spaces.Dict | spaces.Tuple) for part in space.values())


def flatten_observation(obs: Mapping[str, Any], flat_space: spaces.Dict) -> dict[str, Any]:
    """Convert a nested observation to the keys of ``flat_space``. A flat observation keeps its keys and values."""
    return dict(_iter_leaves(obs, flat_space.spaces))


class FlattenNestedDict(gym.ObservationWrapper, gym.utils.RecordConstructorArgs):
    """
    Replace a nested Dict observation with a one-level Dict. The items of a Tuple get their index as key.

    :param env: Env with a Dict observation space
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        subspaces: dict[str, spaces.Space] = {}
        for key, subspace in _iter_leaves(env.observation_space):
            if key in subspaces:
                raise ValueError(f"Two entries of the nested Dict observation flatten to the key {key!r}. Rename one of them.")
            subspaces[key] = subspace
        self.observation_space = self.flat_space = spaces.Dict(subspaces)

    def observation(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        return flatten_observation(observation, self.flat_space)
