"""Minari datasets, which are read with Minari."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.success import SUCCESS_KEYS, parse_flag
from sb3_pgfdc.demos.episode import Episode, flatten_dict, make_episode, summarize_success_flags
from sb3_pgfdc.demos.formats.columns import find_action_name
from sb3_pgfdc.demos.formats.hdf5 import check_hdf5_size
from sb3_pgfdc.demos.formats.libraries import import_optional
from sb3_pgfdc.demos.limits import check_size

METADATA_FILE = "metadata.json"
HDF5_FILE = "main_data.hdf5"


def read_minari_directory(directory: Path, action_key: str | None) -> list[Episode]:
    """
    Read a dataset from disk.

    :param directory: The dataset's ``data`` directory
    :param action_key: Key to select if the action space is a Dict
    """
    check_size(sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()))
    metadata = json.loads((directory / METADATA_FILE).read_text(encoding="utf-8"))
    # Without the spaces, Minari would import and call the entry point that the file names.
    if not (metadata.get("observation_space") and metadata.get("action_space")):
        raise ValueError(f"its {METADATA_FILE} lacks the spaces. Save the dataset again with a current version of Minari.")
    check_size(episode_count=int(metadata.get("total_episodes", 0)))
    if (directory / HDF5_FILE).exists():
        check_hdf5_size(directory / HDF5_FILE)
    return convert_minari_dataset(import_optional("minari", directory).MinariDataset(directory), str(directory), action_key)


def _list_nested_spaces(space: spaces.Space) -> list[spaces.Space]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [space]
    subspaces = space.values() if isinstance(space, spaces.Dict) else space
    return [leaf for subspace in subspaces for leaf in _list_nested_spaces(subspace)]


def convert_minari_dataset(dataset: Any, source: str, action_key: str | None) -> list[Episode]:
    """
    Convert all episodes of a dataset.

    :param dataset: A ``MinariDataset``
    :param source: Name of the source, for messages
    :param action_key: Key to select if the action space is a Dict
    """
    from minari.dataset.minari_storage import is_image_space

    leaf_spaces = _list_nested_spaces(dataset.observation_space) + _list_nested_spaces(dataset.action_space)
    step_count = int(dataset.total_steps)
    bytes_per_step = sum(math.prod(space.shape or ()) * np.dtype(space.dtype).itemsize for space in leaf_spaces)
    check_size(step_count * bytes_per_step, step_count)
    if any(map(is_image_space, leaf_spaces)) and dataset.storage.metadata.get("jpeg_encoding", True):
        warnings.warn(
            f"{source}: Minari stored its images as JPEG, which is lossy. If they contain categorical ids, collect the "
            "dataset again with jpeg_encoding=False.",
            stacklevel=1,
        )
    return [convert_minari_episode(episode, source, action_key) for episode in dataset.iterate_episodes()]


def _convert_tuples(value: Any) -> Any:
    """Replace the value of each Tuple space with a dict whose keys are its indices."""
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    return {key: _convert_tuples(part) for key, part in value.items()} if isinstance(value, dict) else value


def convert_minari_episode(episode: Any, source: str, action_key: str | None) -> Episode:
    """
    Convert one episode.

    :param episode: An ``EpisodeData``
    :param source: Name of the source, for messages
    :param action_key: Key to select if the action space is a Dict
    """
    acts = _convert_tuples(episode.actions)
    if isinstance(acts, dict):
        parts = flatten_dict(acts) | flatten_dict({"actions": acts})
        acts = parts[find_action_name(parts, action_key)]
    infos = getattr(episode, "infos", None) or {}
    # Minari also stores the info of reset(), which is not a step.
    values: Any = next((np.atleast_1d(infos[key])[-len(acts) :] for key in SUCCESS_KEYS if key in infos), [])
    success_flags = summarize_success_flags([parse_flag(value) for value in values])
    terminal = np.any(episode.terminations[-1:])
    return make_episode(_convert_tuples(episode.observations), acts, episode.rewards, terminal, source, **success_flags)
