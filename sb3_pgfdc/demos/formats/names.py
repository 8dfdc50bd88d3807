"""Conventional array names in demonstration files, and the user's selection of arrays."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gymnasium import spaces

from sb3_pgfdc.demos.episode import Episode

# Names of the main fields, in tiers. The second tier applies only if no name of the first is present.
OBS = (("obs", "observations"), ("observation",))
NEXT_OBS = (("next_obs", "next_observations"), ("next_observation", "obs_next", "obs2", "new_obs", "next_obses"))
ACTIONS = (("acts", "actions"), ("action", "act"))
REWARDS = (("rews", "rewards"), ("reward", "rew"))

# Names of auxiliary columns, in the form that ``normalize_name`` returns.
TERMINATED = ("done", "terminal", "terminated", "termination")
TRUNCATED = ("timeout", "truncated", "truncation", "timelimit_truncated")
DONE = (*TERMINATED, *TRUNCATED)
SUCCESS = ("success", "successe")
# Either one flag per step, or one row index per episode.
STARTS = ("episode_start", "start", "first", "episode_begin")
ENDS = ("episode_end", "end", "last", "end_of_episode")
LENGTHS = ("length", "episode_length", "episode_len", "traj_length", "traj_len", "trajectory_length")
# Constant within an episode.
EPISODE_IDS = ("episode", "episode_id", "episode_index", "episode_idx", "traj_id", "traj_idx", "trajectory_id")
# Increasing within an episode.
STEP_COUNTERS = ("step", "step_id", "step_index", "timestep", "frame_index", "t", "time", "timestamp")
# Scalars that give the filled part of a replay buffer.
BUFFER_STATE = ("pos", "ptr", "size", "full")
MISSIONS = ("mission", "missions")
BOUNDARY_COLUMNS = (*DONE, *SUCCESS, *STARTS, *ENDS, *LENGTHS, *EPISODE_IDS, *STEP_COUNTERS, "indice")
MASK_PATTERN = re.compile("mask|valid|pad|filled", re.IGNORECASE)


@dataclass(frozen=True)
class ColumnSelection:
    """
    Which arrays of a source to read.

    :param obs_keys: Keys that form the observation. ``None`` selects them by their conventional names.
    :param action_key: Name of the action array. ``None`` selects it by its conventional name.
    :param observation_space: Space of the target environment, if known. It guides the selection if ``obs_keys`` is ``None``.
    """

    obs_keys: Sequence[str] | None = None
    action_key: str | None = None
    observation_space: spaces.Space | None = None

    def __post_init__(self) -> None:
        if isinstance(self.obs_keys, str):
            object.__setattr__(self, "obs_keys", [self.obs_keys])


def normalize_name(name: str) -> str:
    """
    Map spellings such as ``dones``, ``Done``, ``is_done``, ``next.done`` and ``infos/done`` to one name.

    :param name: Name of an array
    """
    name = re.sub(r"[\W_]+", "_", name.lower())
    name = re.sub(r"^ep_", "episode_", re.sub(r"^(next_|infos?_)?(is_)?", "", name))
    return name if name in ("success", "pos") else name.removesuffix("s")


def split_name(name: str) -> tuple[str, str]:
    """
    Split ``obs.arm`` or ``obs/arm`` into the field and the key within it. The key is empty if there is no separator.

    :param name: Name of an array
    """
    field, *key = re.split("[./]", name, maxsplit=1)
    return field, "".join(key)


def to_dotted_name(name: str) -> str:
    """
    Replace HDF5's path separators with dots.

    :param name: Name of an array
    """
    return name.strip("/").replace("/", ".")


def sort_naturally(names: Iterable[str]) -> list[str]:
    """
    Sort names so that ``demo_10`` follows ``demo_9``.

    :param names: Names that may contain numbers
    """
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(20), name))


def _get_flatten_order(key: str) -> list[str]:
    """Sort key for Gymnasium's flatten order: the keys of a Dict alphabetically, and the parts of a Tuple by index."""
    return [part.zfill(20) if part.isdigit() else part for part in to_dotted_name(key).split(".")]


def expand_keys(available_keys: Iterable[str], obs_keys: Sequence[str]) -> list[str]:
    """
    Resolve the user's observation keys, keeping their order.

    :param available_keys: Keys of the source
    :param obs_keys: Keys, or names of groups. A group expands to its keys in the order of ``FlattenObservation``.
    """
    available_keys = list(available_keys)

    def find_members(group: str) -> list[str]:
        members = [key for key in available_keys if f"{to_dotted_name(key)}.".startswith(f"{to_dotted_name(group)}.")]
        return sorted(members, key=_get_flatten_order)

    selected_keys: list[str] = []
    for obs_key in obs_keys:
        field, key = split_name(obs_key)
        members = find_members(obs_key) or (find_members(key) if field.lower() in OBS[0] + OBS[1] else [])
        if not members:
            raise ValueError(f"it has no key {obs_key!r}. Choose the observation keys (--obs-keys) from {available_keys}.")
        selected_keys += members
    if len(set(selected_keys)) < len(selected_keys):
        raise ValueError(f"the observation keys {list(obs_keys)} overlap. Name each key once.")
    return selected_keys


def select_obs_keys(episode: Episode, obs_keys: Sequence[str] | None) -> Episode:
    """
    Restrict the observations of an episode to the given keys.

    :param episode: Episode with Dict observations
    :param obs_keys: Keys or groups, as for ``expand_keys``. ``None`` keeps the episode unchanged.
    """
    if not obs_keys:
        return episode
    if not isinstance(episode.obs, dict):
        raise ValueError(f"its observations are one array, without the keys {list(obs_keys)}. Omit --obs-keys.")
    keys = expand_keys(episode.obs, obs_keys)
    return replace(episode, obs={key: episode.obs[key] for key in keys}, obs_keys=tuple(keys))
