"""``sb3-pgfdc compare``: runs ``train`` with several rewards and seeds, and writes a table and a plot of the results."""

import hashlib
import inspect
import os
import warnings
from argparse import ArgumentParser, Namespace
from contextlib import chdir
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from sb3_pgfdc.agent.choices import DEFAULT_REWARD, REWARD_WRAPPERS, parse_reward_name
from sb3_pgfdc.cli.run_options import add_run_arguments, make_run_config, make_train_options
from sb3_pgfdc.common.files import atomic_write
from sb3_pgfdc.experiments.jobs import Job, Result, load_unmatched_results

if TYPE_CHECKING:
    from sb3_pgfdc.agent.config import RunConfig

# The stored name of run_training_job.
RUNNER_ID = "sb3_pgfdc.cli.compare.run_job"


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--rewards",
        nargs="+",
        type=parse_reward_name,
        default=[DEFAULT_REWARD, "none"],
        metavar="NAME",
        help=f"rewards to compare, from: {', '.join(REWARD_WRAPPERS)}",
    )
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="runs per reward, with the seeds 0 to N - 1")
    parser.add_argument("-o", "--output", required=True, metavar="DIRECTORY", help="runs that it holds are not repeated")
    parser.add_argument("--workers", type=int, metavar="N", help="number of local processes (default: one per core)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster that shares this file system")


def run_training_job(job: Job, temporary_directory: Path) -> Result:
    """Train one reward with one seed, and return its learning curve."""
    from sb3_pgfdc.agent.config import RunConfig
    from sb3_pgfdc.agent.training import TrainOptions, train_model

    options = TrainOptions(**job.config["options"], log_directory=f"{job.directories['runs']}/{job.method}-{job.result_name}")
    with chdir(job.directories["working"]):
        evaluations = train_model(replace(RunConfig.from_dict(job.config["run"]), seed=job.seed), options).curve
    curves: dict[str, list] = {"steps": list(evaluations), "return": [item.mean_return for item in evaluations.values()]}
    success_rates = [item.success_rate for item in evaluations.values()]
    if success_rates[-1] is not None:
        curves["success_rate"] = [rate or 0.0 for rate in success_rates]
    return {"evaluations": curves} | {key: values[-1] for key, values in curves.items()}


def hash_env_sources(config: RunConfig) -> dict[str, str]:
    """Return the digests of the user's own modules, and of the module that defines the env even if it is installed."""
    from sb3_pgfdc.agent.user_modules import hash_user_modules

    with config.make_env() as env:
        env_module = inspect.getmodule(type(env.unwrapped))
    digests = hash_user_modules(config)
    if env_path := getattr(env_module, "__file__", None):
        digests.setdefault(Path(env_path).name, hashlib.sha256(Path(env_path).read_bytes()).hexdigest())
    return digests


def resolve_configs(config: RunConfig, rewards: list[str]) -> list[RunConfig]:
    """Resolve one config per reward, all with the algorithm and the step count of the default reward, or else of the first."""
    from sb3_pgfdc.agent.resolution import resolve_config

    reference = resolve_config(replace(config, reward=DEFAULT_REWARD if DEFAULT_REWARD in rewards else rewards[0]))
    config = replace(config, algo=reference.algo, n_timesteps=reference.n_timesteps)
    return [
        reference if reward == reference.reward else resolve_config(replace(config, reward=reward))
        for reward in dict.fromkeys(rewards)
    ]


def describe_policies(jobs: list[Job]) -> str | None:
    """Name the policy of each reward if they differ, in which case the table compares more than the rewards."""
    from sb3_pgfdc.agent.config import RunConfig

    policies = {job.method: str(RunConfig.from_dict(job.config["run"]).get_zoo_entry(None)["policy"]) for job in jobs}
    if len(set(policies.values())) == 1:
        return None
    names = ", ".join(f"{reward} uses {policy.rpartition('.')[2]}" for reward, policy in policies.items())
    return (
        f"The rows also differ in their policy and its hyperparameters: {names}. To compare only the rewards, pass --algo ppo."
    )


def make_jobs(args: Namespace, output_directory: Path) -> list[Job]:
    """Create one job per seed and reward. A changed config, demonstration or user module gives a different job."""
    from sb3_pgfdc.common.hashing import compute_checksum

    options = asdict(make_train_options(args))
    del options["log_directory"]
    options["num_threads"] = options["num_threads"] or 1
    directories = {"working": os.getcwd(), "runs": str(output_directory / "runs")}
    jobs = []
    for config in resolve_configs(make_run_config(args), args.rewards):
        assert config.reward and config.env_name and config.algo
        arrays = [array for demo in config.episodes for array in (demo.obs, demo.acts, demo.rews) if array is not None]
        job = Job(
            method=config.reward,
            task=config.env_name,
            seed=0,
            runner=f"{__name__}.{run_training_job.__name__}",
            algo=config.algo,
            config={"run": config.to_dict(), "options": options, "modules": hash_env_sources(config)},
            demos=str(compute_checksum(*arrays)) if arrays else None,
            directories=directories,
            runner_id=RUNNER_ID,
        )
        jobs.append(job)
    return [replace(job, seed=seed) for seed in range(args.seeds) for job in jobs]


