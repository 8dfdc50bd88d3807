"""Directories and objects of the imitation library."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from sb3_pgfdc.common.success import read_success_flag
from sb3_pgfdc.demos.episode import Episode, make_episode, summarize_success_flags
from sb3_pgfdc.demos.formats.columns import make_table
from sb3_pgfdc.demos.formats.libraries import convert_arrow_array, import_optional
from sb3_pgfdc.demos.formats.names import ColumnSelection
from sb3_pgfdc.demos.formats.table import read_table
from sb3_pgfdc.demos.limits import check_size


def _parse_success_flag(encoded_info: str) -> bool | None:
    """Parse one info as plain JSON. imitation encodes it with jsonpickle, whose decoder can execute code."""
    info = json.loads(encoded_info)
    if not isinstance(info, dict):
        return None
    # jsonpickle encodes a NumPy scalar as a dict with the key "value".
    values = {key: value.get("value") if isinstance(value, dict) else value for key, value in info.items()}
    return read_success_flag({key: value for key, value in values.items() if isinstance(value, int | float)})


def read_imitation_directory(directory: Path) -> list[Episode]:
    """
    Read the output of ``imitation.data.serialize.save``.

    :param directory: A Hugging Face dataset with one row per episode
    """
    check_size(sum(path.stat().st_size for path in directory.glob("*.arrow")))
    table = import_optional("datasets", directory).load_from_disk(str(directory.resolve())).data
    if not {"obs", "acts", "terminal"} <= set(table.column_names):
        raise ValueError(
            f"expected the columns obs, acts and terminal, got {table.column_names}. Write it with imitation's serialize.save."
        )
    check_size(step_count=sum(map(len, table["acts"])), episode_count=len(table))
    array_names = [name for name in ("obs", "acts", "rews") if name in table.column_names]
    episodes = []
    for row, terminal in enumerate(table["terminal"].to_pylist()):
        arrays = {name: convert_arrow_array(table[name][row].values, name) for name in array_names}
        infos = table["infos"][row].as_py() if "infos" in table.column_names else None
        success_flags = summarize_success_flags([_parse_success_flag(info) for info in infos or []])
        episodes.append(make_episode(**arrays, terminal=terminal, source=str(directory), **success_flags))
    return episodes


def convert_imitation_object(data: Any, source: str) -> list[Episode]:
    """
    Convert demonstrations that are in memory.

    :param data: A ``Trajectory``, or ``Transitions`` with concatenated episodes
    :param source: Name of the source, for messages
    """
    fields: dict[str, Any] = {name: getattr(data, name, None) for name in ("obs", "acts", "rews", "next_obs", "dones")}
    fields = {name: value.unwrap() if hasattr(value, "unwrap") else value for name, value in fields.items()}  # DictObs.
    # The infos of a trajectory that imitation loaded are a lazy sequence, which calls jsonpickle when it is indexed.
    infos = getattr(data, "infos", None)
    flags = [read_success_flag(info or {}) for info in infos] if isinstance(infos, np.ndarray | list) else []
    if fields["dones"] is None and fields["next_obs"] is None:
        if not hasattr(data, "terminal") and type(data).__name__.startswith("Transitions"):
            raise ValueError("it has no dones, so its episode boundaries are unknown. Pass Trajectory or Transitions objects.")
        terminal = getattr(data, "terminal", True)
        return [
            make_episode(fields["obs"], fields["acts"], fields["rews"], terminal, source, **summarize_success_flags(flags))
        ]
    if any(flag is not None for flag in flags):
        fields["success"] = [bool(flag) for flag in flags]
    return read_table(make_table(fields), source, ColumnSelection())
