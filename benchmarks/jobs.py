"""Reads experiments.yml, and selects the jobs to run."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sb3_pgfdc.common.resources import get_wrapper_kwargs, load_bundled_config
from sb3_pgfdc.experiments.jobs import Job, Result
from sb3_pgfdc.experiments.provenance import run_git

BENCHMARKS_DIRECTORY = Path(__file__).parent
PROJECT_DIRECTORY = BENCHMARKS_DIRECTORY.parent
DEFAULT_RUNNER = "benchmarks.training.run_zoo_entry_job"
# The name that is stored for each runner, and hashed into the file names of its results. Never change a value.
RUNNER_IDS = {
    DEFAULT_RUNNER: "benchmarks.training.train",
    "benchmarks.command.run_command_job": "benchmarks.command.run",
    "benchmarks.style.run_style_job": "benchmarks.style.run",
    "benchmarks.baselines.run_demonstrator_job": "benchmarks.baselines.demonstrator",
    "benchmarks.baselines.run_random_policy_job": "benchmarks.baselines.random_policy",
    "benchmarks.baselines.run_gail_job": "benchmarks.baselines.gail",
    "benchmarks.baselines.run_behavior_cloning_job": "benchmarks.baselines.behaviour_cloning",
    "benchmarks.robots.runs.run_agent_job": "benchmarks.robots.runs.run",
    "benchmarks.robots.runs.run_network_job": "robots.network",
    "benchmarks.robots.baselines.run_replay_job": "robots.replay",
    "benchmarks.robots.baselines.run_behavior_cloning_job": "robots.behavior_cloning",
    "benchmarks.robots.baselines.run_rlpd_job": "robots.rlpd",
}
# Keys of a method that are copied into the config of its jobs.
METHOD_CONFIG_KEYS = ("peer", "reward", "overrides")
# A commit that changes one of these makes all earlier results outdated.
CODE_PATHS = ("sb3_pgfdc", "hyperparams", "demos", "benchmarks/*.py")


@dataclass(frozen=True)
class Experiment:
    """
    One section of the report. The header of experiments.yml describes the fields.

    :param title: Heading
    :param note: Paragraph below the heading
    :param show: Names of the metrics and plots
    :param paper: Published values by metric, task and method
    :param jobs: One job for each task, method and seed
    """

    title: str
    note: str
    show: list[str]
    paper: dict[str, Any]
    jobs: list[Job]


@dataclass(frozen=True)
class Benchmark:
    """
    The content of experiments.yml.

    :param experiments: Experiments by name
    :param methods: Definition of each method, by name
    :param thresholds: ``{metric: minimum}`` by task
    :param priors: Description of the prior knowledge in each policy class and teacher that has any
    """

    experiments: dict[str, Experiment]
    methods: dict[str, dict[str, Any]]
    thresholds: dict[str, dict[str, float]]
    priors: dict[str, str]


def make_job_config(method: dict[str, Any], task: str, n_timesteps: int | None) -> dict[str, Any]:
    """Apply the changes of ``method`` to the RL Zoo entry that it names. ``n_timesteps=None`` keeps the entry's value."""
    config: dict[str, Any] = {}
    if "config" in method:
        entries = load_bundled_config(method["config"])
        family = "minigrid" if task.startswith("MiniGrid") else "atari" if task.startswith("ALE/") else "default"
        config = entries[method.get("entry") or (task if task in entries else family)]
    if config or not method.get("offline"):
        config["n_timesteps"] = (n_timesteps or config["n_timesteps"]) * method.get("step_factor", 1)
    config |= deepcopy(method.get("set", {}) | {key: method.get(key) for key in METHOD_CONFIG_KEYS})
    if "wrapper" in method:
        get_wrapper_kwargs(config).update(method["wrapper"])
    return {key: value for key, value in config.items() if value is not None}


def _make_job(methods: dict[str, Any], name: str, task: str, n_timesteps: int | None, seed: int, changes: dict) -> Job:
    method = methods[name]
    config = make_job_config(method, task, n_timesteps) | changes
    baselines = [
        _make_job(methods, other, task, config["n_timesteps"], seed, changes) for other in method.get("baselines", ())
    ]
    runner = method.get("runner", DEFAULT_RUNNER)
    algo = method.get("algo", "ppo")
    return Job(name, task, seed, runner, algo, config, method.get("demos"), tuple(baselines), {}, RUNNER_IDS.get(runner))


def _make_experiment(methods: dict[str, Any], definition: dict[str, Any]) -> Experiment:
    groups = [definition | group for group in definition.get("groups", [{}])]
    jobs = [
        _make_job(methods, name, task, n_timesteps, seed, group.get("set", {}))
        for group in groups
        for seed in group["seeds"]
        for task, n_timesteps in group["tasks"].items()
        for name in group["methods"]
    ]
    return Experiment(definition["title"], definition.get("note", ""), definition["show"], definition.get("paper", {}), jobs)


def load_benchmark(path: Path = BENCHMARKS_DIRECTORY / "experiments.yml", quick: bool = False) -> Benchmark:
    """Read the section ``experiments`` of ``path``, or ``quick_experiments`` if ``quick`` is true."""
    data = yaml.safe_load(path.read_text())
    definitions = data["quick_experiments" if quick else "experiments"]
    experiments = {name: _make_experiment(data["methods"], definition) for name, definition in definitions.items()}
    return Benchmark(experiments, data["methods"], data.get("thresholds", {}), data.get("priors", {}))


def _check_selection(description: str, selected: Sequence | None, available: Iterable) -> Sequence:
    choices = list(dict.fromkeys(available))
    for value in selected or ():
        if value not in choices:
            raise ValueError(f"there is no {description} {value!r} to run. Choose from: {', '.join(map(repr, choices))}")
    return selected or choices


def select_jobs(
    benchmark: Benchmark,
    experiment_names: Sequence[str] | None = None,
    tasks: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    seeds: Sequence[int] | None = None,
) -> list[Job]:
    """Return the jobs that match all filters, in the order of ``experiment_names``. ``None`` matches everything."""
    names = _check_selection("experiment", experiment_names, benchmark.experiments)
    jobs = [job for name in names for job in benchmark.experiments[name].jobs]
    for attribute, selected in (("task", tasks), ("method", methods), ("seed", seeds)):
        values = _check_selection(attribute, selected, (getattr(job, attribute) for job in jobs))
        jobs = [job for job in jobs if getattr(job, attribute) in values]
    return jobs


def list_current_commits(repository: Path, oldest_commit: str | None = None) -> list[str]:
    """
    List the commits whose results are up to date: ``oldest_commit`` and its descendants, up to ``HEAD``.

    :param repository: Directory of the git repository
    :param oldest_commit: A git revision. ``None`` selects the last commit that changed ``CODE_PATHS``.
    """
    revision = oldest_commit or run_git(repository, "log", "-1", "--format=%H", "--", *CODE_PATHS)
    commit = run_git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    if not commit:
        raise ValueError(f"--rerun-outdated requires a commit of the git repository in {repository}, got {revision!r}")
    return [commit, *run_git(repository, "rev-list", "--ancestry-path", f"{commit}..HEAD").split()]


def is_outdated(result: Result, current_commits: Sequence[str]) -> bool:
    return not result.get("commit") or not any(commit.startswith(result["commit"]) for commit in current_commits)
