"""
Finds episode boundaries in per-step arrays.

Boundaries are returned as end indices: one past the last step of each episode. A "transition mask" has one element per
pair of consecutive rows, and is true where the second row starts a new episode.
"""

import numpy as np

from sb3_pgfdc.common.transitions import get_leaves, is_finite
from sb3_pgfdc.demos.formats import names
from sb3_pgfdc.demos.formats.columns import StepColumns

LENGTHS_HINT = "Add an array named lengths, with the step count of each episode."
# Number of array elements compared at once, which bounds the size of temporary arrays.
BLOCK_SIZE = 2**20


def find_discontinuities(columns: StepColumns) -> np.ndarray | None:
    """
    Compare each next observation with the observation of the following row.

    :param columns: Steps in recorded order
    :return: Transition mask of the rows where they differ, or ``None`` if there are no next observations to compare
    """
    if columns.next_obs is None or columns.final_obs_count:
        return None
    if isinstance(columns.obs, dict):
        pairs = [(columns.obs[key], columns.next_obs[key]) for key in columns.next_obs]
    else:
        pairs = [(columns.obs, columns.next_obs)]
    discontinuities = np.zeros(len(columns) - 1, bool)
    for obs, next_obs in pairs:
        if obs.shape != next_obs.shape or not is_finite(next_obs):
            raise ValueError(f"its next observations must be finite and have shape {obs.shape}. Fix or omit them.")
        block_rows = max(1, BLOCK_SIZE // max(1, obs[0].size))
        for start in range(0, len(discontinuities), block_rows):
            block = slice(start, start + block_rows)
            is_equal = np.isclose(obs[1:][block], next_obs[:-1][block], atol=1e-7)  # One of the two may be float32.
            discontinuities[block] |= ~is_equal.reshape(len(is_equal), -1).all(1)
    return discontinuities


def _validate_end_indices(name: str, end_indices: np.ndarray, step_count: int) -> np.ndarray:
    is_integer = end_indices.dtype.kind in "iuf" and not (end_indices % 1).any()
    if not is_integer or (np.diff(end_indices.astype(float), prepend=0) <= 0).any():
        raise ValueError(f"its array {name} must give each episode a positive integer length. Record or copy it again.")
    if not len(end_indices) or end_indices[-1] != step_count:
        raise ValueError(f"the episodes in its array {name} do not sum to its {step_count} actions. Record or copy it again.")
    return end_indices.astype(int)


def read_listed_ends(columns: StepColumns) -> np.ndarray | None:
    """
    Read boundaries from arrays that have one entry per episode: lengths, start indices or end indices.

    :param columns: Steps in recorded order
    :return: End indices, or ``None`` if there is no such array
    """
    step_count, listings = len(columns), {}
    for name, array in columns.auxiliary.items():
        role, values = names.normalize_name(name), array.ravel()
        if role in names.LENGTHS:
            listings[name] = np.cumsum(values)
        elif name == "indices":  # imitation's split points.
            listings[name] = np.append(values, step_count)
        elif role in names.STARTS and len(values) != step_count and values[:1].tolist() == [0]:
            listings[name] = np.append(values[1:], step_count)
        elif role in names.ENDS and len(values) != step_count and values[-1:].tolist() in ([step_count], [step_count - 1]):
            listings[name] = values + (step_count - values[-1])
    candidates = [_validate_end_indices(name, end_indices, step_count) for name, end_indices in listings.items()]
    if any(not np.array_equal(candidates[0], other) for other in candidates[1:]):
        raise ValueError(f"its arrays {list(listings)} define different episodes. Keep one.")
    return candidates[0] if candidates else None


def _read_explicit_boundaries(columns: StepColumns) -> np.ndarray | None:
    """Return the transition mask of first-step flags, last-step flags, episode ids and step counters, if there are any."""
    masks = [flags[1:] != 0 for flags in columns.get_step_columns(*names.STARTS).values()]
    masks += [flags[:-1] != 0 for flags in columns.get_step_columns(*names.ENDS).values()]
    for name, episode_ids in columns.get_step_columns(*names.EPISODE_IDS).items():
        masks.append(episode_ids[1:] != episode_ids[:-1])
        if masks[-1].sum() >= len(np.unique(episode_ids)):
            raise ValueError(f"{name} shows that its episodes are interleaved. Sort the rows by episode, then by step.")
    # A counter that never decreases may be global rather than per episode.
    restarts = [counter[1:] < counter[:-1] for counter in columns.get_step_columns(*names.STEP_COUNTERS).values()]
    masks += [mask for mask in restarts if mask.any()]
    return np.any(masks, axis=0) if masks else None


def _is_confirmed_by_column(columns: StepColumns, boundaries: np.ndarray) -> bool:
    """Check whether some column, such as a goal, is constant within these episodes and changes between all of them."""
    if boundaries.all():
        return False
    for array in (*columns.auxiliary.values(), *get_leaves(columns.obs)):
        if len(array) == len(columns) and array.dtype.kind == "f":
            changes = (array[1:] != array[:-1]).reshape(len(boundaries), -1).any(1)
            if np.array_equal(changes, boundaries):
                return True
    return False


def _select_ending_flags(columns: StepColumns, known_boundaries: np.ndarray, are_all_known: bool) -> np.ndarray:
    """
    Decide which done flags end an episode. robomimic, D4RL's mazes and LeRobot keep theirs set while the task is solved.

    :param known_boundaries: Transition mask from other evidence
    :param are_all_known: Whether that evidence gives every boundary
    :return: Transition mask
    """
    dones = columns.get_flags(*names.DONE)
    flagged_boundaries = dones[:-1] | known_boundaries
    is_repeated = dones[:-1] & dones[1:] & ~known_boundaries
    if not is_repeated.any() or columns.final_obs_count == flagged_boundaries.sum() + 1:
        return dones[:-1]
    if are_all_known or columns.final_obs_count == 1:
        return known_boundaries
    timeouts = columns.get_flags(*names.TRUNCATED)
    periods = np.diff(np.flatnonzero(timeouts) + 1, prepend=0)
    if len(periods) and 1 < periods[0] == periods.max() == periods.min() and len(columns) - periods.sum() <= periods[0]:
        return timeouts[:-1]
    if _is_confirmed_by_column(columns, flagged_boundaries):
        return dones[:-1]
    is_cleared = dones[:-1] & ~dones[1:] & ~known_boundaries
    if is_cleared.any() or dones.all():
        raise ValueError(
            f"{' or '.join(columns.get_step_columns(*names.DONE))} is set on consecutive steps, from step "
            f"{is_repeated.argmax()}. These may be one-step episodes, or a task that continues after success. {LENGTHS_HINT}"
        )
    return known_boundaries


def infer_ends(columns: StepColumns, discontinuities: np.ndarray | None) -> np.ndarray:
    """
    Combine all per-step evidence of boundaries.

    :param columns: Steps in recorded order
    :param discontinuities: Result of ``find_discontinuities``
    :return: End indices
    """
    explicit_boundaries = _read_explicit_boundaries(columns)
    boundaries = np.zeros(len(columns) - 1, bool) if explicit_boundaries is None else explicit_boundaries
    if discontinuities is not None:
        unexplained = discontinuities & ~boundaries & ~columns.get_flags(*names.DONE)[:-1]
        if unexplained.sum() > max(len(discontinuities) / 2, 1):
            raise ValueError(
                "most observations differ from the previous row's next observation, so the rows are shuffled, come from "
                f"several envs, or have an episode axis. Save the steps of each episode in order. If they are: {LENGTHS_HINT}"
            )
        boundaries = boundaries | discontinuities
    boundaries = boundaries | _select_ending_flags(columns, boundaries, are_all_known=explicit_boundaries is not None)
    return np.append(np.flatnonzero(boundaries) + 1, len(columns))
