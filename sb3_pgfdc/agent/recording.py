"""The public ``record`` function, which resolves an env id, a saved model or a family's solver for ``demos.recording``."""

import os
from contextlib import ExitStack, closing
from typing import Any

import gymnasium as gym
import numpy as np
from tqdm import trange

from sb3_pgfdc.common.files import prepare_output_path
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.demos.recording.collection import RecordingPolicy, record_episodes
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.envs.registry import get_adapter


def record(
    env: str | gym.Env,
    path: str | os.PathLike,
    source: Any = "keyboard",
    episodes: int = 1,
    seed: int | None = None,
    overwrite: bool = False,
) -> list[Episode]:
    """
    Record demonstrations. After Ctrl-C, a closed window or an exception, the finished episodes are still saved.

    :param env: An environment or its id. For the keyboard, an environment needs ``render_mode="rgb_array"``.
    :param path: The .npz file to write
    :param source: ``"keyboard"`` (with the mouse, for Box actions), ``"solver"``, an SB3 model, the path of its zip or of
        a run directory, a list of actions, or a function from an observation to an action. If the function has a
        ``reset`` method, it is called before each episode.
    :param episodes: Number of episodes
    :param seed: Episode i starts from ``reset(seed=seed + i)``. ``None`` draws a random seed.
    :param overwrite: Whether an existing file may be replaced
    :return: The recorded episodes
    """
    output_path = prepare_output_path(path, overwrite)
    if episodes < 1:
        raise ValueError(f"`episodes` must be at least 1, got {episodes}.")
    if seed is not None and seed < 0:
        raise ValueError(f"`seed` must be non-negative, got {seed}.")
    first_seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
    uses_keyboard, uses_solver = (isinstance(source, str) and source == name for name in ("keyboard", "solver"))
    with ExitStack() as stack:
        if isinstance(env, str):
            env_kwargs: dict[str, Any] = {"render_mode": "rgb_array"} if uses_keyboard else {}
            env = stack.enter_context(make_env(env, **env_kwargs))
        adapter = get_adapter(env)
        # pygame and torch are slow to import, so only the sources that need them do.
        if uses_keyboard:
            from sb3_pgfdc.demos.recording.keyboard import KeyboardPolicy

            source = stack.enter_context(closing(KeyboardPolicy(env, adapter.get_action_keys(env))))
        elif not uses_solver and (isinstance(source, str | os.PathLike) or hasattr(source, "predict")):
            from sb3_pgfdc.agent.actor import ModelActor

            source = ModelActor(source, env, first_seed)

        def get_policy(episode_seed: int) -> RecordingPolicy:
            if uses_solver:
                return adapter.solve_episode(env, episode_seed)
            if hasattr(source, "reset"):
                source.reset()
            return source

        seeds = trange(first_seed, first_seed + episodes, unit="episode", delay=1, disable=uses_keyboard)
        return record_episodes(env, get_policy, seeds, output_path, overwrite)
