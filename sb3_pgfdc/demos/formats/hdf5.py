"""HDF5 files with one group per episode (robomimic, ManiSkill) or with concatenated episodes (D4RL)."""

import re
from pathlib import Path
from typing import Any

from sb3_pgfdc.demos.episode import Episode, flatten_dict
from sb3_pgfdc.demos.formats import names
from sb3_pgfdc.demos.formats.columns import Table, estimate_size
from sb3_pgfdc.demos.formats.libraries import import_optional
from sb3_pgfdc.demos.formats.names import ColumnSelection
from sb3_pgfdc.demos.formats.table import read_table
from sb3_pgfdc.demos.limits import check_size, count_bytes

SUFFIXES = (".h5", ".hdf5")
# A group with any other name, such as "train", may contain several episodes.
EPISODE_GROUP_PATTERN = re.compile(r"(demo|traj|trajectory|episode|ep)?_?\d+$", re.IGNORECASE)
JPEG_SIGNATURE = [0xFF, 0xD8, 0xFF]


def _list_datasets(group: Any) -> Table:
    """Return the datasets under a group, except null and variable-length ones."""
    datasets = flatten_dict(group)
    return {name: data for name, data in datasets.items() if getattr(data, "shape", None) is not None and data.dtype != "O"}


def _find_action_groups(group: Any, action_key: str | None) -> list[Any]:
    """Return the outermost groups that contain an action array."""
    if action_key is None:
        has_actions = any(name.lower() in names.ACTIONS[0] + names.ACTIONS[1] for name in group)
    else:
        has_actions = action_key in group or names.to_dotted_name(action_key).replace(".", "/") in group
    if has_actions:
        return [group]
    subgroups = [group[name] for name in names.sort_naturally(group) if hasattr(group[name], "keys")]
    return [match for subgroup in subgroups for match in _find_action_groups(subgroup, action_key)]


def _check_minari_encoding(group: Any) -> None:
    """Reject a Minari episode with text or JPEG observations, which can only be decoded with the dataset's metadata."""
    if "total_steps" not in group.attrs or "observations" not in group:
        return
    for name, data in flatten_dict({"observations": group["observations"]}).items():
        if data.dtype == "O" or (data.dtype == "u1" and data.ndim == 2 and data[0, :3].tolist() == JPEG_SIGNATURE):
            raise ValueError(
                f"Minari stored {name} as text or JPEG, and decoding it requires metadata.json. Pass the directory of the "
                "whole Minari dataset."
            )


def read_hdf5(path: Path, selection: ColumnSelection) -> list[Episode]:
    """
    Read an HDF5 file.

    :param path: The file
    :param selection: Which arrays to read. Names are relative to the group of an episode.
    """
    with import_optional("h5py", path).File(path, "r") as file:
        groups = _find_action_groups(file, selection.action_key) or _find_action_groups(file, None) or [file]
        _check_minari_encoding(groups[0])
        tables = [_list_datasets(group) for group in groups]
        byte_counts, step_counts = zip(*(estimate_size(table, selection) for table in tables), strict=True)
        check_size(sum(byte_counts), sum(step_counts), len(groups))
        episodes = []
        for group, table in zip(groups, tables, strict=True):
            is_single_episode = bool(EPISODE_GROUP_PATTERN.match(group.name.rpartition("/")[2]))
            episodes += read_table(table, str(path), selection, is_single_episode)
        return episodes


def check_hdf5_size(path: Path) -> None:
    """
    Check the size limits before another library reads the whole file.

    :param path: The file
    """
    with import_optional("h5py", path).File(path, "r") as file:
        datasets = _list_datasets(file).values()
        check_size(count_bytes(datasets), max((data.shape[0] for data in datasets if data.shape), default=0))