def warn_about_changed_modules(pending_jobs: list[Job], earlier_results: list[Result]) -> None:
    """Name the modules whose change is the only reason that a job with a stored result runs again."""
    changed_names: set[str] = set()
    for job in pending_jobs:
        for result in earlier_results:
            if result["seed"] == job.seed and result["config"].get("run") == job.config["run"]:
                changed_names |= {name for name, _ in job.config["modules"].items() - result["config"]["modules"].items()}
    if changed_names:
        warnings.warn(f"Repeating the stored runs, because {', '.join(sorted(changed_names))} changed.", stacklevel=2)


def write_report(jobs: list[Job], output_directory: Path) -> str:
    """Write table.md and curves.png, and return the table of ``jobs``. table.md also lists all other stored results."""
    from sb3_pgfdc.agent.evaluation import SOLVED_SUCCESS_RATE
    from sb3_pgfdc.experiments import tables
    from sb3_pgfdc.experiments.plots import plot_learning_curves

    success = tables.Metric("Success rate", lambda result: result.get("success_rate"), tables.format_percentage)
    mean_return = tables.Metric("Return", lambda result: result["return"])
    results_directory = output_directory / "results"
    grid = tables.group_results(jobs, results_directory, {jobs[0].task: tables.Threshold(success, SOLVED_SUCCESS_RATE)})
    rows = [
        [
            reward,
            f"{results.format_median(success) or 'not known'} ({results.format_status()})",
            results.format_median(mean_return),
            results.format_seed_values(mean_return),
        ]
        for (_, reward), results in grid.items()
    ]
    is_success_known = all(results.get_values(success) for results in grid.values())
    curve_key = "success_rate" if is_success_known else "return"
    plot_learning_curves(grid, "evaluations", "steps", curve_key, output_directory / "curves.png")

    blocks = [
        f"{jobs[0].task} with {jobs[0].algo.upper()}: the median over seeds, and from {tables.MIN_SEEDS_FOR_INTERVAL} seeds "
        f"on its 95% bootstrap interval. A seed solves the task at a final success rate of {SOLVED_SUCCESS_RATE:.0%}.",
        tables.format_table(["Reward", success.title, mean_return.title, "Return by seed"], rows),
    ]
    if policy_note := describe_policies(jobs):
        blocks.append(policy_note)
    summary = "\n\n".join(blocks)
    if jobs[0].config["options"]["eval_freq"] is None:
        blocks.append(
            "Without --eval-freq, only the last point of a curve is a full evaluation. The others show training "
            "episodes where those are the agent's own, and otherwise a few evaluation episodes."
        )
    if unmatched := load_unmatched_results(jobs, results_directory):
        blocks += ["Stored results of other settings:", tables.format_unmatched_results(unmatched, [success, mean_return])]
    with atomic_write(output_directory / "table.md") as temporary_path:
        temporary_path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    return summary


def run_command(args: Namespace) -> None:
    for flag, value in (("--seeds", args.seeds), ("--workers", args.workers)):
        if value is not None and value < 1:
            raise ValueError(f"{flag} must be at least 1, got {value}.")
    if (args.eval_freq or 0) < 0:
        raise ValueError(f"compare requires evaluations, got --eval-freq {args.eval_freq}. Use 0 to evaluate only at the end.")
    output_directory = Path(args.output).expanduser().absolute()
    if output_directory.is_file():
        raise ValueError(f"-o must be a directory, got the file {output_directory}.")
    results_directory = output_directory / "results"
    jobs = make_jobs(args, output_directory)
    pending_jobs = [job for job in jobs if not job.is_complete(results_directory)]
    warn_about_changed_modules(pending_jobs, load_unmatched_results(jobs, results_directory))

    from sb3_pgfdc.experiments.runner import run_jobs

    output_directory.mkdir(parents=True, exist_ok=True)
    errors = run_jobs(pending_jobs, results_directory, Path.cwd(), args.scheduler, args.workers)
    print(write_report(jobs, output_directory))
    print(f"\nTable: {output_directory / 'table.md'}\nPlot: {output_directory / 'curves.png'}")
    if errors:
        raise ValueError(f"{len(errors)} run(s) failed, and the same command repeats only those. The first was {errors[0]}")
