"""The list of env families, and the lookups in it."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_pgfdc.envs.adapter import EnvAdapter
from sb3_pgfdc.envs.atari import AtariAdapter
from sb3_pgfdc.envs.minigrid.adapter import MiniGridAdapter

ADAPTERS: list[EnvAdapter] = [MiniGridAdapter(), AtariAdapter()]


def get_adapter(env: gym.Env) -> EnvAdapter:
    """Return the adapter of the family that ``env`` belongs to, or the default adapter."""
    return next((adapter for adapter in ADAPTERS if adapter.matches_env(env)), EnvAdapter())


def get_space_adapter(observation_space: spaces.Space) -> EnvAdapter:
    """Return the adapter whose augmented space is ``observation_space``, or the default adapter."""
    return next((adapter for adapter in ADAPTERS if adapter.matches_space(observation_space)), EnvAdapter())


def render_observations(observations: np.ndarray, image_size: int) -> list[np.ndarray] | None:
    """Render a batch with the first adapter that recognizes it. Return ``None`` if no adapter does."""
    return next(filter(None, (adapter.render_observations(observations, image_size) for adapter in ADAPTERS)), None)
