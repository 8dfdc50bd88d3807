"""Rejects an unrecognized column that may define other episode boundaries than the recognized columns do."""

import re

import numpy as np

from sb3_pgfdc.demos.formats import names
from sb3_pgfdc.demos.formats.columns import StepColumns

EPISODE_COUNT_PATTERN = re.compile(r"(n|num|total)_?(episode|traj)")
TIME_LIMIT_PATTERN = re.compile(r"horizon|max_(episode_|path_)?(step|len)")
PER_EPISODE_PATTERN = re.compile(r"episode|traj|boundar|segment")


def _flags_conflict(flags: np.ndarray, end_indices: np.ndarray, allow_runs: bool) -> bool:
    """
    Check that boolean ``flags`` mark neither first nor last steps, in either polarity.

    :param allow_runs: Treat a flag that stays set as a state, such as a closed gripper, rather than as a boundary
    """
    for rows in (np.flatnonzero(flags), np.flatnonzero(~flags)):
        if np.isin(rows + 1, end_indices).all() or np.isin(rows, [0, *end_indices]).all():
            return False
    minority = flags if flags.mean() <= 0.5 else ~flags
    return not (allow_runs and (minority[1:] & minority[:-1]).any())


def _is_restarting_clock(values: np.ndarray) -> bool:
    """Check whether ``values`` change by a constant increment, apart from jumps in the opposite direction."""
    increments = np.diff(values.astype(float))
    typical_increment = np.median(increments)
    is_regular = np.isclose(increments, typical_increment, rtol=1e-2, atol=0)
    is_restart = increments * typical_increment < 0
    return bool(is_restart.any() and is_regular.mean() > 0.5 and (is_regular | is_restart | (increments == 0)).all())


def _implies_several_episodes(role: str, values: np.ndarray, step_count: int) -> bool:
    """Check whether the normalized name and the size of a column imply more than one episode."""
    if len(values) != 1:
        is_per_step = 0 <= len(values) - step_count <= 1
        return role == "step_type" or (not is_per_step and bool(PER_EPISODE_PATTERN.search(role)))
    if values.dtype.kind not in "iuf":
        return False
    counts_episodes = EPISODE_COUNT_PATTERN.match(role) and values[0] > 1
    return bool(counts_episodes or (TIME_LIMIT_PATTERN.match(role) and 0 < values[0] < step_count))


def _listing_conflicts(values: np.ndarray, end_indices: np.ndarray, has_boundaries: bool) -> bool:
    """Check whether integer ``values`` are the lengths or the row indices of other episodes."""
    step_count, increments = end_indices[-1], np.diff(values.astype(float))
    if values.min() > 0 and values.sum() == step_count:
        return not np.array_equal(np.cumsum(values), end_indices)
    are_row_indices = (increments > 0).all() and values[0] >= 0 and values[-1] <= step_count and increments.max() > 1
    return bool(not has_boundaries and are_row_indices and not np.isin(values, [0, *end_indices, *(end_indices - 1)]).all())


def _index_conflicts(values: np.ndarray, end_indices: np.ndarray, has_boundaries: bool) -> bool:
    """Check whether integer per-step ``values`` are a step counter or an episode id that changes within an episode."""
    increments = np.diff(values.astype(float))
    is_counter = (increments == 1).mean() > 0.5 and ((increments == 1) | (values[1:] == values[0])).all()
    is_id = not has_boundaries and (increments != 0).sum() == len(np.unique(values)) - 1 and (increments == 0).mean() > 0.5
    start_rows = np.flatnonzero(increments != (1 if is_counter else 0)) + 1
    return bool((is_counter or is_id) and not np.isin(start_rows, end_indices).all())


def _column_conflicts(name: str, values: np.ndarray, end_indices: np.ndarray, has_boundaries: bool) -> bool:
    if values.dtype.kind in "SU":
        values = np.unique(values, return_inverse=True)[1] + 2  # Offset, so that two strings are an id and not a flag.
    if len(values) < 2 or not np.isfinite(values).all():
        return False
    is_per_step, unique_values = len(values) == end_indices[-1], np.unique(values)
    if is_per_step and len(unique_values) == 2 and unique_values[0] == 0 and unique_values[1] <= 1:
        return _flags_conflict(values != 0, end_indices, allow_runs=has_boundaries and not names.MASK_PATTERN.search(name))
    if is_per_step and not has_boundaries and _is_restarting_clock(values):
        return True
    if values.dtype.kind == "b" or (values % 1).any():
        return False
    return (_index_conflicts if is_per_step else _listing_conflicts)(values, end_indices, has_boundaries)


def check_ambiguous_columns(columns: StepColumns, end_indices: np.ndarray) -> None:
    """
    Raise ``ValueError`` for the first auxiliary column that may contradict the inferred boundaries.

    :param columns: Steps in recorded order
    :param end_indices: One past the last step of each episode, according to the recognized columns
    """
    has_boundaries = len(end_indices) > 1 or bool(columns.get_flags(*names.DONE, *names.STARTS, *names.ENDS).any())
    lacks_evidence = not has_boundaries and columns.next_obs is None
    for name, array in columns.auxiliary.items():
        role, values = names.normalize_name(name), array.ravel()
        if role in names.BOUNDARY_COLUMNS and len(values) == len(columns):
            # Without other evidence, a success flag that is cleared most likely starts a new episode.
            is_ambiguous = role in names.SUCCESS and lacks_evidence and bool(((values[:-1] != 0) & (values[1:] == 0)).any())
        elif has_boundaries and names.split_name(name)[0].lower() in ("info", "infos", "metadata"):
            is_ambiguous = False
        else:
            is_ambiguous = array.squeeze().ndim <= 1 and _column_conflicts(name, values, end_indices, has_boundaries)
            is_ambiguous |= lacks_evidence and _implies_several_episodes(role, values, len(columns))
        if is_ambiguous:
            raise ValueError(
                f"its array {name} may mark episode boundaries, but its meaning is ambiguous. If it does, save it as dones "
                "(true at each last step) or as lengths (the step count of each episode). If not, omit it or add lengths."
            )
