"""Writes the tables and plots as one Markdown page."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.claims import check_claim
from benchmarks.conditions import describe_actor, describe_demonstrator, describe_prior, describe_step_budget
from benchmarks.jobs import BENCHMARKS_DIRECTORY, Benchmark, Experiment
from benchmarks.metrics import METRICS, make_steps_to_threshold_metric, make_style_metric, parse_threshold
from benchmarks.plots import CURVE_KEYS, plot_routes
from sb3_pgfdc.experiments.jobs import DEFAULT_EVAL_EPISODES, load_unmatched_results
from sb3_pgfdc.experiments.plots import plot_learning_curves
from sb3_pgfdc.experiments.tables import (
    Metric,
    ResultGrid,
    SeedResults,
    format_commits,
    format_table,
    format_unmatched_results,
    group_results,
)

INTRODUCTION = f"""# Results

`python -m benchmarks.table` writes this page from `benchmarks/results/`. [Benchmarks](../benchmarks.md) describes the method.

- A value is the median over seeds, followed by its 95% bootstrap interval. A curve's band holds all seeds.
- A seed solves a task if its final evaluation reaches the task's **threshold**, which is the same in every table.
  An evaluation has {DEFAULT_EVAL_EPISODES} episodes unless the section says otherwise.
- Success is measured at the last step of an episode.
- **Acts** is what selects the actions of the trained agent: its network, or a hand-written teacher.
- **Prior knowledge** is what the policy or its teacher assumes about the environment.
- **Commit** is the code that produced the results. `-dirty` marks uncommitted changes."""

UNMATCHED_NOTE = "These results were made with settings that `experiments.yml` does not list. Each seed's value is shown."


def _format_with_paper_value(results: SeedResults, metric: Metric, paper_value: float | None) -> str:
    median = results.format_median(metric)
    return median if paper_value is None else f"{median}; paper: {metric.format_value(paper_value)}".removeprefix("; ")


def _select_metrics(benchmark: Benchmark, experiment: Experiment, grid: ResultGrid) -> dict[str, Metric]:
    """Return the metrics in ``experiment.show`` and those of its tasks' thresholds, except those without any value."""
    available = METRICS | {"steps_to_threshold": make_steps_to_threshold_metric(benchmark.thresholds)}
    names = [*experiment.show, *(name for task, _ in grid for name in benchmark.thresholds.get(task, ()))]
    metrics = {name: available[name] for name in names if name not in (*CURVE_KEYS, "style")}
    return {name: metric for name, metric in metrics.items() if any(results.get_values(metric) for results in grid.values())}


def _format_results(benchmark: Benchmark, experiment: Experiment, grid: ResultGrid) -> Iterator[str]:
    metrics = _select_metrics(benchmark, experiment, grid)
    titles = [metric.title for metric in metrics.values()]
    tasks = list(dict.fromkeys(task for task, _ in grid))
    rows, seed_rows = [], []
    for (task, method), results in sorted(grid.items(), key=lambda item: tasks.index(item[0][0])):
        labels = [task.removeprefix("MiniGrid-"), method]
        values = [
            _format_with_paper_value(results, metric, experiment.paper.get(name, {}).get(task, {}).get(method))
            for name, metric in metrics.items()
        ]
        has_threshold = results.threshold and (not results.completed or results.get_values(results.threshold.metric))
        outcome = [str(results.threshold) if has_threshold else "", results.format_status()]
        conditions = [describe(benchmark, results) for describe in (describe_actor, describe_prior, describe_demonstrator)]
        step_budget = describe_step_budget(benchmark, results)
        rows.append([*labels, step_budget, *values, *outcome, *conditions, format_commits(results.completed)])
        if results.completed:
            seed_rows.append([*labels, *map(results.format_seed_values, metrics.values())])
    condition_titles = ["Acts", "Prior knowledge", "Demonstration", "Commit"]
    yield format_table(["Task", "Method", "Step budget", *titles, "Threshold", "Seeds", *condition_titles], rows)
    if seed_rows and metrics:
        yield f"<details><summary>Each seed</summary>\n\n{format_table(['Task', 'Method', *titles], seed_rows)}\n\n</details>"


def _format_style_scores(experiment: Experiment, grid: ResultGrid, image_path: Path) -> Iterator[str]:
    (results,) = grid.values()
    routes, names = experiment.jobs[0].config["routes"], list(next(iter(experiment.paper["style"].values())))
    for measure, title in (("style", "Mean score of the discriminator"), ("coverage", "Demonstrated cells visited")):
        paper_values = experiment.paper.get(measure, {})
        rows = [[name] for name in names]
        for route in routes:
            for row, name in zip(rows, names, strict=True):
                metric = make_style_metric(measure, route, name)
                row.append(_format_with_paper_value(results, metric, paper_values.get(route, {}).get(name)))
        yield format_table([title, *routes], rows)
    if results.completed:
        plot_routes(results.completed, image_path)
        yield f"![Routes]({image_path.name})"


def _format_section(benchmark: Benchmark, experiment: Experiment, grid: ResultGrid, image_path: Path) -> Iterator[str]:
    yield f"## {experiment.title}"
    if experiment.note:
        yield experiment.note.strip()
    episode_counts = sorted({job.eval_episodes for job in experiment.jobs})
    if episode_counts != [DEFAULT_EVAL_EPISODES]:
        yield f"An evaluation has {' or '.join(map(str, episode_counts))} episodes."
    yield from _format_results(benchmark, experiment, grid)
    if "style" in experiment.show:
        yield from _format_style_scores(experiment, grid, image_path)
    for name in experiment.show:
        if name in CURVE_KEYS and plot_learning_curves(grid, *CURVE_KEYS[name], image_path):
            yield f"![{experiment.title}]({image_path.name})"
    if errors := [[*key, str(seed), error] for key, results in grid.items() for seed, error in results.errors.items()]:
        yield format_table(["Failed on", "Method", "Seed", "Error"], errors)


def load_result_grids(benchmark: Benchmark, results_directory: Path) -> dict[str, ResultGrid]:
    """Load the results of each experiment, by its name."""
    thresholds = {task: parse_threshold(definition) for task, definition in benchmark.thresholds.items()}
    return {name: group_results(item.jobs, results_directory, thresholds) for name, item in benchmark.experiments.items()}


def write_report(benchmark: Benchmark, results_directory: Path, output_directory: Path) -> Path:
    """Write README.md and its images into ``output_directory``, and return the path of README.md."""
    output_directory.mkdir(parents=True, exist_ok=True)
    grids = load_result_grids(benchmark, results_directory)
    blocks = [INTRODUCTION]
    for name, experiment in benchmark.experiments.items():
        blocks += _format_section(benchmark, experiment, grids[name], output_directory / f"{name}.png")

    claims = yaml.safe_load((BENCHMARKS_DIRECTORY / "claims.yml").read_text())
    rows = [check_claim(claim, grids.get(claim["experiment"], {})) for claim in claims]
    blocks += ["## The papers' claims", format_table(["Claim", "Status", "Medians"], rows)]

    jobs = [job for experiment in benchmark.experiments.values() for job in experiment.jobs]
    if unmatched := load_unmatched_results(jobs, results_directory):
        metrics = [METRICS[name] for name in ("return", "success", "running_reward")]
        metrics = [metric for metric in metrics if any(metric.get_value(result) is not None for result in unmatched)]
        blocks += ["## Other stored results", UNMATCHED_NOTE, format_unmatched_results(unmatched, metrics)]

    report_path = output_directory / "README.md"
    report_path.write_text("\n\n".join(blocks) + "\n", encoding="utf-8")
    return report_path
