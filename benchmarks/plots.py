"""The plots of the report."""

from pathlib import Path

import numpy as np

from sb3_pgfdc.experiments.jobs import Result
from sb3_pgfdc.experiments.plots import make_subplots, save_figure

# The arguments curve_key, x_key and y_key of plot_learning_curves(), by the name in an experiment's `show`.
CURVE_KEYS = {
    "curves": ("evaluations", "steps", "return"),
    "training_curves": ("training", "steps", "training_success"),
    "episode_curves": ("by_episode", "episode", "running_reward"),
    "bonus_curves": ("by_episode", "episode", "bonus"),
}


def plot_routes(results: list[Result], path: Path) -> None:
    """Plot one GridWorld episode of each policy and seed, in one subplot per demonstrated route."""
    figure, subplots = make_subplots(len(results[0]["routes"]))
    for result in results:
        for axes, (route, cells_by_policy) in zip(subplots, result["routes"].items(), strict=True):
            axes.set(title=route, xlim=(0, 13), ylim=(13, 0), aspect=1, xticks=[], yticks=[])
            for index, (policy_name, cells) in enumerate(cells_by_policy.items()):
                x_values, y_values = np.array(cells).T + 0.15 * index
                axes.plot(x_values, y_values, f"C{index}", label=policy_name, alpha=0.7)
    save_figure(figure, path)
