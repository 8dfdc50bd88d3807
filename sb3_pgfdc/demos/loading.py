"""Detects the format of a demonstration source and reads it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sb3_pgfdc.common.resources import get_bundled_demo_paths
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.demos.formats import hdf5, imitation, lerobot, minari
from sb3_pgfdc.demos.formats.columns import make_table
from sb3_pgfdc.demos.formats.names import ColumnSelection, select_obs_keys
from sb3_pgfdc.demos.formats.npz import read_npz
from sb3_pgfdc.demos.formats.table import read_table
from sb3_pgfdc.demos.limits import check_size

FILE_SUFFIXES = (".npz", *hdf5.SUFFIXES)
DATASET_PART_SUFFIXES = (".arrow", ".parquet")
UNSUPPORTED_SUFFIXES = (".pkl", ".pickle", ".npy", *DATASET_PART_SUFFIXES)
MINARI_ID_PATTERN = re.compile(r"(\w[\w-]*/)*\w[\w-]*-v\d+")


def load_demonstrations(source: Any, obs_keys: Sequence[str] | None = None, action_key: str | None = None) -> list[Episode]:
    """
    Load demonstrations. Nothing in a file is unpickled or executed.

    :param source: An .npz or HDF5 file; an imitation directory, ``Trajectory`` or ``Transitions``; a Minari dataset, its
        directory or its id; a LeRobot directory; the id of an environment with a bundled demonstration; a dict of
        arrays; or a list or a directory of any of these
    :param obs_keys: Keys that form the observation. ``obs`` is then a dict of them. Training concatenates them in this
        order, unless the observation space is a Dict. ``None`` selects the observation by its conventional name.
    :param action_key: Name of the action array. ``None`` selects it by its conventional name. It has no effect on
        formats that define a single action array, such as that of ``save_demonstrations``.
    :return: Episodes with T + 1 rows in ``obs`` and T rows in ``acts``
    """
    return load_source(source, ColumnSelection(obs_keys, action_key))


def load_source(source: Any, selection: ColumnSelection) -> list[Episode]:
    """
    Load demonstrations of any supported format.

    :param source: As for ``load_demonstrations``
    :param selection: Which arrays to read
    """
    obs_keys, action_key = selection.obs_keys, selection.action_key
    if isinstance(source, str | os.PathLike):
        return _load_path(_resolve_path(source), selection)
    name = f"the {type(source).__name__} given as a demonstration"
    if isinstance(source, Episode):
        return _run_reader(source.source, lambda: [source], obs_keys)
    if hasattr(source, "iterate_episodes"):
        return _run_reader(name, lambda: minari.convert_minari_dataset(source, name, action_key), obs_keys)
    if hasattr(source, "observations") and hasattr(source, "terminations"):
        return _run_reader(name, lambda: [minari.convert_minari_episode(source, name, action_key)], obs_keys)
    if hasattr(source, "obs") and hasattr(source, "acts"):
        return _run_reader(name, lambda: imitation.convert_imitation_object(source, name), obs_keys)
    if isinstance(source, Mapping):
        return _run_reader(name, lambda: read_table(make_table(source), name, selection))
    if not isinstance(source, Iterable) or hasattr(source, "shape"):
        raise ValueError(f"Cannot read {name}. Pass a path, a list of paths, or dict(obs=..., acts=...).")
    return _concatenate_sources(name, (load_source(item, selection) for item in source))


def _run_reader(name: str, reader: Callable[[], list[Episode]], obs_keys: Sequence[str] | None = None) -> list[Episode]:
    """
    Call a reader, and prefix its errors with the name of the source.

    :param obs_keys: Keys to select afterwards, for a reader that reads all keys
    """
    try:
        episodes = [select_obs_keys(episode, obs_keys) for episode in reader()]
    except ImportError:
        raise
    except Exception as error:  # Each library raises its own exception types for a damaged file, without the file's name.
        reason = error if type(error) is ValueError else f"it is damaged or unreadable ({error!r}). Copy it again."
        raise ValueError(f"{name}: {reason}") from error
    return _concatenate_sources(name, [episodes])


def _concatenate_sources(name: str, sources: Iterable[list[Episode]]) -> list[Episode]:
    """Concatenate lazily loaded sources, and stop as soon as their total size exceeds the limit."""
    episodes: list[Episode] = []
    byte_count = 0
    for source_episodes in sources:
        episodes += source_episodes
        byte_count += sum(episode.nbytes for episode in source_episodes)
        try:
            check_size(byte_count)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    if not episodes:
        raise ValueError(f"{name}: it has no steps. Record a demonstration with `sb3-pgfdc record`.")
    return episodes


def _resolve_path(source: str | os.PathLike) -> Path:
    text = os.fspath(source)
    if not text.strip():
        raise ValueError("The path of the demonstration is empty. Pass a file or a directory.")
    path = Path(os.path.expanduser(text))
    minari_root = Path(os.path.expanduser(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")))
    bundled_path = get_bundled_demo_paths().get(text)
    if bundled_path and path.is_dir() and not _contains_demonstrations(path):
        return bundled_path  # A directory of logs or results is often named after its env.
    # np.savez("demo") writes demo.npz.
    for candidate in (path, Path(f"{path}.npz"), bundled_path, minari_root / text):
        if candidate is not None and os.path.exists(candidate):
            return candidate
    minari_hint = f" If it is a Minari dataset, run `minari download {text}`." if MINARI_ID_PATTERN.fullmatch(text) else ""
    raise FileNotFoundError(
        f"{text}: there is no such demonstration, neither at {path.absolute()} nor as a Minari id under {minari_root}. "
        f"Check the path, or create the file with `sb3-pgfdc record`.{minari_hint}"
    )


def _load_path(path: Path, selection: ColumnSelection) -> list[Episode]:
    if path.name == minari.HDF5_FILE and path.with_name(minari.METADATA_FILE).is_file():
        return _load_minari_directory(path.parent, selection)
    if not path.is_dir():
        read_file = hdf5.read_hdf5 if path.suffix.lower() in hdf5.SUFFIXES else read_npz
        return _run_reader(str(path), lambda: read_file(path, selection))
    if (path / lerobot.INFO_FILE).is_file():
        return _run_reader(str(path), lambda: lerobot.read_lerobot_directory(path, selection))
    if (path / "state.json").is_file():
        return _run_reader(str(path), lambda: imitation.read_imitation_directory(path), selection.obs_keys)
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith((".", "__")))
    files = [entry for entry in entries if entry.suffix.lower() in FILE_SUFFIXES and entry.is_file()]
    if (path / minari.METADATA_FILE).is_file() and all(file.name == minari.HDF5_FILE for file in files):
        return _load_minari_directory(path, selection)
    for entry in entries:
        if entry.suffix.lower() in UNSUPPORTED_SUFFIXES:
            raise ValueError(
                f"{entry}: this is not an .npz file, an HDF5 file or part of a complete dataset. Pass the dataset's root "
                "directory, convert the file, or move it out of the directory."
            )
    subdirectories = [entry for entry in entries if entry.is_dir() and _contains_demonstrations(entry)]
    return _concatenate_sources(str(path), (_load_path(entry, selection) for entry in sorted(files + subdirectories)))


def _load_minari_directory(directory: Path, selection: ColumnSelection) -> list[Episode]:
    return _run_reader(
        str(directory), lambda: minari.read_minari_directory(directory, selection.action_key), selection.obs_keys
    )


def _contains_demonstrations(directory: Path) -> bool:
    return any(path.suffix.lower() in (*FILE_SUFFIXES, *DATASET_PART_SUFFIXES) for path in directory.rglob("*"))
