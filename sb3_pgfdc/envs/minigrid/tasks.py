"""The three tasks of the PGfDC paper (section 5.1), and KeyWorld with a random level in each episode."""

from typing import Any, SupportsFloat

import numpy as np
from gymnasium import spaces
from minigrid.core.actions import Actions
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Door, Goal, Key
from minigrid.envs import DoorKeyEnv
from minigrid.minigrid_env import MiniGridEnv

from sb3_pgfdc.envs.minigrid.view import enable_fast_view

MOVE_ACTIONS = (Actions.left, Actions.right, Actions.forward)


def get_available_actions(grid_env: Any) -> list[Actions]:
    """Return the MiniGrid action for each index of an unwrapped env's action space."""
    return list(getattr(grid_env, "available_actions", Actions))[: grid_env.action_space.n]


def _get_mission() -> str:
    return "get to the goal"


class PaperTask(MiniGridEnv):
    """A task whose observation is the 7x7x3 image alone, and whose actions are restricted to ``available_actions``."""

    available_actions: tuple[Actions, ...] = MOVE_ACTIONS

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.observation_space = self.observation_space["image"]  # type: ignore[index]
        self.action_space = spaces.Discrete(len(self.available_actions))
        enable_fast_view(self)

    def reset(self, **kwargs: Any) -> tuple[np.ndarray, dict[str, Any]]:  # type: ignore[override]
        obs: Any
        obs, info = super().reset(**kwargs)
        return obs["image"], info

    def step(self, action: Any) -> tuple[np.ndarray, SupportsFloat, bool, bool, dict[str, Any]]:  # type: ignore[override]
        obs: Any
        obs, reward, terminated, truncated, info = super().step(self.available_actions[action])
        return obs["image"], reward, terminated, truncated, info

    def _generate_room(self, goal_position: tuple[int, int]) -> None:
        """Create the outer walls and the goal, and put the agent in the top left corner, facing right."""
        self.grid = Grid(self.width, self.height)
        self.grid.wall_rect(0, 0, self.width, self.height)
        self.put_obj(Goal(), *goal_position)
        self.agent_pos, self.agent_dir = (1, 1), 0


class GridWorld(PaperTask):
    """An empty 14x14 room, from one corner to the opposite one."""

    def __init__(self, max_steps: int = 192, **kwargs: Any) -> None:
        super().__init__(MissionSpace(_get_mission), grid_size=14, max_steps=max_steps, **kwargs)

    def _gen_grid(self, width: int, height: int) -> None:
        self._generate_room(goal_position=(12, 12))


class FourRoomMaze(PaperTask):
    """Four rooms of 8x8 in a chain: right, down, then left."""

    def __init__(self, max_steps: int = 1536, **kwargs: Any) -> None:
        super().__init__(MissionSpace(_get_mission), grid_size=19, max_steps=max_steps, **kwargs)

    def _gen_grid(self, width: int, height: int) -> None:
        self._generate_room(goal_position=(3, 15))
        self.grid.vert_wall(9, 0)
        self.grid.horz_wall(0, 9)
        for gap in ((9, 4), (13, 9), (9, 14)):
            self.grid.set(*gap, None)


class RandomKeyWorld(PaperTask, DoorKeyEnv):
    """``DoorKeyEnv(size=14)`` with the paper's five actions: left, right, forward, pick up, toggle."""

    available_actions = (*MOVE_ACTIONS, Actions.pickup, Actions.toggle)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(size=14, **kwargs)


class KeyWorld(RandomKeyWorld):
    """One fixed level from the distribution of ``RandomKeyWorld``."""

    def _gen_grid(self, width: int, height: int) -> None:
        self._generate_room(goal_position=(12, 12))
        self.grid.vert_wall(7, 0)
        self.put_obj(Door("yellow", is_locked=True), 7, 3)
        self.put_obj(Key("yellow"), 3, 10)
