"""Discovery of the sprite that the actions move."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import scipy
import torch as th

from sb3_pgfdc.objects.encoder import MAX_OBJECTS
from sb3_pgfdc.objects.motion import compute_explained_variance, fit_displacements
from sb3_pgfdc.objects.palette import fit_palette
from sb3_pgfdc.objects.sprites import SpriteEncoder, locate_sprite

# The palette is fitted to as many frames as have this many pixels.
PALETTE_PIXELS = 600_000
SIZE_SAMPLE_FRAMES, SIZES_PER_KIND = 60, 2
# The actions must explain this fraction of the variance of the agent's motion. Blocked moves lower it.
MIN_EXPLAINED_FRACTION = 0.15
# A color is the floor's if it has this fraction of the pixels that the agent uncovers.
FLOOR_FRACTION = 0.3
MIN_MOVE_COUNT = 30
BATCH_SIZE = 64


def _list_sprite_sizes(masks: np.ndarray) -> list[tuple[int, ...]]:
    """Return the most frequent sizes of the connected components in ``masks``, of shape ``(n_frames, height, width)``."""
    boxes = [box for mask in masks for box in scipy.ndimage.find_objects(scipy.ndimage.label(mask, np.ones((3, 3)))[0])]
    counts = Counter(tuple(axis.stop - axis.start for axis in box) for box in boxes)
    # Weighting by the area keeps specks of noise from being the most frequent.
    return sorted(counts, key=lambda size: -counts[size] * np.prod(size) ** 0.5)[:SIZES_PER_KIND] or [(1, 1)]


def _track_sprite(masks: th.Tensor, size: Sequence[int]) -> np.ndarray:
    """Return the sprite's position in each frame, or NaN where it is not visible."""
    results = [locate_sprite(batch.float(), th.tensor(size, device=masks.device)) for batch in masks.split(BATCH_SIZE)]
    positions, scores = (th.cat(parts).numpy(force=True) for parts in zip(*results, strict=True))
    return np.where(scores[:, None] > 0, positions, np.nan)


