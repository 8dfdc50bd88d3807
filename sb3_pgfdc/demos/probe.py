"""Short rollouts in an environment, for comparison with demonstrations. They use only ``reset`` and ``step``."""

from collections.abc import Iterable
from copy import deepcopy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.spaces import get_finite_bounds, get_leaf_spaces, is_large_image
from sb3_pgfdc.common.transitions import Obs, get_leaves, index_obs, map_obs
from sb3_pgfdc.demos.episode import Episode


class Rollout(NamedTuple):
    """
    Consecutive steps from the start of an episode.

    :param states: T + 1 observations, as returned by ``EnvProbe.flatten_obs``
    :param actions: T actions
    :param terminated: Whether the environment terminated the episode at the last step
    """

    states: np.ndarray
    actions: np.ndarray
    terminated: bool = False


class CheckResult(NamedTuple):
    """
    Result of a comparison with the environment. It is inconclusive if both fields are ``None``.

    :param fault: The mismatch, its likely cause and the fix
    :param confirmation: What agreed with the environment
    """

    fault: str | None = None
    confirmation: str | None = None

    @property
    def is_conclusive(self) -> bool:
        return bool(self.fault or self.confirmation)


def stack_obs(observations: Iterable[Obs]) -> Obs:
    """
    Stack single observations into a batch.

    :param observations: Arrays, or dicts of arrays
    """
    return map_obs(lambda *rows: np.array(rows), *observations)


class EnvProbe:
    """
    Runs rollouts that respect ``action_masks()``, and counts their steps.

    :param env: Environment that is not used for training
    :ivar step_count: Number of calls to ``env.step`` so far
    """

    def __init__(self, env: gym.Env) -> None:
        self.env = env
        self.step_count = 0
        self._rng = np.random.default_rng(0)
        self._has_masks = env.has_wrapper_attr("action_masks") and not isinstance(env.action_space, spaces.Box)

    def flatten_obs(self, obs: Obs) -> np.ndarray:
        """
        Convert a batch of observations to a float matrix. Images are omitted, because files may store them lossily.

        :param obs: Batch in the environment's observation space
        """
        arrays, leaf_spaces = get_leaves(obs), get_leaf_spaces(self.env.observation_space)
        parts = [
            array.reshape(len(array), -1)
            for array, space in zip(arrays, leaf_spaces, strict=True)
            if not is_large_image(space)
        ]
        return np.hstack([np.empty((len(arrays[0]), 0)), *parts])

    def convert_episode(self, episode: Episode, max_step_count: int) -> Rollout:
        """
        Return the first steps of a demonstration, without a step whose next observation is a placeholder.

        :param episode: Episode in the environment's spaces
        :param max_step_count: Most steps to return
        """
        step_count = min(max_step_count, len(episode) - (not episode.has_final_obs))
        return Rollout(self.flatten_obs(index_obs(episode.obs, slice(step_count + 1))), episode.acts[:step_count])

    def sample_initial_states(self, seeds: Iterable[int]) -> np.ndarray:
        """
        Return the flattened observation of one reset per seed. This takes no steps.

        :param seeds: Reset seeds
        """
        return np.vstack([self.replay_actions(seed, []).states for seed in seeds])

    def replay_actions(self, seed: int, actions: Iterable[Any], skip_masked: bool = False) -> Rollout:
        """
        Apply actions after a reset, until the episode ends or an action is masked.

        :param seed: Reset seed
        :param actions: Actions to apply. A generator is advanced only when its action is due.
        :param skip_masked: Whether to omit a masked action and continue, instead of stopping
        """
        observations, applied_actions, terminated = [deepcopy(self.env.reset(seed=seed)[0])], [], False
        for action in actions:
            if self._has_masks and not self._is_valid(action):
                if skip_masked:
                    continue
                break
            obs, _, terminated, truncated, _ = self.env.step(np.array(action)[()])
            self.step_count += 1
            observations.append(deepcopy(obs))
            applied_actions.append(action)
            if terminated or truncated:
                break
        return Rollout(self.flatten_obs(stack_obs(observations)), np.array(applied_actions), bool(terminated))

    def run_random_actions(self, seed: int, step_count: int) -> Rollout:
        """
        Apply uniformly random valid actions after a reset. The action space must be a ``Box`` or ``Discrete``.

        :param seed: Reset seed
        :param step_count: Most steps to take
        """
        return self.replay_actions(seed, (self._sample_action() for _ in range(step_count)))

    def _get_mask(self) -> np.ndarray:
        mask = self.env.get_wrapper_attr("action_masks")
        return np.hstack(mask() if callable(mask) else mask).astype(bool)

    def _is_valid(self, action: Any) -> bool:
        """Check an action against sb3-contrib's mask layout: one concatenated block per discrete component."""
        space = self.env.action_space
        block_sizes = np.ravel(space.nvec) if isinstance(space, spaces.MultiDiscrete) else np.full(np.size(action), 2)
        block_offsets = np.cumsum(block_sizes) - block_sizes
        return bool(self._get_mask()[block_offsets + np.ravel(action)].all())

    def _sample_action(self) -> Any:
        space = self.env.action_space
        if isinstance(space, spaces.Discrete):
            valid_actions = np.flatnonzero(self._get_mask()) if self._has_masks else np.arange(space.n)
            return self._rng.choice(valid_actions) if len(valid_actions) else 0  # A masked action ends the rollout.
        assert isinstance(space, spaces.Box)
        low, high, _ = get_finite_bounds(space)
        return self._rng.uniform(low, high).reshape(space.shape).clip(space.low, space.high).astype(space.dtype)
