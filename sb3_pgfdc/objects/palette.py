"""Clustering of the colors or codes of frames into kinds of objects."""

from typing import NamedTuple

import numpy as np
import scipy

from sb3_pgfdc.objects.encoder import MAX_OBJECTS

# With more colors than this, similar ones are clustered, at these fractions of the range of values in turn.
MAX_EXACT_COLORS = 24
TOLERANCE_FRACTIONS = (0.12, 0.18, 0.27)
NOISE_TOLERANCE = 4.0
# A pixel belongs to the background if it has the same color in this fraction of the frames.
BACKGROUND_FRACTION = 0.6
# Kinds must cover this fraction of the foreground. A cluster needs this many pixels per frame, so that noise forms none.
MIN_COVERAGE, MIN_CLUSTER_PIXELS = 0.85, 0.05
MAX_SAMPLE_COUNT, SEED_COUNT, MAX_CLUSTERS = 20_000, 48, 32
# A cluster is part of a texture if this fraction of its pixels touch those of a larger one with a similar color.
TEXTURE_FRACTION, TEXTURE_FRAMES = 0.7, 32
# The floor takes up to two of the kinds, and is removed once the agent is known.
MAX_KINDS = MAX_OBJECTS + 2


class Palette(NamedTuple):
    """The buffers of ``SpriteEncoder`` that have these names."""

    palette: np.ndarray
    tolerance: float
    regions: np.ndarray


def _compute_distances(pixels: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """Return the distance of each pixel to each color, with the colors on the last axis."""
    return np.sqrt(np.maximum(np.square(pixels).sum(-1, keepdims=True) - 2 * pixels @ colors.T + np.square(colors).sum(1), 0))


def _cluster_colors(pixels: np.ndarray, tolerance: float, min_fraction: float, rng: np.random.Generator) -> tuple[list, float]:
    """Return the centers of the densest balls of radius ``tolerance``, and the fraction of ``pixels`` that they cover."""
    pixels = pixels[rng.choice(len(pixels), min(len(pixels), MAX_SAMPLE_COUNT), replace=False)]
    total_count = len(pixels)
    colors: list[np.ndarray] = []
    while len(pixels) and len(colors) < MAX_CLUSTERS:
        is_near = _compute_distances(pixels, pixels[:SEED_COUNT]) < tolerance
        color = np.median(pixels[is_near[:, is_near.sum(0).argmax()]], 0)
        distances = _compute_distances(pixels, color[None])[:, 0]
        if (distances < tolerance).sum() < max(min_fraction * total_count, 1):
            break
        colors.append(color)
        pixels = pixels[distances >= tolerance]
    return colors, 1 - len(pixels) / max(total_count, 1)


def _list_tolerances(frames: np.ndarray, deviations: np.ndarray) -> list[float]:
    """Return the tolerances to try: one that separates all values if there are few, as on a grid of codes."""
    pixels = frames.reshape(-1, frames.shape[-1])
    _, indices = np.unique(pixels @ np.random.default_rng(0).random(pixels.shape[1]), return_index=True)
    if len(indices) <= MAX_EXACT_COLORS:
        distances = _compute_distances(pixels[indices], pixels[indices])
        return [distances[~np.eye(len(indices), dtype=bool)].min(initial=np.ptp(pixels) + 1) * 0.49]
    return [max(fraction * np.ptp(pixels), NOISE_TOLERANCE * np.median(deviations)) for fraction in TOLERANCE_FRACTIONS]


def _remove_textures(colors: list[np.ndarray], frames: np.ndarray, tolerance: float) -> list[np.ndarray]:
    kept: list[tuple[np.ndarray, np.ndarray]] = []
    for color in colors:
        mask = _compute_distances(frames, color[None])[..., 0] < tolerance
        similar_areas = (area for other, area in kept if np.linalg.norm(color - other) < 2 * tolerance)
        if not any((mask & area).sum() > TEXTURE_FRACTION * mask.sum() for area in similar_areas):
            kept.append((color, scipy.ndimage.maximum_filter(mask, (1, 3, 3))))
    return [color for color, _ in kept]


def fit_palette(frames: np.ndarray, rng: np.random.Generator) -> Palette | None:
    """
    Find the colors of the foreground, and then those of the static background.

    :param frames: Of shape ``(n_frames, height, width, channels)``, from many episodes
    :param rng: Generator for sampling pixels
    :return: ``None`` if ``MAX_CLUSTERS`` colors do not cover the foreground
    """
    frames = frames.astype(float)
    background = np.quantile(frames, 0.5, 0, method="nearest")
    deviations = np.linalg.norm(frames - background, axis=3)
    tolerances = _list_tolerances(frames, deviations)
    min_count = MIN_CLUSTER_PIXELS * len(frames) if len(tolerances) > 1 else 0
    for tolerance in tolerances:
        is_foreground = deviations >= tolerance
        is_static = is_foreground.mean(0) < 1 - BACKGROUND_FRACTION
        pixels = frames[is_foreground | ~is_static]
        colors, coverage = _cluster_colors(pixels, tolerance, min_count / max(len(pixels), 1), rng)
        if colors and coverage >= MIN_COVERAGE:
            break
    else:
        return None
    static_colors = _cluster_colors(background[is_static], tolerance, 0, rng)[0]
    kinds = [
        (color, (is_static & (np.linalg.norm(background - color, axis=2) < tolerance)) == is_background)
        for is_background, group in ((False, colors), (True, static_colors))
        for color in _remove_textures(group, frames[:TEXTURE_FRAMES], tolerance)
    ]
    palette, regions = map(np.array, zip(*kinds[:MAX_KINDS], strict=True))
    return Palette(palette, tolerance, regions)
