"""Measures the CPU time of training. On one thread, that is the wall time without the share of other processes."""

import io
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from statistics import median
from tempfile import TemporaryDirectory
from time import process_time
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.training import TrainOptions, train_model
from sb3_pgfdc.experiments.tables import format_table

# Returns the seconds of this package and of the baseline, for a seed.
type Comparison = Callable[[int], tuple[float, float]]

CALLBACK_NAME = "sb3_pgfdc.IntrinsicRewardCallback"


class TimerCallback(BaseCallback):
    """Measures the CPU time from the start of training to its last update."""

    start_time = seconds = 0.0

    def _on_training_start(self) -> None:
        self.start_time = process_time()

    def _on_step(self) -> bool:
        return True

    def _on_training_end(self) -> None:
        self.seconds = process_time() - self.start_time


def time_run(config: RunConfig) -> float:
    """Return the CPU seconds of training, without evaluation."""
    timer = TimerCallback()
    # A custom callback such as the timer would otherwise disable rollout scoring.
    if config.preset and config.preset.get("callback") == CALLBACK_NAME:
        config = replace(config, preset={**config.preset, "callback": [{CALLBACK_NAME: {"score_rollouts": True}}]})
    with TemporaryDirectory() as directory, redirect_stdout(io.StringIO()):
        train_model(config, TrainOptions(log_directory=directory, eval_freq=-1, device="cpu"), [timer])
    return timer.seconds


def time_zoo_entry(env_id: str, entry: dict[str, Any], seed: int = 0, algo: str = "ppo") -> float:
    return time_run(RunConfig.from_zoo_entry(env_id, algo, entry, seed=seed))


def print_ratios(unit: str, comparisons: Iterable[tuple[str, Comparison, int]], label_filter: str) -> None:
    """Print a row for each label, measurement and number of seeds, as soon as it is measured."""
    print(format_table([unit, "Ours", "Baseline", "Ratio [lowest, highest]"], []))
    for label, measure, repeat_count in comparisons:
        if label_filter in label:
            pairs = [measure(seed) for seed in range(repeat_count)]
            ratios = sorted(our_seconds / baseline_seconds for our_seconds, baseline_seconds in pairs)
            medians = " | ".join(f"{median(seconds):.3g}" for seconds in zip(*pairs, strict=True))
            spread = f" [{ratios[0]:.2f}, {ratios[-1]:.2f}]" if repeat_count > 1 else ""
            print(f"| {label} | {medians} | {median(ratios):.2f}{spread} |", flush=True)
