"""The user's own modules that define a run's env. They are hashed and copied, so that no namesake replaces them later."""

import hashlib
import os
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import gymnasium as gym

from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.common.files import atomic_write
from sb3_pgfdc.envs.make import get_wrapper_name

# The subdirectory of a run directory that holds the copies.
MODULES_DIRECTORY = "modules"


def find_user_modules(config: RunConfig) -> dict[str, Path]:
    """
    Find the imported modules that are in the working directory, or beside an uninstalled module that ``config`` names.

    :param config: A config whose env has been created in this process
    :return: The file of each module, by its path relative to its entry of ``sys.path``
    """
    entry_point = getattr(gym.registry.get(config.env_name or ""), "entry_point", "")
    names = [config.env_id, config.success, getattr(entry_point, "__module__", entry_point), *config.gym_packages]
    names += map(get_wrapper_name, config.wrappers)
    packages = {name.partition(":")[0].partition(".")[0] for name in names if name}
    library_directories = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    modules = list(_iter_imported_modules())
    package_roots = {root for path, root in modules if path.partition("/")[0].removesuffix(".py") in packages}
    roots = {os.getcwd()} | {root for root in package_roots if not any(map(Path(root).is_relative_to, library_directories))}
    return {path: Path(root, path) for path, root in modules if root in roots and Path(root, path).is_file()}


def hash_user_modules(config: RunConfig) -> dict[str, str]:
    """Return the SHA-256 digest of each file of ``find_user_modules(config)``."""
    return {name: digest for name, path in find_user_modules(config).items() if (digest := _hash_file(path))}


def copy_user_modules(config: RunConfig, run_directory: Path) -> None:
    """Copy each file of ``find_user_modules(config)`` into the run directory."""
    for name, path in find_user_modules(config).items():
        with atomic_write(run_directory / MODULES_DIRECTORY / name) as temporary_path:
            shutil.copyfile(path, temporary_path)


def hash_module_copies(run_directory: Path) -> dict[str, str]:
    """Return the digests of the copies in a run directory."""
    root = run_directory / MODULES_DIRECTORY
    return {path.relative_to(root).as_posix(): digest for path in root.rglob("*.py") if (digest := _hash_file(path))}


@contextmanager
def prefer_run_modules(
    hashes: Mapping[str, str], working_directory: str | None, run_directory: Path | None, is_fallback: bool
) -> Iterator[None]:
    """
    Within the context, import from a directory whose files have the given digests.

    The originals are preferred to the run's copies, because they may read data files that are beside them.

    :param hashes: The digests at the time of training
    :param working_directory: The working directory of training
    :param run_directory: The directory that contains the model
    :param is_fallback: Whether to search that directory last instead of first
    """
    copies = [] if run_directory is None else [str(run_directory.absolute() / MODULES_DIRECTORY)]
    candidates = [entry for entry in (working_directory, *sys.path, *copies) if entry is not None]
    matches = (entry for entry in candidates if all(_hash_file(Path(entry, name)) == hashes[name] for name in hashes))
    directory = next(matches, working_directory) if hashes else working_directory
    if directory is None:
        yield
        return
    original_path = list(sys.path)
    sys.path.insert(len(sys.path) if is_fallback or not hashes else 0, directory)
    try:
        yield
    finally:
        # The directory stays at the end, for the imports that the env makes later.
        added_entries = [entry for entry in sys.path if entry not in original_path]
        sys.path[:] = original_path + added_entries


def warn_about_changed_modules(hashes: Mapping[str, str]) -> None:
    """Warn about each imported module that differs from the run's, or from its namesake in the working directory."""
    for path, root in _iter_imported_modules():
        expected = hashes.get(path)
        if expected is None:
            continue
        file = Path(root, path)
        if _hash_file(file) != expected:
            warnings.warn(f"Using {file}, which differs from the {path} that the agent was trained with.", stacklevel=2)
        elif _hash_file(Path(path)) not in (None, expected):
            warnings.warn(
                f"Using {file}, which the agent was trained with, and not the different {path} in the working "
                "directory. To use that one, pass the env's id explicitly.",
                stacklevel=2,
            )


def _iter_imported_modules() -> Iterator[tuple[str, str]]:
    """Yield the relative POSIX path of each imported source file, and its root. ``Path`` is too slow for thousands of them."""
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or name.partition(".")[0] == "sb3_pgfdc":
            continue
        path = name.replace(".", "/") + ("/__init__.py" if file.endswith("__init__.py") else ".py")
        if f"/{file.replace(os.sep, '/')}".endswith(f"/{path}"):
            yield path, os.path.abspath(file[: -len(path)])


def _hash_file(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
