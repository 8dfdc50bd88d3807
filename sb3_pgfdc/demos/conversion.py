"""Converts episodes to the shapes and dtypes of an environment's spaces, where that does not change their meaning."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.transitions import Obs, index_obs
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.demos.formats.array_layouts import may_have_batch_axis
from sb3_pgfdc.demos.formats.columns import StepColumns
from sb3_pgfdc.demos.formats.table import read_batched_episodes

# Environments exceed their declared observation bounds, for example in collisions. A value is out of bounds if it exceeds
# them by half their width, and an observation element may be so in this fraction of the steps.
MAX_OUT_OF_BOUNDS_FRACTION = 0.25


def _drop_unit_axes(shape: Sequence[int] | None) -> list[int]:
    return [size for size in shape or () if size != 1]


def _merge_dict(data: dict[str, np.ndarray], space: spaces.Space, name: str, key_order: Sequence[str] | None) -> np.ndarray:
    """Reduce a dict of arrays to the one array that a non-Dict space requires."""
    if len(data) == 1:
        return next(iter(data.values()))
    if key_order:
        return np.concatenate([data[key].reshape(len(data[key]), -1) for key in key_order], axis=1)
    expects_image = len(_drop_unit_axes(space.shape)) > 1
    if expects_image and "image" in data:
        return data["image"]
    # A source with one state vector and camera images serves both kinds of environment.
    keys = [key for key, array in data.items() if (array.ndim == 4 and array.dtype == np.uint8) == expects_image]
    if len(keys) == 1:
        return data[keys[0]]
    shapes = {key: array.shape[1:] for key, array in data.items()}
    raise ValueError(
        f"its {name} are a dict of {shapes}, and the env's have shape {space.shape}. Pass the keys that form them, in the "
        "env's order, with --obs-keys or obs_keys=."
    )


def _convert_shape(array: np.ndarray, space: spaces.Space, name: str) -> np.ndarray:
    """Add or remove axes of size 1, and move the channel axis of images."""
    squeezed = array.reshape(len(array), *_drop_unit_axes(array.shape[1:]))
    candidates = [squeezed, np.moveaxis(squeezed, 1, -1), np.moveaxis(squeezed, -1, 1)] if squeezed.ndim == 4 else [squeezed]
    for candidate in candidates:
        if list(candidate.shape[1:]) == _drop_unit_axes(space.shape):
            return candidate.reshape(len(array), *(space.shape or ()))
    raise ValueError(
        f"its {name} have shape {array.shape[1:]}, and the env's have shape {space.shape}. "
        "Record it on this env, before any frame stacking, or check --obs-keys and --wrapper."
    )


def _get_bounds(space: spaces.Space) -> tuple[np.ndarray | float, np.ndarray | float]:
    if isinstance(space, spaces.Box):
        return space.low.astype(float), space.high.astype(float)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    return 0, 1


def _convert_dtype(array: np.ndarray, space: spaces.Space, name: str) -> np.ndarray:
    hint = "Record raw values on this env, before any normalization."
    (low, high), allowed_fraction = _get_bounds(space), 0.0
    if np.dtype(space.dtype).kind == "f":
        # The range of continuous actions is validated over all episodes together.
        margin = np.inf if name == "actions" else np.subtract(high, low) / 2
        low, high, allowed_fraction = low - margin, high + margin, MAX_OUT_OF_BOUNDS_FRACTION
    elif array.dtype.kind == "f" and (array != array.round()).any():
        raise ValueError(f"its {name} are not integers, and the env's space is {space}. {hint}")
    if (((array < low) | (array > high)).mean(0) > allowed_fraction).any():
        raise ValueError(f"its {name} range from {array.min()} to {array.max()}, outside the env's {space}. {hint}")
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(array, space.dtype)


def _cast_to_space(data: Obs, space: spaces.Space, name: str, key_order: Sequence[str] | None = None) -> Obs:
    if isinstance(space, spaces.Dict):
        if not isinstance(data, dict) or not set(space) <= set(data):
            actual = f"the keys {sorted(data)}" if isinstance(data, dict) else f"shape {data.shape[1:]}"
            shapes = {key: subspace.shape for key, subspace in space.items()}
            raise ValueError(
                f"its {name} have {actual}, and the env's are a dict of {shapes}. Record it on this env, or select the "
                "arrays with --obs-keys."
            )
        return {key: _cast_to_space(data[key], subspace, f"{name}[{key!r}]") for key, subspace in space.items()}
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise ValueError(f"SB3 does not support {name} in {space}. Wrap the env, as in gymnasium.wrappers.FlattenObservation.")
    if isinstance(data, dict):
        data = _merge_dict(data, space, name, key_order)
    return _convert_dtype(_convert_shape(data, space, name), space, name)


def cast_episode(episode: Episode, observation_space: spaces.Space, action_space: spaces.Space) -> Episode:
    """
    Convert the shapes and dtypes of an episode, without clipping its actions.

    :param episode: Episode as it was loaded
    :param observation_space: Target observation space
    :param action_space: Target action space
    """
    try:
        obs = _cast_to_space(episode.obs, observation_space, "observations", episode.obs_keys)
        acts = _cast_to_space(episode.acts, action_space, "actions")
    except ValueError as error:
        raise ValueError(f"{episode.source} does not fit the env: {error}") from error
    return replace(episode, obs=obs, acts=acts, obs_keys=None)


def clip_actions(episode: Episode, action_space: spaces.Space) -> Episode:
    """
    Clip continuous actions to their bounds. SB3's on-policy algorithms store unclipped actions but apply clipped ones.

    :param episode: Result of ``cast_episode``
    :param action_space: Target action space
    """
    if not isinstance(action_space, spaces.Box):
        return episode
    return replace(episode, acts=episode.acts.clip(action_space.low, action_space.high))


def convert_episode(episode: Episode, observation_space: spaces.Space, action_space: spaces.Space) -> Episode:
    """
    Convert an episode to the shapes, dtypes and action bounds of the given spaces.

    :param episode: Episode as it was loaded
    :param observation_space: Target observation space
    :param action_space: Target action space
    """
    return clip_actions(cast_episode(episode, observation_space, action_space), action_space)


def split_batched_episode(episode: Episode, observation_space: spaces.Space, action_space: spaces.Space) -> list[Episode]:
    """
    Split an episode whose rows are batches of the environment's observations and actions.

    A source with only observations and actions does not show a batch axis, so it is loaded as one episode.

    :param episode: Episode as it was loaded
    :param observation_space: Target observation space
    :param action_space: Target action space
    :return: ``[episode]`` if it has no batch axis
    """
    obs = episode.obs if episode.has_final_obs else index_obs(episode.obs, slice(-1))
    columns = StepColumns(obs, episode.acts, rews=None, next_obs=None, auxiliary={})
    action_shape = _drop_unit_axes(action_space.shape)
    has_extra_axis = _drop_unit_axes(episode.acts.shape[1:]) != action_shape == _drop_unit_axes(episode.acts.shape[2:])
    if not (has_extra_axis and may_have_batch_axis(columns)):
        return [episode]
    try:
        _cast_to_space(index_obs(obs, 0), observation_space, "observations", episode.obs_keys)
    except ValueError:
        return [episode]  # It belongs to another environment, which cast_episode reports.
    try:
        return [replace(part, obs_keys=episode.obs_keys) for part in read_batched_episodes(columns, episode.source)]
    except ValueError as error:
        raise ValueError(f"{episode.source}: {error}") from error
