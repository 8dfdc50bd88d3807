"""Checks each claim of the two papers as a comparison of medians."""

import operator
from typing import Any

from benchmarks.metrics import METRICS, make_style_metric
from sb3_pgfdc.experiments.tables import ResultGrid

RELATIONS = {">=": operator.ge, ">": operator.gt, "<": operator.lt}


def _evaluate_operand(claim: dict[str, Any], grid: ResultGrid, operand: str | float) -> tuple[float | None, str]:
    """Return the value and the description of a constant, or of the median of a method."""
    if not isinstance(operand, str):
        return operand, f"against {operand}"
    metric = make_style_metric(claim["metric"], claim["route"], operand) if "route" in claim else METRICS[claim["metric"]]
    results = grid.get((claim["task"], "Style" if "route" in claim else operand))
    median = results.get_median(metric) if results else None
    if results is None or median is None:
        return None, f"{operand} not run"
    return median, f"{operand} {metric.format_value(median)} ({len(results.completed)} seeds)"


def check_claim(claim: dict[str, Any], grid: ResultGrid) -> list[str]:
    """Return a row of the report: the claim, whether it is reproduced, and the medians."""
    subject, relation, *references = claim["holds_if"]
    operands = [_evaluate_operand(claim, grid, operand) for operand in (subject, *references)]
    values = [value for value, _ in operands if value is not None]
    status = "not tested"
    if len(values) == len(operands):
        status = "reproduced" if all(RELATIONS[relation](values[0], value) for value in values[1:]) else "not reproduced"
    return [claim["statement"], status, "; ".join(description for _, description in operands)]
