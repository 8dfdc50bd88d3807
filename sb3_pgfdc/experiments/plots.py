"""Learning curves."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from sb3_pgfdc.common.files import atomic_write

if TYPE_CHECKING:
    from sb3_pgfdc.experiments.tables import ResultGrid

MAX_COLUMNS = 4
MAX_POINTS_WITH_MARKERS = 20


def make_subplots(subplot_count: int) -> tuple[Figure, list[Axes]]:
    column_count = min(subplot_count, MAX_COLUMNS)
    row_count = math.ceil(subplot_count / column_count)
    figure = Figure((3.1 * column_count + 2.4, 2.7 * row_count), layout="constrained")
    return figure, [figure.add_subplot(row_count, column_count, index + 1) for index in range(subplot_count)]


def save_figure(figure: Figure, path: Path) -> None:
    """Add one legend for all subplots, and write the image."""
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(handles=list(lines.values()), loc="outside right center", frameon=False, fontsize=9)
    with atomic_write(path) as temporary_path:
        figure.savefig(temporary_path, dpi=80)


def plot_learning_curves(grid: ResultGrid, curve_key: str, x_key: str, y_key: str, path: Path) -> bool:
    """
    Plot the median over seeds, with a band from the minimum to the maximum, in one subplot per task.

    :param grid: Results by task and method
    :param curve_key: Key of the dict in each result that holds the lists ``x_key`` and ``y_key``
    :param x_key: Key of the horizontal coordinates
    :param y_key: Key of the vertical coordinates
    :param path: Image file to write
    :return: Whether any result has such a curve. If not, nothing is written.
    """
    curves = {
        key: [result[curve_key] for result in results.completed if result.get(curve_key, {}).get(y_key)]
        for key, results in grid.items()
    }
    if not any(curves.values()):
        return False
    tasks, methods = (list(dict.fromkeys(names)) for names in zip(*grid, strict=True))
    figure, subplots = make_subplots(len(tasks))
    for (task, method), seed_curves in curves.items():
        axes = subplots[tasks.index(task)]
        axes.set(xlabel=x_key, ylabel=y_key.replace("_", " "))
        axes.set_title(task.removeprefix("MiniGrid-"), fontsize=10)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if seed_curves:
            x_values = min((curve[x_key] for curve in seed_curves), key=len)
            y_values = [np.interp(x_values, curve[x_key], curve[y_key]) for curve in seed_curves]
            color = f"C{methods.index(method)}"
            marker = "." if len(x_values) < MAX_POINTS_WITH_MARKERS else ""
            axes.plot(x_values, np.median(y_values, 0), color, label=method, marker=marker)
            axes.fill_between(x_values, np.min(y_values, 0), np.max(y_values, 0), color=color, alpha=0.15, linewidth=0)
    save_figure(figure, path)
    return True


def plot_evaluations(
    steps: Sequence[int],
    is_training: Sequence[bool],
    mean_returns: Sequence[float],
    success_rates: Sequence[float] | None,
    demo_returns: Sequence[float],
    path: Path,
) -> None:
    """
    Plot the learning curve of one run, with one line for training episodes and one for evaluations.

    :param steps: Training steps at each point
    :param is_training: Whether each point shows training episodes
    :param mean_returns: Mean return of each point
    :param success_rates: Success rate of each point, or ``None`` if success is not known
    :param demo_returns: Returns of the demonstrations. Their mean is drawn as a horizontal line.
    :param path: Image file to write
    """
    curves = {"return": mean_returns} | ({} if success_rates is None else {"success rate": success_rates})
    figure, subplots = make_subplots(len(curves))
    training_mask = np.array(is_training, bool)
    for axes, (label, values) in zip(subplots, curves.items(), strict=True):
        for mask, style, name in ((training_mask, "C2.:", "training episodes"), (~training_mask, "C0o-", "evaluation")):
            if mask.any():
                axes.plot(np.array(steps)[mask], np.array(values)[mask], style, label=name)
        axes.set(xlabel="steps", ylabel=label, xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if success_rates is not None:
        subplots[1].set_ylim(-0.02, 1.02)
    if demo_returns:
        subplots[0].axhline(float(np.mean(demo_returns)), color="C1", linestyle="--", label="demonstration")
    save_figure(figure, path)
