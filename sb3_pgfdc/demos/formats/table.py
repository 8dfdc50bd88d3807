"""Converts a table of per-step arrays to episodes. Every format that stores one row per step is read through it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sb3_pgfdc.common.success import parse_flag
from sb3_pgfdc.common.transitions import Obs, get_leaves, index_obs
from sb3_pgfdc.demos.episode import Episode, is_numeric, make_episode
from sb3_pgfdc.demos.formats import array_layouts, names
from sb3_pgfdc.demos.formats.ambiguous_columns import check_ambiguous_columns
from sb3_pgfdc.demos.formats.autoreset import has_autoreset_steps, remove_autoreset_steps
from sb3_pgfdc.demos.formats.boundaries import find_discontinuities, infer_ends, read_listed_ends
from sb3_pgfdc.demos.formats.columns import StepColumns, Table, estimate_size, read_columns
from sb3_pgfdc.demos.formats.names import ColumnSelection
from sb3_pgfdc.demos.limits import check_size


def read_table(table: Table, source: str, selection: ColumnSelection, is_single_episode: bool = False) -> list[Episode]:
    """
    Read the episodes of a table.

    :param table: Arrays of the source
    :param source: Name of the source, for messages
    :param selection: Which arrays to read
    :param is_single_episode: Whether the format guarantees that the rows form one episode
    """
    check_size(*estimate_size(table, selection))
    columns = read_columns(table, selection)
    if not is_single_episode:
        columns = array_layouts.remove_unused_buffer_rows(columns)
    if not len(columns):
        return []
    if is_single_episode:
        episodes = split_episodes(columns, np.array([len(columns)]), source)
    elif array_layouts.has_batch_axis(columns):
        episodes = read_batched_episodes(columns, source)
    else:
        episodes = _read_concatenated_episodes(columns, source)
    return [replace(episode, obs_keys=tuple(episode.obs)) for episode in episodes] if selection.obs_keys else episodes


def read_batched_episodes(columns: StepColumns, source: str) -> list[Episode]:
    """
    Read arrays that have an axis of episodes or of parallel environments.

    :param columns: Arrays whose first two axes are time and batch, in either order
    :param source: Name of the source, for messages
    """
    episodes = []
    for part, length in array_layouts.split_batch_axis(columns):
        if length is not None:
            episodes += split_episodes(array_layouts.truncate_columns(part, length), np.array([length]), source)
        elif len(part):
            episodes += _read_concatenated_episodes(part, source)
        check_size(episode_count=len(episodes))
    return episodes


def _read_concatenated_episodes(columns: StepColumns, source: str) -> list[Episode]:
    if (end_indices := read_listed_ends(columns)) is not None:
        check_size(episode_count=len(end_indices))
        return split_episodes(columns, end_indices, source)
    columns = array_layouts.remove_zero_padding(columns, source)
    discontinuities = find_discontinuities(columns)
    end_indices = infer_ends(columns, discontinuities)
    check_size(episode_count=len(end_indices))
    check_ambiguous_columns(columns, end_indices)
    if len(end_indices) > 1 and (discontinuities is None or not discontinuities.any()):
        if has_autoreset_steps(columns, end_indices):
            return remove_autoreset_steps(split_episodes(columns, end_indices, source))
        # SB3's VecEnv resets within the last step, so that step's next observation belongs to the following episode.
        columns = replace(columns, next_obs=None)
    return split_episodes(columns, end_indices, source)


def _split_by_episode(array: np.ndarray, end_indices: np.ndarray) -> list[np.ndarray] | None:
    """Split a column that has one value per episode, per step or per observation. Return ``None`` for any other size."""
    episode_numbers = np.arange(1, len(end_indices) + 1)
    for column_ends in (episode_numbers, end_indices, end_indices + episode_numbers):
        if array.size == column_ends[-1]:
            return np.split(array.ravel(), column_ends[:-1])
    return None


def _read_flag_columns(columns: StepColumns, end_indices: np.ndarray, roles: Sequence[str]) -> list[list[np.ndarray]]:
    """Return the values of each matching column in each episode."""
    split_columns = []
    for name, array in columns.get_columns(*roles).items():
        if not is_numeric(array) or (values := _split_by_episode(array, end_indices)) is None:
            raise ValueError(
                f"{name} has {array.size} values of dtype {array.dtype} for {len(columns)} actions in {len(end_indices)} "
                "episode(s). Save one flag per action, or omit it."
            )
        split_columns.append(values)
    return split_columns


def _read_missions(columns: StepColumns, end_indices: np.ndarray) -> list[str | None]:
    for array in columns.get_columns(*names.MISSIONS).values():
        if array.dtype.kind in "SU":
            texts = array.repeat(len(end_indices)) if array.size == 1 else array
            if missions := _split_by_episode(texts.astype(str), end_indices):
                return [str(values[0]) or None for values in missions]
    return [None] * len(end_indices)


def _append_final_obs(obs: Obs, next_obs: Obs, end_index: int) -> Obs:
    if isinstance(obs, dict):
        return {
            key: _append_final_obs(part, next_obs[key], end_index) if key in next_obs else part for key, part in obs.items()
        }
    return np.concatenate([obs, next_obs[end_index - 1 : end_index]])


def _check_row_counts(columns: StepColumns, episode_count: int) -> None:
    step_count = len(columns)
    for array in get_leaves(columns.obs):
        if len(array) != step_count + columns.final_obs_count or columns.final_obs_count not in (0, episode_count):
            raise ValueError(
                f"it has {len(array)} observations for {step_count} actions in {episode_count} episode(s). Save one "
                "observation per action, or one more per episode, and mark the last step of each episode in an array dones."
            )
    if columns.rews is not None and columns.rews.size != step_count:
        raise ValueError(f"it has {columns.rews.size} rewards for {step_count} actions. Save one per action, or omit them.")
    for name, array in columns.get_columns(*names.STARTS, *names.ENDS, *names.EPISODE_IDS).items():
        if array.size not in (step_count, episode_count, episode_count + 1, 1):
            raise ValueError(f"{name} has {array.size} rows for {step_count} actions. Save one value per action, or omit it.")


def split_episodes(columns: StepColumns, end_indices: np.ndarray, source: str) -> list[Episode]:
    """
    Split steps at known boundaries.

    :param columns: Steps in recorded order
    :param end_indices: One past the last step of each episode
    :param source: Name of the source, for messages
    """
    _check_row_counts(columns, len(end_indices))
    terminations, truncations, successes = (
        _read_flag_columns(columns, end_indices, roles) for roles in (names.TERMINATED, names.TRUNCATED, names.SUCCESS)
    )
    # A fraction or a count under the name of a success flag is not evidence of success.
    successes = [column for column in successes if parse_flag(np.concatenate(column)) is not None]
    missions = _read_missions(columns, end_indices)
    extra_obs_count = int(columns.final_obs_count > 0)
    episodes = []
    for index, (start, end) in enumerate(zip([0, *end_indices[:-1]], end_indices, strict=True)):
        obs = index_obs(columns.obs, slice(start + index * extra_obs_count, end + (index + 1) * extra_obs_count))
        if columns.next_obs is not None and not extra_obs_count:
            obs = _append_final_obs(obs, columns.next_obs, end)
        is_terminated = not terminations or any(column[index][-1] > 0 for column in terminations)
        is_truncated = any(column[index][-1] > 0 for column in truncations)
        # A per-observation column starts with the info of reset(), which is not a step.
        step_successes = [column[index][start - end :] for column in successes]
        has_step_flags = any(len(flags) == end - start for flags in step_successes)
        episode = make_episode(
            obs,
            columns.acts[start:end],
            rews=None if columns.rews is None else columns.rews[start:end],
            terminal=is_terminated and not is_truncated,
            source=source,
            success=any(flags[-1] for flags in step_successes) if successes else None,
            any_step_success=any(flags.any() for flags in step_successes) if has_step_flags else None,
        )
        episodes.append(replace(episode, mission=missions[index]) if missions[index] else episode)
    return episodes
