"""Removes all structure from the order of an environment's observation and action elements."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class ShuffleElements(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Flatten and permute the observation, permute the action, and flip the sign of some action elements.

    :param env: Environment whose actions are in ``[-1, 1]``
    :param seed: Seed of the permutations and the signs
    """

    def __init__(self, env: gym.Env, seed: int = 0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, seed=seed)
        super().__init__(env)
        rng = np.random.default_rng(seed)
        observation_size = spaces.flatdim(env.observation_space)
        self.observation_order = rng.permutation(observation_size)
        self.action_order = rng.permutation(spaces.flatdim(env.action_space))
        self.action_signs = rng.choice(np.array([-1, 1], np.float32), len(self.action_order))
        self.observation_space = spaces.Box(-np.inf, np.inf, (observation_size,), np.float32)

    def shuffle_observation(self, observation: Any) -> np.ndarray:
        """Convert an observation of the inner environment."""
        return np.asarray(spaces.flatten(self.env.observation_space, observation), np.float32)[self.observation_order]

    def shuffle_action(self, action: np.ndarray) -> np.ndarray:
        """Return the action that ``step()`` passes to the inner environment as ``action``."""
        return (action * self.action_signs)[np.argsort(self.action_order)]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self.shuffle_observation(observation), info

    def step(self, action: np.ndarray) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action[self.action_order] * self.action_signs)
        return self.shuffle_observation(observation), reward, terminated, truncated, info
