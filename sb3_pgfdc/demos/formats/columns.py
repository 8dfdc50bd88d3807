"""Selects the observations, actions, rewards and auxiliary columns of a table, and reads only those."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.transitions import Obs, get_leaves, map_obs
from sb3_pgfdc.demos.episode import flatten_dict, is_numeric, separate_text
from sb3_pgfdc.demos.formats import names
from sb3_pgfdc.demos.formats.names import ColumnSelection
from sb3_pgfdc.demos.limits import check_nonempty_rows, count_bytes

# Name -> array, or a lazy object with ``shape`` and ``dtype`` that ``np.asarray`` reads.
Table = Mapping[str, Any]


@dataclass(frozen=True)
class StepColumns:
    """
    Per-step arrays that are not yet split into episodes.

    :param obs: One observation per step, and possibly one final observation per episode
    :param acts: One action per step
    :param rews: One reward per step, or ``None``
    :param next_obs: The observation after each step, or ``None``. It may lack some keys of ``obs``.
    :param auxiliary: All other arrays that may indicate episode boundaries, by their original names
    """

    obs: Obs
    acts: np.ndarray
    rews: np.ndarray | None
    next_obs: Obs | None
    auxiliary: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.acts)

    @property
    def final_obs_count(self) -> int:
        """Number of observations minus the number of actions."""
        return len(get_leaves(self.obs)[0]) - len(self)

    def get_columns(self, *roles: str) -> dict[str, np.ndarray]:
        """
        Return auxiliary columns of any size.

        :param roles: Normalized names to match
        """
        return {name: array for name, array in self.auxiliary.items() if names.normalize_name(name) in roles}

    def get_step_columns(self, *roles: str) -> dict[str, np.ndarray]:
        """
        Return the auxiliary columns that have one value per step, flattened.

        :param roles: Normalized names to match
        """
        return {name: array.ravel() for name, array in self.get_columns(*roles).items() if array.size == len(self)}

    def get_flags(self, *roles: str) -> np.ndarray:
        """
        Return for each step whether any matching column is nonzero.

        :param roles: Normalized names to match
        """
        flags = [array != 0 for array in self.get_step_columns(*roles).values()]
        return np.any([np.zeros(len(self), bool), *flags], axis=0)


class _ColumnNames(NamedTuple):
    """The arrays to read. Each field maps its keys to array names; a field that is a single array has the key ""."""

    obs: dict[str, str]
    acts: dict[str, str]
    rews: dict[str, str]
    next_obs: dict[str, str]
    auxiliary: list[str]


def make_table(arrays: Mapping[str, Any]) -> Table:
    """
    Convert a user's dict to a table. Entries that are ``None`` are dropped.

    :param arrays: Arrays, lists or nested dicts of them
    """
    table = {}
    for name, value in flatten_dict(arrays).items():
        try:
            table[name] = np.asarray(value)
        except ValueError:  # Ragged rows are an error only if the array is selected.
            table[name] = np.empty(len(value), object)
    return {name: array for name, array in table.items() if array.shape or array.item() is not None}


def _find_field(table: Table, name_tiers: Sequence[Sequence[str]]) -> dict[str, str]:
    """Map the keys of a field to the names of its arrays. The result is empty if the field is missing."""
    for tier in name_tiers:
        matches = [name for name in table if names.split_name(name)[0].lower() in tier]
        if len({names.split_name(name)[0] for name in matches}) > 1:
            raise ValueError(f"it has all of {matches}, so it is ambiguous which to use. Keep one.")
        if matches:
            return {names.split_name(name)[1]: name for name in matches}
    return {}


def find_action_name(table: Table, action_key: str | None) -> str:
    """
    Return the name of the action array.

    :param table: Arrays of the source
    :param action_key: The user's choice. ``None`` looks for a conventional name.
    """
    if action_key is None:
        parts = _find_field(table, names.ACTIONS)
        if "" in parts:
            return parts[""]
        problem = f"the actions have the parts {list(parts)}, but SB3 requires one array" if parts else "it has no actions"
    else:
        for name in table:
            if names.to_dotted_name(name) == names.to_dotted_name(action_key):
                return name
        problem = f"it has no array {action_key!r}"
    raise ValueError(
        f"{problem}. Save them as np.savez(path, obs=..., acts=...), or choose the action array (--action-key) "
        f"from {list(table)}."
    )


def _find_observations(table: Table, selection: ColumnSelection) -> tuple[dict[str, str], dict[str, str]]:
    """Map the observation keys to array names, for the observations and for the next observations."""
    obs, next_obs = _find_field(table, names.OBS), _find_field(table, names.NEXT_OBS)
    obs_keys, space = selection.obs_keys, selection.observation_space
    if not obs_keys and isinstance(space, spaces.Dict) and set(space) <= set(table):
        obs_keys = list(space)
    if not obs_keys:
        obs = {"": obs[""]} if "" in obs else obs
        return obs, {key: name for key, name in next_obs.items() if key in obs}
    # Any array can be selected, such as D4RL's infos/goal. The observation's own keys take precedence.
    own_parts = {key or name: name for key, name in obs.items()}
    candidates = own_parts | {name: name for name in table if name not in (*own_parts, *obs.values(), *next_obs.values())}
    next_parts = {key or obs.get("", ""): name for key, name in next_obs.items()}
    selected = {key: candidates[key] for key in names.expand_keys(candidates, obs_keys)}
    next_names = {key: next_parts.get(key, f"next_{key}") for key in selected}
    return selected, {key: name for key, name in next_names.items() if name in table}


def _select_columns(table: Table, selection: ColumnSelection) -> _ColumnNames:
    action_name = find_action_name(table, selection.action_key)
    obs, next_obs = _find_observations(table, selection)
    if not obs:
        raise ValueError(
            "it has no observations. Save them as np.savez(path, obs=..., acts=...), or choose the arrays that form the "
            f"observation (--obs-keys) from {list(table)}."
        )
    check_nonempty_rows((table[name] for name in obs.values()), "observations")
    check_nonempty_rows([table[action_name]], "actions")
    reward_name = _find_field(table, names.REWARDS).get("", "next.reward")
    rews = {"": reward_name} if reward_name in table else {}

    main_fields = {name for tiers in (names.OBS, names.NEXT_OBS, names.ACTIONS) for tier in tiers for name in tier}
    selected_names = {action_name, reward_name, *obs.values(), *next_obs.values()}
    action_shape = table[action_name].shape

    def is_auxiliary(name: str) -> bool:
        if name in selected_names or names.split_name(name)[0].lower() in main_fields:
            return False
        size = math.prod(table[name].shape)
        is_small = size <= 2 * math.prod(action_shape[:1]) or size == math.prod(action_shape[:2])
        is_goal = names.normalize_name(name).endswith("goal")
        is_plain = table[name].dtype.kind in "biufSU"
        return names.normalize_name(name) in names.BOUNDARY_COLUMNS or (is_plain and (is_small or is_goal))

    return _ColumnNames(obs, {"": action_name}, rews, next_obs, list(filter(is_auxiliary, table)))


def estimate_size(table: Table, selection: ColumnSelection) -> tuple[int, int]:
    """
    Compute from the array headers how many bytes and steps ``read_columns`` would return.

    :param table: Arrays of the source
    :param selection: Which arrays to read
    """
    selected = _select_columns(table, selection)
    field_names = [
        name for field in (selected.obs, selected.acts, selected.rews, selected.next_obs) for name in field.values()
    ]
    byte_count = count_bytes(table[name] for name in (*field_names, *selected.auxiliary))
    return byte_count, math.prod(table[selected.acts[""]].shape[:1])


def read_columns(table: Table, selection: ColumnSelection) -> StepColumns:
    """
    Read the selected arrays into memory.

    :param table: Arrays of the source
    :param selection: Which arrays to read
    """

    def read_array(name: str) -> np.ndarray:
        return np.atleast_1d(np.asarray(table[name]))

    def read_field(parts: dict[str, str]) -> Obs:
        return map_obs(read_array, parts.get("", parts)) if parts else None

    selected = _select_columns(table, selection)
    obs, missions = separate_text(read_field(selected.obs))
    next_obs, _ = separate_text(read_field(selected.next_obs))
    acts = read_field(selected.acts)
    if not get_leaves(obs) or not all(map(is_numeric, (*get_leaves(obs), acts))):
        raise ValueError(
            "the observations or actions are not numeric rows of one shape. Save numeric arrays, with the episodes "
            "concatenated."
        )
    auxiliary = {} if missions is None else {"mission": missions}
    auxiliary |= {name: read_array(name) for name in selected.auxiliary}
    return StepColumns(obs, acts, read_field(selected.rews), next_obs, auxiliary)
