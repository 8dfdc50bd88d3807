"""The interface through which the rest of the package uses an env family, such as MiniGrid or Atari."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.success import EpisodeOutcome
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.envs.nested import flatten_observation

SuccessRule = Callable[[EpisodeOutcome], bool]


def iter_wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    """Yield the wrappers of ``env``, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


class ObservationConverter:
    """
    Converts the raw observations of one episode as the env's wrappers did during training.

    :param observation_space: Observation space of the policy
    """

    def __init__(self, observation_space: spaces.Space) -> None:
        self.observation_space = observation_space

    def convert_observation(self, obs: Any, last_action: Any = None, mission: str | None = None) -> Any:
        """
        Convert the next observation of the episode. One that is already converted is returned unchanged.

        :param obs: Observation of a single env
        :param last_action: Action that led to ``obs``; ``None`` for the first observation
        :param mission: Mission text to use if ``obs`` contains none
        """
        if not isinstance(obs, dict):
            return obs
        if isinstance(self.observation_space, spaces.Dict):
            return flatten_observation(obs, self.observation_space)
        return obs.get("image", obs)


class EnvAdapter:
    """
    The behavior that is specific to an env family. The base class serves every env that belongs to none.

    To add a family, override the methods that differ and add an instance to ``registry.ADAPTERS``.

    :cvar name: Name of the family
    :cvar has_time_limit: Whether the family's envs truncate episodes without a ``TimeLimit`` wrapper
    :cvar deterministic_actions: Whether a model without stored metadata should act deterministically
    """

    name = "default"
    has_time_limit = False
    deterministic_actions = True

    def matches_env(self, env: gym.Env) -> bool:
        """Return whether ``env`` belongs to the family."""
        return False

    def wrap_env(self, env: gym.Env) -> gym.Env:
        """Apply the family's standard preprocessing. This must be idempotent."""
        return env

    def get_policy_choices(self, env: gym.Env) -> tuple[str, ...]:
        """Return the family-specific values of ``--policy`` that ``env`` supports. This may reset ``env``."""
        return ()

    def select_preset(self, env: gym.Env, algo: str, policy: str | None = None) -> str | None:
        """
        Select the family's hyperparameter preset. This may reset ``env``.

        :param env: Env returned by ``wrap_env``
        :param algo: RL Zoo's name of the algorithm
        :param policy: ``"general"``, one of ``get_policy_choices``, or ``None`` for the default
        :return: Name of the preset, or ``None`` if it should be selected from the env's spaces
        """
        if policy not in (None, "general"):
            raise ValueError(
                f"policy={policy!r} does not support this env with algo={algo!r}. Choose general; or, on MiniGrid's partial "
                "view, route with any algorithm or map with ppo."
            )
        return None

    def get_mission(self, env: gym.Env) -> str | None:
        """Return the text instruction of the current episode, even if a wrapper removes it from the observation."""
        return None

    def get_constant_mission(self, env: gym.Env) -> str | None:
        """Return the text instruction if it is the same in every episode. This may reset ``env``."""
        return None

    def get_success_rule(self, env: gym.Env) -> SuccessRule | None:
        """Return the family's success criterion, or ``None`` unless it is known to hold for ``env`` and its wrappers."""
        return None

    def solve_episode(self, env: gym.Env, seed: int) -> list[int]:
        """Plan actions that solve the episode that starts with ``env.reset(seed=seed)``."""
        raise ValueError(
            f"The solver is for MiniGrid envs, got {env.unwrapped}. Record from the keyboard, a model or a function."
        )

    def get_action_keys(self, env: gym.Env) -> list[tuple[str, str]]:
        """Return the keyboard key and the name of each discrete action, or an empty list if the family defines none."""
        return []

    def render_observations(self, observations: np.ndarray, image_size: int) -> list[np.ndarray] | None:
        """Render a batch as RGB images of up to ``image_size`` pixels, or return ``None`` if it is not the family's."""
        return None

    # A family may augment observations with features computed from the episode's history. Only the policy receives those
    # features: demonstration files and intrinsic rewards use the observation without them.

    def matches_space(self, observation_space: spaces.Space) -> bool:
        """Return whether ``observation_space`` is the family's augmented space. The methods below apply only to that."""
        return False

    def get_reward_space(self, observation_space: spaces.Space) -> spaces.Space:
        """Return the space without the augmentation."""
        return observation_space

    def get_reward_observation(self, obs: Any) -> Any:
        """Return an observation, or a batch, without the augmentation."""
        return obs

    def get_loop_observation(self, obs: Any) -> Any:
        """Return the part of a batch that identifies a state for loop removal."""
        return obs

    def convert_episode(self, episode: Episode) -> Episode:
        """Add the augmentation to an episode whose observations are in ``get_reward_space``."""
        return episode

    def make_converter(self, observation_space: spaces.Space) -> ObservationConverter:
        """Create the converter for one episode of a loaded policy with this ``observation_space``."""
        return ObservationConverter(observation_space)