def _select_moves(positions: np.ndarray, steps: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the actions and the changes of position, without the steps in which the sprite is hidden or jumps."""
    changes = positions[steps + 1] - positions[steps]
    lengths = np.abs(changes).max(1)
    is_kept = lengths <= 3 * np.median(lengths[lengths > 0]) if (lengths > 0).any() else np.zeros(len(steps), bool)
    return actions[is_kept], changes[is_kept]


def _score_track(positions: np.ndarray, steps: np.ndarray, actions: np.ndarray) -> float:
    actions, changes = _select_moves(positions, steps, actions)
    if changes.any(1).sum() < MIN_MOVE_COUNT or not changes.var(0).any():
        return 0.0
    return compute_explained_variance(actions, changes).sum() / changes.var(0).sum() * (len(changes) / len(steps)) ** 0.5


def _find_appearances(masks: th.Tensor, kind: int, size: Sequence[int], steps: np.ndarray, reach: float) -> np.ndarray:
    """Return which kinds show the agent: ``kind``, and those that appear next to it just when it disappears."""
    is_agent, is_present = np.arange(masks.shape[1]) == kind, masks.flatten(2).any(2).numpy(force=True)
    for _ in range(masks.shape[1]):
        positions = _track_sprite(masks[:, is_agent].any(1), size)
        is_lost = np.isnan(positions[:, 0])
        last_steps = steps[~is_lost[steps] & is_lost[steps + 1]]
        is_candidate = ~is_agent & (is_present[~is_lost].mean(0) < 0.02) & is_present[last_steps + 1].any(0)
        for other in np.flatnonzero(is_candidate):
            distances = np.abs(_track_sprite(masks[last_steps + 1, other], size) - positions[last_steps]).max(1)
            is_candidate[other] = np.nanmin(distances, initial=np.inf) <= reach
        if not is_candidate.any():
            break
        is_agent |= is_candidate
    return is_agent


def _find_object_kinds(encoder: SpriteEncoder, masks: th.Tensor, is_agent: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the indices of at most ``MAX_OBJECTS`` kinds: the agent's, and others that do not have the floor's color."""
    agent_masks = masks[:, is_agent].any(1)
    is_uncovered = agent_masks[steps] & ~agent_masks[steps + 1]
    floor_colors = encoder.palette[masks[steps + 1].movedim(1, 3)[is_uncovered].float().mean(0) > FLOOR_FRACTION]
    is_floor = (th.cdist(encoder.palette, floor_colors) < encoder.tolerance).any(1).numpy(force=True)
    return np.concatenate([np.flatnonzero(is_agent), np.flatnonzero(~is_agent & ~is_floor)])[:MAX_OBJECTS]


def fit_sprite_encoder(
    encoder: SpriteEncoder, episodes: Sequence[th.Tensor], actions: np.ndarray, rng: np.random.Generator
) -> bool:
    """
    Fit the palette, the agent's sprite and its displacements. Return whether there is a sprite that the actions move.

    :param encoder: Encoder to fit
    :param episodes: Frames of each episode, of shape ``(n_steps + 1, channels, height, width)``
    :param actions: The actions of all episodes in turn, one-hot or in [-1, 1]
    :param rng: Generator for sampling frames
    """
    frames, ends = th.cat(list(episodes)), np.cumsum([len(episode) for episode in episodes])
    steps = np.setdiff1d(np.arange(len(frames)), ends - 1)
    # The last frame of an episode may be the only one that shows a color.
    order = np.concatenate([ends - 1, rng.permutation(steps)])
    sample = order[: max(PALETTE_PIXELS // frames[0, 0].numel(), 2 * len(episodes))]
    if (palette := fit_palette(frames[sample].movedim(1, 3).numpy(force=True), rng)) is None:
        return False
    encoder.set_buffers(**palette._asdict())
    masks = th.cat([encoder.segment_frames(batch) > 0 for batch in frames.split(BATCH_SIZE)])
    sizes = [
        _list_sprite_sizes(kind_masks) for kind_masks in masks[order[-SIZE_SAMPLE_FRAMES:]].transpose(0, 1).numpy(force=True)
    ]
    tracks = {(kind, size): _track_sprite(masks[:, kind], size) for kind in range(len(sizes)) for size in sizes[kind]}
    scores = {candidate: _score_track(positions, steps, actions) for candidate, positions in tracks.items()}
    if max(scores.values()) < MIN_EXPLAINED_FRACTION:
        return False
    # All parts of a sprite with several colors move alike. The largest gives the best estimate of its extent.
    best_candidates = [candidate for candidate, score in scores.items() if score > 0.95 * max(scores.values())]
    kind, size = max(best_candidates, key=lambda candidate: np.prod(candidate[1]))
    displacements = fit_displacements(*_select_moves(tracks[kind, size], steps, actions), encoder.is_discrete)
    if not displacements.any():
        return False

    sprite_sizes = np.array([kind_sizes[0] for kind_sizes in sizes]).clip(max=2 * max(size) - 1)
    is_agent = _find_appearances(masks, kind, size, steps, np.abs(displacements).max() + max(size) / 2)
    kinds = _find_object_kinds(encoder, masks, is_agent, steps)
    encoder.set_buffers(palette=palette.palette[kinds], regions=palette.regions[kinds], is_agent=is_agent[kinds])
    encoder.set_buffers(agent_size=size, sprite_sizes=sprite_sizes[kinds])
    encoder.set_displacements(displacements)
    encoder.build_lattice()
    scene = encoder.parse_frames(th.stack([episode[0] for episode in episodes]))
    encoder.set_buffers(
        initial_amounts=scene.amounts.median(0).values,
        amount_scales=encoder.sprite_sizes.prod(1) + 4 * scene.amounts.std(0, correction=0),
        initial_presence=scene.presence.median(0).values,
    )
    return True
