"""Records which code produced a result."""

import subprocess
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sb3_pgfdc.experiments.jobs import Result

PACKAGES = ("sb3-pgfdc", "torch", "stable-baselines3", "sb3-contrib", "rl-zoo3", "gymnasium", "minigrid", "numpy", "numba")
SOURCE_PATTERNS = ("*.py", "*.yml")


def run_git(directory: Path, *arguments: str) -> str:
    """Return the output of a git command, or an empty string if git is not installed or the command fails."""
    try:
        process = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=directory, capture_output=True, text=True)
    except FileNotFoundError:
        return ""
    return process.stdout.strip() if process.returncode == 0 else ""


def get_provenance(source_directory: Path) -> dict[str, Any]:
    """Return the commit of ``source_directory``, whether its tracked source files are modified, and the package versions."""
    modified_files = run_git(source_directory, "status", "--porcelain", "--untracked-files=no", "--", *SOURCE_PATTERNS)
    return {
        "commit": run_git(source_directory, "rev-parse", "--short=12", "HEAD"),
        "uncommitted_changes": bool(modified_files),
        "versions": {name: version(name) for name in PACKAGES},
    }


def format_commit(result: Result) -> str:
    """Return the abbreviated commit of ``result``, with the suffix ``-dirty`` if the source had uncommitted changes."""
    return (result.get("commit", "")[:7] or "unknown") + ("-dirty" if result.get("uncommitted_changes") else "")
