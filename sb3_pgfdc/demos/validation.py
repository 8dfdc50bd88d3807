"""Validation of demonstrations that takes no environment steps: action range, observation scale and success."""

import warnings
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.spaces import get_subspaces
from sb3_pgfdc.common.transitions import Obs, get_leaves, map_obs
from sb3_pgfdc.demos.conversion import cast_episode, clip_actions, split_batched_episode
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.demos.formats.names import ColumnSelection
from sb3_pgfdc.demos.loading import load_source

# An on-policy buffer stores unclipped actions, whose noise initially has a standard deviation of 1 for any bounds.
MAX_ACTION_NOISE = 4
# Default clip_obs of VecNormalize.
NORMALIZED_OBS_LIMIT = 10
MAX_FEATURES_PER_KEY = 256
# Sample sizes below which the statistics are inconclusive.
MIN_STEP_COUNT = 10
MIN_RESET_COUNT = 4


class EnvMismatchWarning(UserWarning):
    """A demonstration has the environment's shapes, but the environment probably could not have produced it."""


def load_and_validate_demos(
    source: Any,
    observation_space: spaces.Space,
    action_space: spaces.Space,
    initial_obs: Obs | None = None,
    obs_keys: Sequence[str] | None = None,
    action_key: str | None = None,
) -> list[Episode]:
    """
    Load demonstrations and convert them to the given spaces.

    Data that cannot come from these spaces raises ``ValueError``. Unsuccessful episodes are kept, with a warning.

    :param source: Any source accepted by ``load_demonstrations``
    :param observation_space: Space of the raw observations
    :param action_space: Action space of the environment
    :param initial_obs: Batch of the environment's initial observations. ``None`` skips the check for normalized data.
    :param obs_keys: As for ``load_demonstrations``
    :param action_key: As for ``load_demonstrations``
    """
    episodes = load_source(source, ColumnSelection(obs_keys, action_key, observation_space))
    episodes = validate_episodes(episodes, observation_space, action_space, initial_obs)
    warn_about_failures(episodes)
    return episodes


def validate_episodes(
    loaded_episodes: Sequence[Episode], observation_space: spaces.Space, action_space: spaces.Space, initial_obs: Obs | None
) -> list[Episode]:
    """
    Convert episodes to the given spaces, and validate those of each source together.

    :param loaded_episodes: Episodes as they were loaded
    :param observation_space: Space of the raw observations
    :param action_space: Action space of the environment
    :param initial_obs: Batch of the environment's initial observations, or ``None``
    """
    episodes: list[Episode] = []
    for _, same_source in groupby(loaded_episodes, lambda episode: episode.source):
        group = [part for episode in same_source for part in split_batched_episode(episode, observation_space, action_space)]
        group = [cast_episode(episode, observation_space, action_space) for episode in group]
        if isinstance(action_space, spaces.Box):
            _check_action_range(group, action_space)
        if initial_obs is not None:
            subspaces = get_subspaces(observation_space)
            _check_observation_scale(group, map_obs(lambda space, rows: np.asarray(rows, space.dtype), subspaces, initial_obs))
        episodes += [clip_actions(episode, action_space) for episode in group]
    return episodes


def _check_action_range(episodes: Sequence[Episode], space: spaces.Box) -> None:
    """Reject actions that exceed the bounds by more than exploration noise explains, and warn if many are clipped."""
    actions = np.concatenate([episode.acts for episode in episodes])
    width = space.high.astype(float) - space.low
    excess = np.abs(actions - actions.clip(space.low, space.high))
    finding = f"{episodes[0].source}: its actions range from {actions.min():g} to {actions.max():g}"
    hint = "Convert them to the env's units. If they are the unclipped output of a policy, clip them first."
    is_mostly_outside = len(actions) >= MIN_STEP_COUNT and ((excess > width / 2).mean(0) > 0.5).any()
    if is_mostly_outside or (excess.max(0) > 2 * width + MAX_ACTION_NOISE).any():
        raise ValueError(f"{finding}, far outside the env's {space}. {hint}")
    if (clipped_fraction := (excess > width / 20).mean(0).max()) > 0.4:
        message = f"{finding}, and {clipped_fraction:.0%} are clipped to the env's {space}. {hint}"
        warnings.warn(message, EnvMismatchWarning, stacklevel=1)


