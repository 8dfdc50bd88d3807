"""Array layouts other than concatenated episodes: a batch axis, padding, and the unused rows of a replay buffer."""

import math
import warnings
from dataclasses import replace

import numpy as np

from sb3_pgfdc.common.transitions import get_leaves, index_obs, map_obs
from sb3_pgfdc.demos.formats import names
from sb3_pgfdc.demos.formats.boundaries import LENGTHS_HINT
from sb3_pgfdc.demos.formats.columns import StepColumns
from sb3_pgfdc.demos.limits import check_size

# Size of the sample from which the time axis is inferred.
SAMPLE_FEATURES = 64
SAMPLE_ROWS = 200


def truncate_columns(columns: StepColumns, step_count: int) -> StepColumns:
    """
    Keep the first steps.

    :param columns: Steps in recorded order
    :param step_count: Number of steps to keep
    """
    rows = slice(step_count)
    return StepColumns(
        obs=index_obs(columns.obs, slice(step_count + columns.final_obs_count)),
        acts=columns.acts[rows],
        rews=None if columns.rews is None else columns.rews[rows],
        next_obs=None if columns.next_obs is None else index_obs(columns.next_obs, rows),
        auxiliary={name: array[rows] if len(array) == len(columns) else array for name, array in columns.auxiliary.items()},
    )


def remove_unused_buffer_rows(columns: StepColumns) -> StepColumns:
    """
    Keep the rows that the ``pos``, ``ptr`` or ``size`` of a replay buffer reports as filled.

    :param columns: Steps in recorded order. They are returned unchanged if they have no such scalar.
    """
    scalars = {name: array for name, array in columns.get_columns(*names.BUFFER_STATE).items() if array.size == 1}
    state = {names.normalize_name(name): array.item() for name, array in scalars.items()}
    filled_count = next((state[name] for name in ("size", "pos", "ptr") if name in state), None)
    if state.get("full") or not isinstance(filled_count, int) or not 0 <= filled_count < len(columns):
        return columns
    if "full" not in state and any(array[filled_count + 1 :].any() for array in get_leaves(columns.obs)):
        if "size" in state:  # Probably a parameter of the env, such as the size of a grid.
            return columns
        raise ValueError(
            f"its pos or ptr reports {filled_count} filled rows, but later rows are not zero. Save only the filled rows, or "
            "add full=True or full=False."
        )
    auxiliary = {name: array for name, array in columns.auxiliary.items() if name not in scalars}
    return truncate_columns(replace(columns, auxiliary=auxiliary), filled_count)


def _count_unpadded_rows(array: np.ndarray) -> int:
    nonzero_rows = np.flatnonzero(array.any(axis=tuple(range(1, array.ndim))))
    return int(nonzero_rows[-1]) + 1 if len(nonzero_rows) else 0


def remove_zero_padding(columns: StepColumns, source: str) -> StepColumns:
    """
    Remove trailing rows in which the observation, the action and the reward are all zero.

    :param columns: Steps in recorded order
    :param source: Name of the source, for the warning that is issued if no done flag confirms the padding
    """
    obs_count = max(map(_count_unpadded_rows, get_leaves(columns.obs)))
    other_arrays = [array for field in (columns.acts, columns.rews, columns.next_obs) for array in get_leaves(field)]
    row_counts = [_count_unpadded_rows(array) for array in other_arrays if array is not None]
    step_count = max(obs_count - columns.final_obs_count, *row_counts)
    if columns.final_obs_count < 0 or not obs_count or not 0 < step_count < len(columns):
        return columns
    is_last = columns.get_flags(*names.DONE, *names.ENDS)
    if not is_last[step_count - 1]:
        if is_last[step_count:].any() or len(columns) - step_count < 2:
            return columns
        warnings.warn(
            f"{source}: its last {len(columns) - step_count} rows are all zero, and are treated as padding. If they are "
            f"steps: {LENGTHS_HINT}",
            stacklevel=1,
        )
    return truncate_columns(columns, step_count)


def _get_lengths(columns: StepColumns) -> np.ndarray | None:
    return next((array.ravel() for array in columns.get_columns(*names.LENGTHS).values()), None)


def may_have_batch_axis(columns: StepColumns) -> bool:
    """
    Check whether the observations and the actions agree in their second axis, too.

    :param columns: Arrays as they were read
    """
    action_shape = columns.acts.shape
    return len(action_shape) > 1 and all(
        array.ndim > 1 and array.shape[1] - action_shape[1] in (0, 1) for array in get_leaves(columns.obs)
    )


