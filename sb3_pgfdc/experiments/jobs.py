"""The definition of one run of an experiment, and the storage of its result."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sb3_pgfdc.common.files import atomic_write

Result = dict[str, Any]

DEFAULT_EVAL_EPISODES = 100
# The stored keys whose values are hashed into the name of a result file. Changing one orphans all stored results.
HASHED_KEYS = ("task", "seed", "runner", "algo", "config", "demos")
BASELINES_KEY = "rivals"


@dataclass(frozen=True)
class Job:
    """
    One method on one task with one seed.

    :param method: Label of the method in tables. It is not hashed, so a method can be renamed.
    :param task: Name of the task, usually an environment id
    :param seed: Random seed
    :param runner: Dotted name of the function that runs the job: ``runner(job, temporary_directory) -> Result``
    :param algo: RL Zoo's name of the algorithm
    :param config: JSON-serializable settings for ``runner``
    :param demos: Name or checksum of the demonstrations, or ``None`` if there are none
    :param baselines: Jobs that ``runner`` also trains
    :param directories: Paths that ``runner`` needs and that do not affect the result
    :param runner_id: Name that is stored for ``runner``, so that the function can be renamed. ``None`` stores ``runner``.
    """

    method: str
    task: str
    seed: int
    runner: str
    algo: str
    config: dict[str, Any]
    demos: str | None
    baselines: tuple[Job, ...] = ()
    directories: dict[str, str] = field(default_factory=dict)
    runner_id: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the description of the job that is stored with its result."""
        return {
            "method": self.method,
            "task": self.task,
            "seed": self.seed,
            "runner": self.runner_id or self.runner,
            "algo": self.algo,
            "config": self.config,
            "demos": self.demos,
            BASELINES_KEY: [baseline.to_dict() for baseline in self.baselines],
        }

    @property
    def result_name(self) -> str:
        """File name of the result, without the suffix. A changed config gives a different name."""
        stored = self.to_dict()
        hashed = {"method": None} | {key: stored[key] for key in HASHED_KEYS}
        return f"{self.seed}-{hashlib.sha256(json.dumps(hashed, sort_keys=True).encode()).hexdigest()[:12]}"

    @property
    def eval_episodes(self) -> int:
        return self.config.get("eval_episodes", DEFAULT_EVAL_EPISODES)

    def get_result_path(self, results_directory: Path) -> Path:
        return results_directory / self.task.replace("/", "-") / f"{self.result_name}.json"

    def load_result(self, results_directory: Path) -> Result | None:
        """Return the stored result, or ``None`` if there is none or it was made with other ``baselines``."""
        path = self.get_result_path(results_directory)
        if not path.exists():
            return None
        result = json.loads(path.read_text())
        expected_baselines = self.to_dict()[BASELINES_KEY]
        return result if result.get(BASELINES_KEY, expected_baselines) == expected_baselines else None

    def save_result(self, results_directory: Path, result: Result) -> None:
        with atomic_write(self.get_result_path(results_directory)) as temporary_path:
            temporary_path.write_text(json.dumps(self.to_dict() | result, separators=(",", ":")) + "\n")

    def is_complete(self, results_directory: Path) -> bool:
        """Return whether a result is stored and is not an error."""
        result = self.load_result(results_directory)
        return result is not None and "error" not in result


def load_unmatched_results(jobs: Iterable[Job], results_directory: Path) -> list[Result]:
    """Load the results in ``results_directory`` that belong to none of ``jobs``, such as those of an earlier config."""
    matched_paths = {job.get_result_path(results_directory) for job in jobs if job.load_result(results_directory)}
    return [json.loads(path.read_text()) for path in sorted(results_directory.glob("*/*.json")) if path not in matched_paths]