def _sample_float_features(obs: Obs) -> np.ndarray:
    """Return a subset of the floating-point elements of each observation. Integer spaces reject normalized values anyway."""
    parts = [array.reshape(len(array), -1) for array in get_leaves(obs) if array.size]
    floats = [part[:, :: -(-part.shape[1] // MAX_FEATURES_PER_KEY)] for part in parts if part.dtype.kind == "f"]
    return np.concatenate([np.empty((len(parts[0]), 0), np.float32), *floats], axis=1)


def _find_shifted_features(demo_starts: np.ndarray, env_starts: np.ndarray, std: np.ndarray) -> np.ndarray:
    """Return for each feature whether no demonstration starts near the environment's initial values."""
    tolerance = 3 * np.ptp(env_starts, axis=0) + std / 20 + 1e-6
    return np.abs(demo_starts - env_starts.mean(0)).min(0) > tolerance


def _check_observation_scale(episodes: Sequence[Episode], initial_obs: Obs) -> None:
    """Reject observations that were standardized or min-max scaled, and warn if the evidence is weaker."""
    env_starts = _sample_float_features(initial_obs).astype(float)
    values = np.concatenate([_sample_float_features(episode.obs) for episode in episodes])
    low, high = values.min(0), values.max(0)
    varies = high > low
    if len(values) < MIN_STEP_COUNT or not varies.any():
        return
    mean = values.mean(0, dtype=float)
    # np.std would allocate a float64 copy of all observations.
    std = np.sqrt(np.maximum(np.einsum("ij,ij->j", values, values, dtype=float) / len(values) - mean**2, 0))
    demo_starts = values[np.cumsum([0, *(len(episode) + 1 for episode in episodes[:-1])])]
    has_enough_resets = len(env_starts) >= MIN_RESET_COUNT
    is_shifted = _find_shifted_features(demo_starts, env_starts, std)
    # Few resets do not show the spread of the initial state, except for a feature that starts at exactly 0.
    certain_fraction = (is_shifted & (has_enough_resets | ~env_starts.any(0)))[varies].mean()

    # The normalization statistics may or may not have included the final observations.
    tolerance = 0.02 + 3 * len(episodes) / len(values)
    is_standardized = ((np.abs(mean) < tolerance) & (np.abs(std - 1) < tolerance))[varies].all()
    is_standardized &= tolerance < 0.1 and (has_enough_resets or varies.sum() > 1) and is_shifted[varies].any()
    is_min_max_scaled = (np.isclose(high, 1) & (np.isclose(low, 0) | np.isclose(low, -1)))[varies].all()
    is_min_max_scaled &= has_enough_resets and len(np.unique(values[:1000, varies])) > 20 and certain_fraction >= 0.5
    magnitude = np.maximum(high, -low)
    is_env_larger = np.abs(env_starts).min(0) > NORMALIZED_OBS_LIMIT * np.maximum(magnitude, 1)
    is_scaled_down = magnitude.max() <= NORMALIZED_OBS_LIMIT and is_env_larger.any()

    index = int(np.argmax(np.where(is_shifted, np.abs(demo_starts[0] - env_starts[0]), -1)))
    details = (
        f"one element starts at {demo_starts[0, index]:.3g} in the demonstration and at {env_starts[0, index]:.3g} in the "
        "env. Record raw observations, with their keys in the env's order. Under VecNormalize, use get_original_obs()."
    )
    if is_standardized or is_min_max_scaled or is_scaled_down:
        raise ValueError(f"{episodes[0].source}: its observations are already normalized: {details}")
    has_unit_scale = ((np.abs(mean) < 2) & (std > 0.3) & (std < 3))[varies].mean() >= 0.8
    matches_when_sorted = not _find_shifted_features(np.sort(demo_starts), np.sort(env_starts), std.min()).any()
    if certain_fraction >= (0.5 if has_unit_scale or matches_when_sorted else 0.75):
        message = f"{episodes[0].source}: its observations may be normalized or reordered: {details}"
        warnings.warn(message, EnvMismatchWarning, stacklevel=1)


def _shows_no_success(episode: Episode, requires_reward: bool) -> bool:
    # A continuing task clears its flag when it samples the next goal.
    if episode.success or episode.any_step_success:
        return False
    if episode.success is False:
        return True
    outcome = episode.outcome
    if outcome is None or outcome.min_reward != outcome.max_reward or outcome.max_reward > 0:
        return False
    if outcome.final_reward == outcome.max_reward == 0:
        return requires_reward
    if outcome.terminated:
        return outcome.length > 1 and outcome.final_reward < outcome.min_reward
    return outcome.final_reward == outcome.min_reward


def warn_about_failures(episodes: Sequence[Episode], requires_reward: bool = False) -> None:
    """
    Warn about episodes whose flag is false, or that lack a flag and have a constant cost until a truncation or a penalty.

    :param episodes: The demonstrations
    :param requires_reward: Whether a success is known to have a positive reward. Otherwise, rewards that are all 0 count
        as a failure only if another episode has a positive return, because they may be optimal or placeholders.
    """
    requires_reward = requires_reward or any(episode.rews is not None and episode.rews.sum() > 0 for episode in episodes)
    if failures := [episode for episode in episodes if _shows_no_success(episode, requires_reward)]:
        warnings.warn(
            f"{failures[0].source}: the rewards or flags show no success in {len(failures)} of {len(episodes)} demonstrated "
            "episode(s). Training imitates them too. For a better result, keep only successful episodes.",
            stacklevel=1,
        )
