"""Atomic file writes and validation of output paths."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """
    Yield a temporary path that replaces ``path`` if the block exits without an exception.

    Readers see either the previous file or the complete new one. The temporary path has the same file name, because
    many writers select the format by the suffix.

    :param path: Destination file. Missing parent directories are created, and a symbolic link is followed.
    """
    destination = path.resolve()
    destination.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".tmp-", dir=destination.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        yield temporary_path
        # Without fsync, a power failure can persist the rename before the data.
        with temporary_path.open("r+b") as stream:
            os.fsync(stream.fileno())
        temporary_path.replace(destination)


def prepare_output_path(path: str | os.PathLike, overwrite: bool) -> Path:
    """
    Check that a file can be written, and create its parent directories.

    :param path: Output file. A leading ``~`` is expanded.
    :param overwrite: Whether an existing file may be replaced
    :return: The expanded path
    """
    output_path = Path(path).expanduser()
    if output_path.is_dir():
        raise IsADirectoryError(f"The output path {output_path} is a directory. Pass a file name.")
    if output_path.exists() and not overwrite:
        raise FileExistsError(f"{output_path} already exists. Choose another name, or pass --overwrite (overwrite=True).")
    output_path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output_path.parent, os.W_OK):
        raise PermissionError(f"The directory {output_path.parent} is not writable. Choose another output path.")
    return output_path
