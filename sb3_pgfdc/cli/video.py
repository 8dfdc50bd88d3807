"""Rendering of an agent's episodes, to a file or to a window."""

import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from sb3_pgfdc.agent.evaluation import evaluate_agent
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.common.files import atomic_write

MAX_EPISODES = 5
MAX_FRAMES = 600
MAX_FRAME_SIZE = 480
DEFAULT_FPS = 10
MIN_GIF_FRAME_MILLISECONDS = 20
RENDER_HINT = 'The env must accept render_mode="rgb_array", and return an RGB array from render().'


class StopRendering(Exception):
    """Raised by a frame handler to end the episodes."""


def _render_episodes(
    agent: TrainedAgent, env_kwargs: dict[str, Any], n_episodes: int, seed: int, on_frame: Callable[[np.ndarray, int], None]
) -> None:
    """Call ``on_frame`` with each frame and the env's frames per second."""
    env_id = agent.metadata.config.env_id

    def render_frame(env: gym.Env) -> None:
        try:
            frame = np.asarray(env.render())
        except NotImplementedError:
            frame = np.zeros(0)
        if frame.ndim != 3:
            raise ValueError(f"{env_id} renders no image. {RENDER_HINT}")
        on_frame(frame.astype(np.uint8), env.metadata.get("render_fps") or DEFAULT_FPS)

    try:
        with warnings.catch_warnings(action="ignore"):
            env = agent.make_env(**env_kwargs | {"render_mode": "rgb_array"})
    except TypeError as error:
        raise ValueError(f"{env_id} takes no render_mode. {RENDER_HINT}") from error
    with env, suppress(StopRendering):
        evaluate_agent(agent, [env], min(n_episodes, MAX_EPISODES), seed, render_frame)


def write_video(agent: TrainedAgent, env_kwargs: dict[str, Any], n_episodes: int, seed: int, path: Path) -> None:
    """
    Write the first episodes to a GIF or an MP4.

    :param agent: The agent
    :param env_kwargs: Keyword arguments that override those of training
    :param n_episodes: Number of episodes, of which at most ``MAX_EPISODES`` are rendered
    :param seed: Seed of the first episode
    :param path: The output file, whose suffix selects the format
    """
    images: list[Image.Image] = []
    frame_rate = DEFAULT_FPS

    def append_frame(frame: np.ndarray, fps: int) -> None:
        nonlocal frame_rate
        frame_rate, image = fps, Image.fromarray(frame)
        image.thumbnail((MAX_FRAME_SIZE, MAX_FRAME_SIZE))
        even_size = [size + size % 2 for size in image.size]  # H.264 requires it.
        images.append(image.resize(images[0].size if images else even_size))
        if len(images) == MAX_FRAMES:
            raise StopRendering

    _render_episodes(agent, env_kwargs, n_episodes, seed, append_frame)
    with atomic_write(path) as temporary_path:
        if path.suffix.lower() == ".gif":
            duration = max(1000 // frame_rate, MIN_GIF_FRAME_MILLISECONDS)
            images[0].save(temporary_path, save_all=True, append_images=images[1:], duration=duration, loop=0)
        else:
            import imageio.v2 as imageio

            frames: list[Any] = [np.asarray(image) for image in images]
            imageio.mimwrite(temporary_path, frames, fps=frame_rate, codec="libx264", macro_block_size=2)


def show_episodes(agent: TrainedAgent, env_kwargs: dict[str, Any], n_episodes: int, seed: int) -> None:
    """Show the episodes of ``write_video`` in a window, until they end or it is closed."""
    import pygame

    from sb3_pgfdc.demos.recording.window import Window, is_quit_event

    clock = pygame.time.Clock()

    def show_frame(frame: np.ndarray, fps: int) -> None:
        window.show_frame(frame)
        clock.tick(fps)
        if any(map(is_quit_event, pygame.event.get())):
            raise StopRendering

    with closing(Window("sb3-pgfdc evaluate", "--video FILE")) as window:
        _render_episodes(agent, env_kwargs, n_episodes, seed, show_frame)