def has_batch_axis(columns: StepColumns) -> bool:
    """
    Check whether rewards, flags or lengths show an axis of episodes or of parallel environments.

    :param columns: Arrays as they were read. Observations and actions alone are inconclusive without the env's spaces.
    """
    if not may_have_batch_axis(columns) or columns.acts.shape[1] == 1:
        return False
    scalar_columns = [
        array
        for name, array in columns.auxiliary.items()
        if names.normalize_name(name) in names.BOUNDARY_COLUMNS or names.MASK_PATTERN.search(name)
    ]
    scalar_columns += [] if columns.rews is None else [columns.rews]
    batch_shape, lengths = columns.acts.shape[:2], _get_lengths(columns)
    if any(array.shape in (batch_shape, (*batch_shape, 1)) for array in scalar_columns):
        return True
    return lengths is not None and len(lengths) == len(columns) and lengths.sum() > len(columns)


def _compute_von_neumann_ratio(values: np.ndarray) -> float:
    """Return the smallest ratio of successive differences to variance along axis 0. It is near 1 for unordered rows."""
    if len(values) < 3:
        return 1.0
    pairwise_variance = 2 * values.var(0, ddof=1).mean(0)
    successive_variance = np.square(np.diff(values, axis=0)).mean((0, 1))
    varies = pairwise_variance > 1e-12
    return float(np.min(successive_variance[varies] / pairwise_variance[varies], initial=1.0))


def _find_time_axis(columns: StepColumns) -> int:
    obs, batch_shape, lengths = max(get_leaves(columns.obs), key=np.size), columns.acts.shape[:2], _get_lengths(columns)
    if obs.shape[:2] != batch_shape:  # The time axis has the final observations.
        return 0 if columns.final_obs_count else 1
    if batch_shape[0] == 1 or (lengths is not None and len(lengths) == batch_shape[0]):
        return 1
    done_columns = columns.get_columns(*names.DONE).values()
    dones = [array.reshape(batch_shape) != 0 for array in done_columns if array.size == math.prod(batch_shape)]
    axes_with_one_done = [axis for axis in (0, 1) if dones and (np.any(dones, axis=0).sum(axis) == 1).all()]
    if len(axes_with_one_done) == 1:
        return axes_with_one_done[0]
    sample = obs[:SAMPLE_ROWS, :SAMPLE_ROWS]
    sample = sample.reshape(*sample.shape[:2], -1)
    varying_features = np.flatnonzero(sample.min((0, 1)) != sample.max((0, 1)))
    sample = sample[..., varying_features[:: max(1, len(varying_features) // SAMPLE_FEATURES)]].astype(float)
    ratios = [_compute_von_neumann_ratio(sample), _compute_von_neumann_ratio(sample.swapaxes(0, 1))]
    if min(ratios) < max(ratios) / 3:
        return int(np.argmin(ratios))
    raise ValueError(
        f"its actions have shape {columns.acts.shape}, and it is ambiguous which axis is time. Put the episodes on the "
        f"first axis. {LENGTHS_HINT}"
    )


def split_batch_axis(columns: StepColumns) -> list[tuple[StepColumns, int | None]]:
    """
    Split arrays along their axis of episodes or of parallel environments.

    :param columns: Arrays whose first two axes are time and batch, in either order
    :return: The steps at each batch index, with their unpadded length if the source lists it
    """
    batch_axis, batch_shape, lengths = 1 - _find_time_axis(columns), columns.acts.shape[:2], _get_lengths(columns)
    batch_size, max_length = batch_shape[batch_axis], batch_shape[1 - batch_axis]
    check_size(step_count=batch_size * max_length, episode_count=batch_size)
    if lengths is not None and not (len(lengths) == batch_size and np.isin(lengths, range(1, max_length + 1)).all()):
        raise ValueError(f"its lengths do not match actions of shape {columns.acts.shape}. Save one length per episode.")
    flag_columns = columns.get_columns(*names.DONE, *names.SUCCESS)

    def select_batch_index(index: int) -> StepColumns:
        def select_rows(array: np.ndarray) -> np.ndarray:
            return array[:, index] if batch_axis else array[index]

        auxiliary = {name: select_rows(array) for name, array in columns.auxiliary.items() if array.shape[:2] == batch_shape}
        auxiliary |= {name: array[index : index + 1] for name, array in flag_columns.items() if array.shape == (batch_size,)}
        return StepColumns(
            obs=map_obs(select_rows, columns.obs),
            acts=select_rows(columns.acts),
            rews=select_rows(columns.rews) if columns.rews is not None and columns.rews.shape[:2] == batch_shape else None,
            next_obs=None if columns.next_obs is None else map_obs(select_rows, columns.next_obs),
            auxiliary=auxiliary,
        )

    return [(select_batch_index(index), None if lengths is None else int(lengths[index])) for index in range(batch_size)]
