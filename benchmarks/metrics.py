"""The metrics that the report computes from stored results."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from sb3_pgfdc.experiments.jobs import Result
from sb3_pgfdc.experiments.tables import Metric, Threshold, format_percentage

CONVERGED_RETURN = 0.8
# A MountainCar episode that misses the goal returns -200.
PROGRESS_RETURN = -195
TRAINING_SUCCESS_RATE = 0.9


def format_steps(value: float) -> str:
    return "never" if math.isinf(value) else f"{value / 1000:.{int(value < 10_000)}f}k"


def format_count(value: float) -> str:
    return "never" if math.isinf(value) else f"{value:.0f}"


def compute_steps_to_stay_above(key: str, minimum: float, result: Result) -> float | None:
    """Return the step of the first evaluation from which ``key`` stays at or above ``minimum``."""
    curve = result.get("evaluations", {})
    if key not in curve:
        return None
    first_index = np.flatnonzero(np.array([-math.inf, *curve[key]]) < minimum)[-1]
    return [*curve["steps"], math.inf][first_index]


def compute_first_progress(result: Result) -> float | None:
    if "by_episode" not in result:
        return None
    points = zip(result["by_episode"]["episode"], result["by_episode"]["running_reward"], strict=True)
    return next((episode for episode, reward in points if reward > PROGRESS_RETURN), math.inf)


def compute_cost_of_training_success(key: str, result: Result) -> float | None:
    """Return ``key`` at the first point of the training curve that reaches ``TRAINING_SUCCESS_RATE``."""
    if "training" not in result:
        return None
    points = zip(result["training"][key], result["training"]["training_success"], strict=True)
    return next((cost for cost, success_rate in points if success_rate >= TRAINING_SUCCESS_RATE), math.inf)


def compute_bonus_increase(result: Result) -> float | None:
    if "by_episode" not in result:
        return None
    first, *later = (float(np.mean(fifth)) for fifth in np.array_split(result["by_episode"]["bonus"], 5))
    return max(later) - first


def get_success_rate(result: Result) -> float | None:
    """PandaStack sets its flag before the cubes are stacked, so its results hold a stricter rate."""
    return result.get("stacked", result.get("success"))


def make_getter(key: str) -> Callable[[Result], float | None]:
    return lambda result: result.get(key)


METRICS = {
    "return": Metric("Return", make_getter("return")),
    "success": Metric("Success", get_success_rate, format_percentage),
    "agent_success": Metric("Success of the teacher, where it acts", make_getter("agent_success"), format_percentage),
    "network_success": Metric(
        "Success of the network, where a teacher acts", make_getter("network_success"), format_percentage
    ),
    "stacked_later": Metric("Stacked 15 steps later", make_getter("stacked_later"), format_percentage),
    "best_training": Metric("Best mean return of 20 training episodes", make_getter("best_training")),
    "steps_to_converge": Metric(
        f"Steps until the return stays at {CONVERGED_RETURN}",
        partial(compute_steps_to_stay_above, "return", CONVERGED_RETURN),
        format_steps,
    ),
    "steps_to_training_success": Metric(
        f"Steps to {TRAINING_SUCCESS_RATE:.0%} training success",
        partial(compute_cost_of_training_success, "steps"),
        format_steps,
    ),
    "seconds_to_training_success": Metric(
        f"CPU seconds to {TRAINING_SUCCESS_RATE:.0%} training success",
        partial(compute_cost_of_training_success, "cpu_seconds"),
        format_count,
    ),
    "trained_steps": Metric("Steps taken", make_getter("trained_steps"), format_steps),
    "running_reward": Metric(
        "Running reward at the last episode", lambda result: result.get("by_episode", {}).get("running_reward", [None])[-1]
    ),
    "first_progress": Metric(
        f"Episodes until the running reward exceeds {PROGRESS_RETURN}", compute_first_progress, format_count
    ),
    "bonus_increase": Metric("Highest later fifth of the bonus, minus its first fifth", compute_bonus_increase),
    "training_seconds": Metric("CPU seconds of training", make_getter("training_seconds"), format_count),
    "minutes": Metric("CPU minutes", lambda result: result["cpu_seconds"] / 60, "{:.1f}".format),
}


def parse_threshold(definition: dict[str, float]) -> Threshold:
    """Convert ``{metric name: minimum}``."""
    ((name, minimum),) = definition.items()
    return Threshold(METRICS[name], minimum)


def make_steps_to_threshold_metric(thresholds: dict[str, dict[str, float]]) -> Metric:
    def compute_steps(result: Result) -> float | None:
        ((name, minimum),) = thresholds[result["task"]].items()
        return compute_steps_to_stay_above(name, minimum, result)

    return Metric("Steps until it stays solved", compute_steps, format_steps)


def make_style_metric(measure: str, route: str, policy_name: str) -> Metric:
    """Return the ``measure``, which is ``"style"`` or ``"coverage"``, of one policy for one demonstrated route."""
    return Metric(f"{route}: {policy_name}", lambda result: result[measure][route][policy_name])
