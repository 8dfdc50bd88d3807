"""The episode type that every demonstration is loaded into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sb3_pgfdc.common.success import EpisodeOutcome
from sb3_pgfdc.common.transitions import Obs, Transitions, concatenate_obs, get_leaves, index_obs, is_finite, map_obs
from sb3_pgfdc.demos.limits import EPISODE_OVERHEAD_BYTES, check_nonempty_rows

DEFAULT_SOURCE = "the demonstration"


@dataclass(frozen=True, eq=False)
class Episode:
    """
    One demonstrated episode of T steps. The first four fields are named as in imitation's ``TrajectoryWithRew``.

    :param obs: T + 1 observations, as an array or a flat dict of arrays. Nested keys are joined with dots.
    :param acts: T actions
    :param rews: T rewards, or ``None`` if they were not recorded
    :param terminal: Whether the episode was terminated, rather than truncated by a time limit or by the demonstrator
    :param source: Name of the file or object that the episode came from, for error messages
    :param success: The environment's success flag at the last step, or ``None`` if there is none
    :param obs_keys: Order in which the keys of ``obs`` are concatenated for an environment with a vector observation
    :param mission: Text instruction of the episode, as in MiniGrid
    :param has_final_obs: Whether ``obs[-1]`` was recorded. If false, it is a placeholder that repeats ``obs[-2]``, and
        must not be used to compute a reward or to bootstrap a value.
    :param any_step_success: Whether the success flag was set at any step, or ``None`` if that was not recorded
    """

    obs: Obs
    acts: np.ndarray
    rews: np.ndarray | None = None
    terminal: bool = True
    source: str = DEFAULT_SOURCE
    success: bool | None = None
    obs_keys: tuple[str, ...] | None = None
    mission: str | None = None
    has_final_obs: bool = True
    any_step_success: bool | None = None

    def __post_init__(self) -> None:
        if len(self.acts) == 0:
            raise ValueError("an episode has no steps. Record it again.")
        for description, field in (("observations", self.obs), ("actions", self.acts)):
            arrays = get_leaves(field)
            if not arrays or not all(map(is_numeric, arrays)):
                raise ValueError(f"the {description} are not numeric. Save them as numeric arrays.")
            check_nonempty_rows(arrays, description)
            if not is_finite(field):
                raise ValueError(f"the {description} contain NaN or infinity. Remove those steps or record again.")
        for array in get_leaves(self.obs):
            if len(array) != len(self) + 1:
                raise ValueError(f"expected {len(self) + 1} observations for {len(self)} actions, got {len(array)}.")
        if self.rews is not None and self.rews.shape != (len(self),):
            raise ValueError(f"expected one reward for each of {len(self)} actions, got shape {self.rews.shape}.")

    def __len__(self) -> int:
        return len(self.acts)

    @property
    def nbytes(self) -> int:
        """Size that counts towards the limit on demonstrations."""
        return sum(array.nbytes for array in (*get_leaves(self.obs), self.acts)) + EPISODE_OVERHEAD_BYTES

    @property
    def outcome(self) -> EpisodeOutcome | None:
        """Summary of the rewards and success flags, or ``None`` if the rewards are missing or not finite."""
        if self.rews is None or not is_finite(self.rews):
            return None
        outcome = EpisodeOutcome.from_rewards(self.rews, self.terminal, self.success)
        return replace(outcome, any_step_flag=self.any_step_success)


def is_numeric(array: Any) -> bool:
    """
    Check for a boolean, integer or floating-point dtype.

    :param array: Any object with ``dtype``
    """
    return array.dtype.kind in "biuf"


def flatten_dict(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """
    Convert nested mappings to one dict with dotted keys, such as ``arm.joints``.

    :param nested: Mapping whose values may be mappings
    :param prefix: Prepended to every key
    """
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten_dict(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def separate_text(obs: Obs) -> tuple[Obs, np.ndarray | None]:
    """
    Remove the text entries of Dict observations.

    :param obs: Batch of observations
    :return: The remaining observations, and the ``mission`` entry if it is text
    """
    if not isinstance(obs, dict):
        return obs, None
    text = {key: array for key, array in obs.items() if array.dtype.kind in "OSUT" and array.size}
    missions = np.array(text["mission"].tolist()).astype(str) if "mission" in text else None
    return {key: array for key, array in obs.items() if array.dtype.kind not in "OSUT"}, missions


def summarize_success_flags(flags: Sequence[bool | None]) -> dict[str, bool | None]:
    """
    Compute the ``success`` and ``any_step_success`` arguments of ``make_episode``.

    :param flags: Success flag of each step; ``None`` for a step without one
    """
    has_flag = any(flag is not None for flag in flags)
    return {"success": flags[-1] if has_flag else None, "any_step_success": any(flags) if has_flag else None}


def make_episode(
    obs: Any,
    acts: Any,
    rews: Any = None,
    terminal: Any = True,
    source: str = DEFAULT_SOURCE,
    success: Any = None,
    any_step_success: Any = None,
) -> Episode:
    """
    Create an ``Episode`` from array-likes.

    :param obs: T + 1 observations, or T if the final one is missing: an array, a nested dict of arrays or a list of dicts
    :param acts: T actions
    :param rews: T rewards, or ``None``
    :param terminal: Whether the episode was terminated rather than truncated
    :param source: Name of the source, for error messages
    :param success: Success flag of the last step, or ``None``
    :param any_step_success: Whether the success flag was set at any step, or ``None``
    """
    if isinstance(acts, Mapping):
        raise ValueError(
            f"the actions are a dict with the keys {list(acts)}, but SB3 requires one array. Concatenate them as the env does."
        )
    if isinstance(obs, list | tuple) and obs and isinstance(obs[0], Mapping):
        obs = map_obs(lambda *rows: rows, *map(flatten_dict, obs))
    obs, missions = separate_text(map_obs(np.atleast_1d, flatten_dict(obs) if isinstance(obs, Mapping) else obs))
    acts = np.atleast_1d(acts)
    return Episode(
        obs=map_obs(lambda array: np.concatenate([array, array[-1:]]) if len(array) == len(acts) else array, obs),
        acts=acts,
        rews=None if rews is None else np.ravel(rews).astype(float, copy=False),
        terminal=bool(terminal),
        source=source,
        success=None if success is None else bool(success),
        mission=None if missions is None else str(missions.flat[0]),
        has_final_obs=all(len(array) > len(acts) for array in get_leaves(obs)),
        any_step_success=None if any_step_success is None else bool(any_step_success),
    )


def episodes_to_transitions(episodes: Sequence[Episode]) -> Transitions:
    """
    Concatenate the steps of episodes. All rewards are zero, so that no method depends on recorded rewards.

    :param episodes: Episodes of one observation space and one action space
    """
    last_indices = np.cumsum([len(episode) for episode in episodes]) - 1
    dones, terminated = np.zeros((2, last_indices[-1] + 1), bool)
    dones[last_indices] = True
    terminated[last_indices] = [episode.terminal for episode in episodes]

    def concatenate_rows(rows: slice) -> Obs:
        batches = [index_obs(episode.obs, rows) for episode in episodes]
        return concatenate_obs(batches) if len(batches) > 1 else batches[0]  # A single episode needs no copy.

    acts = np.concatenate([episode.acts for episode in episodes])
    obs, next_obs = concatenate_rows(slice(-1)), concatenate_rows(slice(1, None))
    return Transitions(obs, acts, next_obs, np.zeros(len(acts), np.float32), dones, terminated, terminated)
