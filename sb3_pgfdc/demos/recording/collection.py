"""Collects episodes from an environment and writes them to a file."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_pgfdc.common.success import read_success_flag
from sb3_pgfdc.common.transitions import get_leaves, index_obs
from sb3_pgfdc.demos.episode import Episode, make_episode, summarize_success_flags
from sb3_pgfdc.demos.formats.npz import save_demonstrations
from sb3_pgfdc.demos.limits import MAX_BYTES, check_size, count_bytes

MAX_EPISODE_STEPS = 1_000_000

# A function from an observation to an action, or a fixed sequence of actions.
RecordingPolicy = Callable[[Any], Any] | Iterable[Any]


def _convert_action(value: Any, space: gym.Space, step_number: int) -> np.ndarray:
    """Return a copy of ``value`` with the dtype and shape of ``space``."""
    with suppress(TypeError, ValueError):
        action = np.asarray(value).astype(space.dtype).reshape(space.shape or ())
        if space.contains(action) and np.allclose(action.ravel(), np.ravel(value)):
            return action
    raise ValueError(f"Action {step_number} is {value}, which is not in the env's action space {space}.")


def _count_step_bytes(obs: Any, env: gym.Env) -> int:
    """Return the stored size of one step. Spaces that cannot be stored raise here, before the first action."""
    try:
        episode = make_episode([obs], [np.zeros(env.action_space.shape, env.action_space.dtype)])
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot record observations of {env.observation_space} with actions of {env.action_space}: {error} For a Tuple, "
            "add --wrapper gymnasium.wrappers.FlattenObservation."
        ) from error
    return count_bytes([episode.acts, *get_leaves(index_obs(episode.obs, slice(1)))])


def collect_episode(env: gym.Env, policy: RecordingPolicy, seed: int | None) -> Episode:
    """
    Run one episode. The environment and the policy receive copies, so they may modify their arguments in place.

    :param env: Environment. If it has a string attribute ``mission`` after the reset, the episode stores it.
    :param policy: Function from an observation to an action, or a sequence of actions, whose end truncates the episode
    :param seed: Seed for ``env.reset``
    """
    observations = [deepcopy(env.reset(seed=seed)[0])]
    mission = getattr(env.unwrapped, "mission", None)
    max_step_count = min(MAX_EPISODE_STEPS, MAX_BYTES // _count_step_bytes(observations[0], env) - 1)
    actions: list[np.ndarray] = []
    rewards, success_flags, terminated = [], [], False
    for value in (policy(deepcopy(observations[-1])) for _ in range(max_step_count)) if callable(policy) else policy:
        actions.append(_convert_action(value, env.action_space, len(actions) + 1))
        obs, reward, terminated, truncated, info = env.step(actions[-1].copy()[()])
        observations.append(deepcopy(obs))
        rewards.append(np.asarray(reward, float).item())
        success_flags.append(read_success_flag(info))
        if terminated or truncated or len(actions) >= max_step_count:
            break
    flags: dict[str, Any] = summarize_success_flags(success_flags)
    episode = make_episode(observations, actions, rewards, terminated, **flags)
    return replace(episode, mission=mission) if not episode.mission and isinstance(mission, str) else episode


def record_episodes(
    env: gym.Env, get_policy: Callable[[int], RecordingPolicy], seeds: Iterable[int], output_path: Path, overwrite: bool
) -> list[Episode]:
    """
    Collect episodes and save them. The finished episodes are saved after ``KeyboardInterrupt`` or an exception, too.

    :param env: Environment
    :param get_policy: Returns the policy for the episode with the given seed
    :param seeds: Reset seed of each episode
    :param output_path: The .npz file
    :param overwrite: Whether an existing file may be replaced
    """
    episodes: list[Episode] = []
    byte_count, actual_path = 0, output_path
    try:
        with suppress(KeyboardInterrupt):
            for seed in seeds:
                episode = collect_episode(env, get_policy(seed), seed)
                check_size(byte_count := byte_count + episode.nbytes)
                episodes.append(episode)
    finally:
        if episodes:
            # If another process created the file during the recording, keep both.
            if output_path.exists() and not overwrite:
                actual_path = output_path.with_stem(f"{output_path.stem}-{os.getpid()}")
            save_demonstrations(actual_path, episodes, overwrite)
    if not episodes:
        raise ValueError(f"No episode was finished, so {output_path} was not written.")
    if actual_path != output_path:
        raise FileExistsError(f"{output_path} was created during the recording, which was saved as {actual_path} instead.")
    return episodes
