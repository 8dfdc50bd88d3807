"""Text and GIF summaries of demonstrations. A file stores no seed, so a GIF is drawn from the observations alone."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from sb3_pgfdc.common.files import atomic_write
from sb3_pgfdc.common.transitions import get_leaves
from sb3_pgfdc.demos.episode import Episode

MAX_LISTED_EPISODES = 20
MAX_FRAMES = 500
MAX_CURVES = 12
IMAGE_SIZE = 320
CURVE_COLORS = ("red", "lime", "dodgerblue", "violet", "yellow", "grey")

# (batch of observations, image size in pixels) -> RGB frames, or None if the observations are not recognized.
ObservationRenderer = Callable[[np.ndarray, int], list[np.ndarray] | None]


def _get_labeled_arrays(episode: Episode) -> dict[str, np.ndarray]:
    if isinstance(episode.obs, dict):
        arrays = {f"observations[{key!r}]": array for key, array in episode.obs.items()}
    else:
        arrays = {"observations": episode.obs}
    return {label: array for label, array in (arrays | {"actions": episode.acts}).items() if array.size}


def _describe_episode(episode: Episode) -> str:
    facts = [f"{len(episode)} steps", "return not stored" if episode.rews is None else f"return {episode.rews.sum():g}"]
    if not episode.terminal:
        facts.append("truncated")
    if episode.success:
        facts.append("success")
    elif episode.any_step_success:
        facts.append("success at an earlier step")
    elif episode.success is not None:
        facts.append("no success")
    if not episode.has_final_obs:
        facts.append("no final observation")
    if episode.mission:
        facts.append(f"mission {episode.mission!r}")
    return ", ".join(facts)


def describe_episodes(episodes: Sequence[Episode]) -> str:
    """
    List the lengths and returns of episodes, and the shapes, dtypes and ranges of their arrays.

    :param episodes: At least one episode
    """
    lengths = [len(episode) for episode in episodes]
    lines = [f"{len(episodes)} episode{'' if len(episodes) == 1 else 's'}, {sum(lengths)} steps"]
    extrema: dict[str, list[float]] = {}
    for episode in episodes:
        for label, array in _get_labeled_arrays(episode).items():
            extrema.setdefault(f"{label}: shape {array.shape[1:]}, {array.dtype}", []).extend([array.min(), array.max()])
    lines += [f"{label}, from {float(min(values)):g} to {float(max(values)):g}" for label, values in extrema.items()]
    lines += [f"episode {index}: {_describe_episode(episode)}" for index, episode in enumerate(episodes[:MAX_LISTED_EPISODES])]
    if len(episodes) > MAX_LISTED_EPISODES:
        returns = [episode.rews.sum() for episode in episodes if episode.rews is not None]
        lines.append(
            f"and {len(episodes) - MAX_LISTED_EPISODES} more; overall {min(lengths)} to {max(lengths)} steps"
            + (f", mean return {np.mean(returns):g}" if returns else "")
        )
    return "\n".join(lines)


def _draw_curves(obs: np.ndarray, step_indices: np.ndarray) -> Iterator[Image.Image]:
    """Plot the first observation elements over time, each scaled to its own range, with one frame per step index."""
    values = obs.reshape(len(obs), -1)[:, :MAX_CURVES].astype(float)
    y_pixels = (values.max(0) - values) / np.maximum(np.ptp(values, axis=0), 1e-12) * (IMAGE_SIZE - 20) + 10
    image = Image.new("RGB", (2 * IMAGE_SIZE, IMAGE_SIZE))
    for segment in zip([0, *step_indices], step_indices, strict=False):
        for element in range(values.shape[1]):
            points = [(step / (len(obs) - 1) * image.width, y_pixels[step, element]) for step in segment]
            ImageDraw.Draw(image).line(points, CURVE_COLORS[element % len(CURVE_COLORS)], 2)
        yield image.copy()


def _render_episode(episode: Episode, render_observations: ObservationRenderer) -> list[Image.Image]:
    obs = max(get_leaves(episode.obs), key=np.size)
    obs = obs.reshape(len(obs), *(size for size in obs.shape[1:] if size > 1))
    step_indices = np.unique(np.linspace(0, len(episode), MAX_FRAMES).round().astype(int))
    if obs.ndim == 4 and obs.shape[1] < min(obs.shape[2:]):
        obs = np.moveaxis(obs, 1, -1)
    if rendered_frames := render_observations(obs[step_indices], IMAGE_SIZE):
        return [Image.fromarray(frame) for frame in rendered_frames]
    if obs.ndim not in (3, 4):
        return list(_draw_curves(obs, step_indices))
    frames = obs[step_indices] if obs.ndim == 3 or obs.shape[3] == 3 else obs[step_indices, ..., -1]
    if frames.dtype != np.uint8:
        frames = np.interp(frames, (float(frames.min()), float(frames.max())), (0, 255)).astype(np.uint8)
    zoom = max(1, IMAGE_SIZE // max(frames.shape[1:3]))
    return [Image.fromarray(frame.repeat(zoom, 0).repeat(zoom, 1)) for frame in frames]


def write_gif(episode: Episode, output_path: Path, render_observations: ObservationRenderer) -> None:
    """
    Draw the largest part of an episode's observations: images as they are, and anything else as curves.

    :param episode: Episode to draw. One with more than ``MAX_FRAMES`` observations is subsampled.
    :param output_path: The GIF file
    :param render_observations: Renderer for observations that are specific to an environment family
    """
    first_frame, *other_frames = _render_episode(episode, render_observations)
    frame_duration_ms = 200 if len(other_frames) < 100 else 40
    with atomic_write(output_path) as temporary_path:
        first_frame.save(temporary_path, "GIF", save_all=True, append_images=other_frames, duration=frame_duration_ms, loop=0)
