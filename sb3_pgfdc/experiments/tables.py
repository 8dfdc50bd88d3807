"""Aggregates stored results over seeds, and formats them as Markdown tables."""

import json
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap

from sb3_pgfdc.experiments.jobs import Job, Result
from sb3_pgfdc.experiments.provenance import format_commit

MIN_SEEDS_FOR_INTERVAL = 3
format_percentage = "{:.0%}".format


def format_number(value: float) -> str:
    return f"{value:.3f}" if abs(value) < 10 else f"{value:.1f}"


@dataclass(frozen=True)
class Metric:
    """
    A scalar that is computed from each result.

    :param title: Column header
    :param get_value: Computes the value from a result, or ``None`` if the metric does not apply to it
    :param format_value: Formats a value
    """

    title: str
    get_value: Callable[[Result], float | None]
    format_value: Callable[[float], str] = format_number


@dataclass(frozen=True)
class Threshold:
    """
    The criterion by which a run solves its task.

    :param metric: Metric to compare
    :param minimum: Lowest value that counts as solved
    """

    metric: Metric
    minimum: float

    def __str__(self) -> str:
        return f"{self.metric.title.lower()} {self.metric.format_value(self.minimum)}"


class SeedResults:
    """
    The results of one method on one task.

    :param jobs: One job per seed
    :param results_directory: Directory of the result files
    :param threshold: Criterion for a solved run, if the task has one
    """

    def __init__(self, jobs: Sequence[Job], results_directory: Path, threshold: Threshold | None = None) -> None:
        self.jobs = jobs
        self.threshold = threshold
        self.results = {job.seed: job.load_result(results_directory) for job in jobs}
        self.completed = [result for result in self.results.values() if result and "error" not in result]
        self.errors = {seed: result["error"] for seed, result in self.results.items() if result and "error" in result}

    def get_values(self, metric: Metric) -> list[float]:
        return [value for value in map(metric.get_value, self.completed) if value is not None]

    def get_median(self, metric: Metric) -> float | None:
        values = self.get_values(metric)
        return float(np.median(values)) if values else None

    def format_median(self, metric: Metric) -> str:
        """Format the median and its 95% bootstrap interval. The text is empty if no result has ``metric``."""
        values = self.get_values(metric)
        if not values:
            return ""
        median = metric.format_value(float(np.median(values)))
        if len(values) < MIN_SEEDS_FOR_INTERVAL or len(set(values)) == 1:
            return median
        # A threshold that is never reached gives infinite values, and NaN where SciPy interpolates between them.
        with warnings.catch_warnings(action="ignore"):
            interval = bootstrap((values,), np.median, n_resamples=999, method="percentile", rng=0).confidence_interval
        low, high = (metric.format_value(math.inf if math.isnan(bound) else bound) for bound in interval)
        return f"{median} [{low}, {high}]"

    def format_status(self) -> str:
        """Format the number of seeds that reach the threshold, that failed, and that have not been run."""
        missing_count = list(self.results.values()).count(None)
        if missing_count == len(self.results):
            return "not run"
        parts = []
        if self.threshold and (values := self.get_values(self.threshold.metric)):
            parts.append(f"{sum(value >= self.threshold.minimum for value in values)} of {len(values)} solved")
        elif self.completed:
            parts.append(f"{len(self.completed)} completed")
        if self.errors:
            parts.append(f"{len(self.errors)} failed")
        if missing_count:
            parts.append(f"{missing_count} not run")
        return ", ".join(parts)

    def format_seed_values(self, metric: Metric) -> str:
        """Format ``seed: value`` for each completed run that has ``metric``."""
        values = {result["seed"]: metric.get_value(result) for result in self.completed}
        return ", ".join(f"{seed}: {metric.format_value(value)}" for seed, value in values.items() if value is not None)


# Keyed by (task, method).
ResultGrid = dict[tuple[str, str], SeedResults]


def group_results(jobs: Sequence[Job], results_directory: Path, thresholds: dict[str, Threshold]) -> ResultGrid:
    """Load the results of ``jobs`` by task and method. ``thresholds`` is keyed by task."""
    groups: dict[tuple[str, str], list[Job]] = {}
    for job in jobs:
        groups.setdefault((job.task, job.method), []).append(job)
    return {key: SeedResults(group, results_directory, thresholds.get(key[0])) for key, group in groups.items()}


def format_commits(results: Iterable[Result]) -> str:
    return ", ".join(dict.fromkeys(map(format_commit, results)))


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a Markdown table. Line breaks, ``|`` and HTML in the cells are escaped."""

    def format_row(row: Sequence[str]) -> str:
        cells = (" ".join(str(cell).split()).replace("|", "\\|").replace("<", "&lt;") for cell in row)
        return f"| {' | '.join(cells)} |"

    return "\n".join([format_row(header), "|---" * len(header) + "|", *map(format_row, rows)])


def format_unmatched_results(results: Iterable[Result], metrics: Sequence[Metric]) -> str:
    """Format the values of results that belong to no current job, with one row for each stored config."""
    groups: dict[tuple[str, str, str], list[Result]] = {}
    for result in results:
        settings = json.dumps([result["runner"], result["config"], result["demos"]], sort_keys=True)
        groups.setdefault((result["task"], result["method"], settings), []).append(result)

    def format_value(metric: Metric, result: Result) -> str:
        if "error" in result:
            return "failed"
        value = metric.get_value(result)
        return "n/a" if value is None else metric.format_value(value)

    rows = []
    for (task, method, _), group in groups.items():
        seeds = ", ".join(str(result["seed"]) for result in group)
        values = (", ".join(format_value(metric, result) for result in group) for metric in metrics)
        rows.append([task, method, seeds, *values, format_commits(group)])
    return format_table(["Task", "Method", "Seeds", *(metric.title for metric in metrics), "Commit"], rows)
