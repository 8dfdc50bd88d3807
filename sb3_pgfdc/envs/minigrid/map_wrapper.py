"""Augments MiniGrid's partial view with the tokenized mission and a table of the objects observed in the episode."""

import re
import zlib
from functools import lru_cache
from typing import Any, SupportsFloat, override

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_pgfdc.envs.adapter import ObservationConverter
from sb3_pgfdc.envs.minigrid.constants import N_MOVES
from sb3_pgfdc.envs.minigrid.mapping import START_POSE, make_empty_map, update_map
from sb3_pgfdc.envs.minigrid.objects import MAX_OBJECTS, N_COLUMNS, encode_objects
from sb3_pgfdc.envs.minigrid.view import MiniGridView

# Observation key of the object table. Saved models contain it.
OBJECTS_KEY = "things"
# BabyAI's longest missions have about 70 words.
MAX_WORDS = 96
# A token encodes two hash buckets, so that two words rarely collide in both and no vocabulary is needed.
N_HASH_BUCKETS = 512


@lru_cache(4096)
def tokenize_mission(mission: str) -> np.ndarray:
    """Return one positive hash per word, padded with zeros to ``MAX_WORDS``. The array is cached: do not modify it."""
    words = re.findall(r"\w+", mission.casefold())
    if len(words) > MAX_WORDS:
        raise ValueError(f"The mission has {len(words)} words, but MapPolicy reads at most {MAX_WORDS}. Shorten it: {mission}")
    hashes = [zlib.crc32(word.encode()) % (N_HASH_BUCKETS**2 - 1) + 1 for word in words]
    return np.array(hashes + [0] * (MAX_WORDS - len(words)), np.int32)


def is_map_space(space: spaces.Space) -> bool:
    """Return whether ``space`` is the observation space of ``MiniGridMap``."""
    return isinstance(space, spaces.Dict) and set(space) == {"image", "mission", OBJECTS_KEY}


class EpisodeMap:
    """The map and the agent's pose in one episode."""

    def __init__(self) -> None:
        self.cells, self.pose = make_empty_map(), START_POSE

    def add_view(self, view: np.ndarray, mission: str, last_action: Any = None) -> dict[str, np.ndarray]:
        """
        Update the map, and return the augmented observation.

        :param view: MiniGrid's partial view
        :param mission: Mission text
        :param last_action: Action that led to ``view``; ``None`` for the first view of the episode
        """
        action = N_MOVES if last_action is None else int(last_action)
        self.pose = update_map(self.cells, self.pose, action, np.ascontiguousarray(view, np.uint8))
        return {"image": view, "mission": tokenize_mission(mission).copy(), OBJECTS_KEY: encode_objects(self.cells, self.pose)}


def rebuild_map_observations(views: np.ndarray, actions: np.ndarray, mission: str) -> dict[str, np.ndarray]:
    """Compute the observations of ``MiniGridMap`` for a recorded episode of ``len(actions) + 1`` views."""
    episode_map = EpisodeMap()
    steps = [episode_map.add_view(view, mission, action) for view, action in zip(views, [None, *actions], strict=True)]
    return {key: np.stack([step[key] for step in steps]) for key in steps[0]}


class MapObservationConverter(ObservationConverter):
    """Builds the map for a loaded ``MapPolicy`` that acts in an env without ``MiniGridMap``."""

    observation_space: spaces.Dict

    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space)
        self.episode_map = EpisodeMap()

    @override
    def convert_observation(self, obs: Any, last_action: Any = None, mission: str | None = None) -> Any:
        obs = obs if isinstance(obs, dict) else {"image": obs}
        if OBJECTS_KEY in obs:
            return obs
        mission, shape = obs.get("mission", mission), np.shape(obs.get("image", ()))
        expected_shape = self.observation_space["image"].shape or ()
        # The policy's space is channel-first if SB3 transposed it.
        if not isinstance(mission, str) or sorted(shape) != sorted(expected_shape):
            raise ValueError(
                f"The agent requires MiniGrid's partial view of shape {expected_shape} and the mission as text, got shape "
                f"{shape} and a mission of type {type(mission).__name__}. Pass the env's own observation, without "
                "ImgObsWrapper or another wrapper, or create the env with the agent's make_env()."
            )
        return self.episode_map.add_view(obs["image"], mission, last_action)


class MiniGridMap(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Provide the Dict observation of ``MapPolicy``, using only the partial views, the mission and the actions.

    The keys are ``image`` (the view), ``mission`` (hashed words) and ``things`` (the objects observed in the episode).

    :param env: MiniGrid env whose first three actions are left, right and forward
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env if isinstance(env, MiniGridView) else MiniGridView(env))
        self.grid_env: Any = env.unwrapped
        view_size = self.get_wrapper_attr("agent_view_size")
        if self.env.observation_space.shape != (view_size, view_size, 3):
            raise ValueError(
                f"MiniGridMap requires MiniGrid's partial view, got {env.observation_space}. Use AutoPolicy without it."
            )
        self.observation_space = spaces.Dict(
            [
                ("image", self.env.observation_space),
                ("mission", spaces.Box(0, N_HASH_BUCKETS**2, (MAX_WORDS,), np.int32)),
                (OBJECTS_KEY, spaces.Box(0, 255, (MAX_OBJECTS, N_COLUMNS), np.uint8)),
            ]
        )

    def reset(self, **kwargs: Any) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        view, info = self.env.reset(**kwargs)
        self.episode_map = EpisodeMap()
        return self.episode_map.add_view(view, self.grid_env.mission), info

    def step(self, action: Any) -> tuple[dict[str, np.ndarray], SupportsFloat, bool, bool, dict[str, Any]]:
        view, reward, terminated, truncated, info = self.env.step(action)
        return self.episode_map.add_view(view, self.grid_env.mission, action), reward, terminated, truncated, info
