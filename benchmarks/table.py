"""Write the benchmark report from the stored results. With --run, first run the jobs that have no result."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from benchmarks.jobs import (
    BENCHMARKS_DIRECTORY,
    PROJECT_DIRECTORY,
    is_outdated,
    list_current_commits,
    load_benchmark,
    select_jobs,
)
from benchmarks.metrics import METRICS
from benchmarks.report import write_report
from benchmarks.robots.tasks import get_robot_task
from sb3_pgfdc.agent.signals import interrupt_on_termination
from sb3_pgfdc.experiments.jobs import Job
from sb3_pgfdc.experiments.runner import run_jobs
from sb3_pgfdc.experiments.tables import format_commits, format_table, group_results


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="python -m benchmarks.table", description=__doc__)
    parser.add_argument("--run", action="store_true", help="run the jobs that have no result, or a failed one")
    parser.add_argument(
        "--rerun-outdated",
        nargs="?",
        const="",
        metavar="COMMIT",
        help="like --run, and also run the jobs whose result is older than COMMIT (default: the last change of the code)",
    )
    parser.add_argument("--quick", action="store_true", help="run a tiny job of each runner, in a temporary directory")
    parser.add_argument("--only", nargs="+", metavar="EXPERIMENT", help="run only these experiments, in this order")
    parser.add_argument("--tasks", nargs="+", metavar="TASK", help="run only these tasks")
    parser.add_argument("--methods", nargs="+", metavar="METHOD", help="run only these methods")
    parser.add_argument("--seeds", nargs="+", type=int, help="run only these of the experiments' seeds")
    parser.add_argument("--robot-data", type=Path, metavar="DIRECTORY", help="the published Adroit and FrankaKitchen data")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler (default: run on this machine)")
    parser.add_argument("--workers", type=int, help="number of local processes (default: one per core)")
    parser.add_argument("--experiments", type=Path, default=BENCHMARKS_DIRECTORY / "experiments.yml", metavar="FILE")
    parser.add_argument("--results", type=Path, metavar="DIRECTORY", help="for the result files (default: benchmarks/results)")
    parser.add_argument("--out", type=Path, metavar="DIRECTORY", help="for the report (default: docs/results)")
    parser.add_argument("--no-report", action="store_true", help="print the selected results, and do not write the report")
    return parser


def find_pending_jobs(jobs: Sequence[Job], results_directory: Path, args: Namespace) -> list[Job]:
    """Return the jobs that ``args`` asks to run, except those that lack their data."""
    if not (args.run or args.quick or args.rerun_outdated is not None):
        return []
    commits = None if args.rerun_outdated is None else list_current_commits(PROJECT_DIRECTORY, args.rerun_outdated or None)

    def is_pending(job: Job) -> bool:
        result = job.load_result(results_directory)
        return result is None or "error" in result or (commits is not None and is_outdated(result, commits))

    pending_jobs = list(filter(is_pending, jobs))
    if args.robot_data is not None:
        if not args.robot_data.is_dir():
            raise ValueError(f"--robot-data must be a directory, got {args.robot_data}")
        return [replace(job, directories={"robot_data": str(args.robot_data.absolute())}) for job in pending_jobs]
    skipped_tasks = sorted({job.task for job in pending_jobs if get_robot_task(job.task).requires_data})
    if skipped_tasks:
        print(f"Skipping {', '.join(skipped_tasks)}: their demonstrations require --robot-data DIRECTORY.")
    return [job for job in pending_jobs if job.task not in skipped_tasks]


def format_summary(jobs: Sequence[Job], results_directory: Path) -> str:
    metrics = [METRICS[name] for name in ("success", "return", "minutes")]
    rows = [
        [*key, *map(results.format_seed_values, metrics), results.format_status(), format_commits(results.completed)]
        for key, results in group_results(jobs, results_directory, {}).items()
    ]
    return format_table(["Task", "Method", *(metric.title for metric in metrics), "Seeds", "Commit"], rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = make_parser()
    args = parser.parse_args(argv)
    benchmark = load_benchmark(args.experiments, args.quick)
    results_directory = args.results or (Path(mkdtemp("-quick-benchmark")) if args.quick else BENCHMARKS_DIRECTORY / "results")
    output_directory = args.out or (results_directory if args.quick else PROJECT_DIRECTORY / "docs" / "results")
    try:
        jobs = select_jobs(benchmark, args.only, args.tasks, args.methods, args.seeds)
        pending_jobs = find_pending_jobs(jobs, results_directory, args)
    except ValueError as error:
        parser.error(str(error))
    with interrupt_on_termination():
        errors = run_jobs(pending_jobs, results_directory, PROJECT_DIRECTORY, args.scheduler, args.workers)
    for name in args.only or benchmark.experiments:
        if experiment_jobs := [job for job in benchmark.experiments[name].jobs if job in jobs]:
            print(f"\n{name}:\n{format_summary(experiment_jobs, results_directory)}")
    if not args.no_report:
        print(f"\nReport: {write_report(benchmark, results_directory, output_directory)}")
    if errors:
        sys.exit("\n".join([f"{len(errors)} job(s) failed:", *errors]))


if __name__ == "__main__":
    main()
