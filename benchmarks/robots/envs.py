"""Importing this module registers Meta-World's tasks with a sparse reward, such as ``SparseMetaWorld-pick-place-v3``."""

from typing import Any

import gymnasium as gym
import gymnasium_robotics  # noqa: F401 (registers Fetch and PointMaze)
import numpy as np
from metaworld.env_dict import ALL_V3_ENVIRONMENTS

from benchmarks.robots.tasks import META_WORLD_PREFIX


class SparseMetaWorld(gym.Env):
    """
    A Meta-World task with an observable goal and a random initial state. Success gives a reward of 1 and terminates.

    :param task: Meta-World's name of the task
    :param render_mode: ``"rgb_array"`` or ``None``
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 80}  # noqa: RUF012

    def __init__(self, task: str, render_mode: Any = None) -> None:
        self.render_mode = render_mode
        self.task = ALL_V3_ENVIRONMENTS[task](render_mode=render_mode, camera_name="corner2" if render_mode else None)
        self.task._partially_observable, self.task._freeze_rand_vec = False, False
        self.task._set_task_called = self.task.seeded_rand_vec = True
        del self.task.sawyer_observation_space  # The cached space clips the goal to zero.
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.task.observation_space.shape, np.float64)
        self.action_space = self.task.action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.task.np_random = self.np_random
        return self.task.reset()[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        obs, _, _, _, info = self.task.step(action)
        success = bool(info["success"])
        return obs, float(success), success, False, {"success": success}

    def render(self) -> Any:
        return self.task.render()[::-1]  # The image of this camera is upside down.

    def close(self) -> None:
        self.task.close()


for name in ALL_V3_ENVIRONMENTS:
    gym.register(META_WORLD_PREFIX + name, f"{__name__}:SparseMetaWorld", max_episode_steps=200, kwargs={"task": name})
