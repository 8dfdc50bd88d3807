"""The .npz formats: this package's own, imitation's legacy format, and a plain ``np.savez``."""

import math
import os
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from sb3_pgfdc.common.files import atomic_write, prepare_output_path
from sb3_pgfdc.common.transitions import concatenate_obs, map_obs
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.demos.formats.boundaries import read_listed_ends
from sb3_pgfdc.demos.formats.columns import Table, read_columns
from sb3_pgfdc.demos.formats.names import ColumnSelection, select_obs_keys
from sb3_pgfdc.demos.formats.table import read_table, split_episodes
from sb3_pgfdc.demos.limits import EPISODE_OVERHEAD_BYTES, check_size, count_bytes

FORMAT_VERSION = 1
VERSION_KEY = "sb3_pgfdc_format"
# Optional arrays with one flag per episode: stored key -> (field of Episode, its value if the array is absent).
OPTIONAL_FLAGS = {
    "success": ("success", None),
    "any_step_success": ("any_step_success", None),
    "has_final_obs": ("has_final_obs", True),
}
# Stored value of a flag that is None.
UNKNOWN_FLAG = -1


def save_demonstrations(path: str | os.PathLike, episodes: Sequence[Episode], overwrite: bool = False) -> Path:
    """
    Write episodes atomically to an .npz file that needs no pickle.

    :param path: Output file
    :param episodes: Episodes with the same observation and action shapes. Rewards are stored only if all have them.
    :param overwrite: Whether an existing file may be replaced
    :return: Path of the file
    """
    output_path = prepare_output_path(path, overwrite)
    if not episodes:
        raise ValueError(f"Cannot write {output_path}: `episodes` is empty.")
    shapes = [(map_obs(lambda array: array.shape[1:], episode.obs), episode.acts.shape[1:]) for episode in episodes]
    if other_shape := next((shape for shape in shapes if shape != shapes[0]), None):
        raise ValueError(
            f"Cannot write {output_path}: the episodes have different shapes, {shapes[0]} and {other_shape}. "
            "Save them in separate files."
        )
    obs = concatenate_obs([episode.obs for episode in episodes])
    arrays: dict[str, Any] = {f"obs.{key}": array for key, array in obs.items()} if isinstance(obs, dict) else {"obs": obs}
    arrays[VERSION_KEY] = FORMAT_VERSION
    arrays["acts"] = np.concatenate([episode.acts for episode in episodes])
    arrays["lengths"] = [len(episode) for episode in episodes]
    arrays["terminal"] = [episode.terminal for episode in episodes]
    rewards = [episode.rews for episode in episodes if episode.rews is not None]
    if len(rewards) == len(episodes):
        arrays["rews"] = np.concatenate(rewards)
    for key, (field, default) in OPTIONAL_FLAGS.items():
        flags = [getattr(episode, field) for episode in episodes]
        if any(flag != default for flag in flags):
            arrays[key] = np.array([UNKNOWN_FLAG if flag is None else flag for flag in flags], np.int8)
    if any(episode.mission for episode in episodes):
        arrays["missions"] = [episode.mission or "" for episode in episodes]
    if episodes[0].obs_keys:
        arrays["obs_keys"] = episodes[0].obs_keys
    with atomic_write(output_path) as temporary_path, temporary_path.open("wb") as stream:
        np.savez_compressed(stream, **arrays)
    return output_path


class _LazyArray:
    """A member of an .npz archive. Only its header is read until ``np.asarray`` is called on it."""

    def __init__(self, archive: zipfile.ZipFile, member_name: str) -> None:
        self.archive, self.member_name = archive, member_name
        with archive.open(member_name) as stream:
            is_version_1 = npy_format.read_magic(stream) == (1, 0)
            read_header = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
            self.shape, _, self.dtype = read_header(stream)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self.dtype.hasobject:
            name = self.member_name.removesuffix(".npy")
            raise ValueError(
                f"{name} is an object array, and pickles are never loaded. Save numeric arrays with the episodes "
                f"concatenated, and the entries of a dict as {name}.<key>."
            )
        with self.archive.open(self.member_name) as stream:
            return npy_format.read_array(stream, allow_pickle=False)


def read_npz(path: Path, selection: ColumnSelection) -> list[Episode]:
    """
    Read an .npz file without unpickling anything.

    :param path: The file
    :param selection: Which arrays to read
    """
    if not zipfile.is_zipfile(path):
        if path.stat().st_size == 0:
            raise ValueError("the file is empty. Record or copy it again.")
        raise ValueError(
            "the file is damaged, or is neither .npz nor HDF5; pickles are never loaded. Write it with "
            "np.savez(path, obs=..., acts=...), or pass the directory of a dataset."
        )
    with zipfile.ZipFile(path) as archive:
        check_size(sum(member.file_size for member in archive.infolist()))
        table = {name.removesuffix(".npy"): _LazyArray(archive, name) for name in archive.namelist() if name.endswith(".npy")}
        if not table:
            raise ValueError(
                "the zip file has no arrays. Extract a dataset first; for a model, use `sb3-pgfdc record --model`."
            )
        if VERSION_KEY in table:
            return _read_native_format(table, str(path), selection.obs_keys)
        return read_table(table, str(path), selection)


def _read_native_format(table: Table, source: str, obs_keys: Sequence[str] | None) -> list[Episode]:
    """Read the output of ``save_demonstrations``. It lists its episodes, so no boundary is inferred."""
    if (version := np.asarray(table[VERSION_KEY])) != FORMAT_VERSION:
        raise ValueError(f"it has format version {version}, and this release reads {FORMAT_VERSION}. Upgrade sb3-pgfdc.")
    check_size(count_bytes(table.values()) + EPISODE_OVERHEAD_BYTES * math.prod(table["lengths"].shape))
    columns = read_columns({name: array for name, array in table.items() if name not in OPTIONAL_FLAGS}, ColumnSelection())
    end_indices = read_listed_ends(columns)
    assert end_indices is not None
    episodes = split_episodes(columns, end_indices, source)
    for key, (field, _) in OPTIONAL_FLAGS.items():
        if key in table:
            flags: list[Any] = [None if flag == UNKNOWN_FLAG else bool(flag) for flag in np.asarray(table[key])]
            episodes = [replace(episode, **{field: flag}) for episode, flag in zip(episodes, flags, strict=True)]
    obs_keys = obs_keys or np.asarray(table.get("obs_keys", [])).tolist()
    return [select_obs_keys(episode, obs_keys) for episode in episodes]
