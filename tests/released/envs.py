"""Environments of the stored models. Run directories refer to this module and these ids, so neither may change."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.linalg import norm


def clip_norm(vector, max_norm):
    return vector * min(1, max_norm / (norm(vector) + 1e-9))


class PickEnv(gym.Env):
    """Carry a box to a goal. The observation is the end effector's position, the gripper state, the box and the goal."""

    observation_space = spaces.Box(-np.inf, np.inf, (10,), np.float64)
    action_space = spaces.Box(-1, 1, (4,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.effector, self.is_holding = np.array([0.5, 0.5, 0.6]), False
        self.box = self.np_random.uniform([0.2, 0.2, 0.3], [0.8, 0.4, 0.3])
        self.goal = self.np_random.uniform([0.2, 0.6, 0.4], [0.8, 0.8, 0.6])
        return np.r_[self.effector, self.is_holding, self.box, self.goal], {}

    def step(self, action):
        self.is_holding = action[3] > 0 and (self.is_holding or norm(self.effector - self.box) < 0.03)
        displacement = 0.04 * np.clip(action[:3], -1, 1)
        self.effector = self.effector + displacement
        self.box = self.box + displacement * self.is_holding
        is_success = bool(norm(self.box - self.goal) < 0.03)
        obs = np.r_[self.effector, self.is_holding, self.box, self.goal]
        return obs, float(is_success), is_success, False, {"is_success": is_success}

    def get_expert_action(self, obs):
        offset = self.goal - self.box if self.is_holding else self.box - self.effector
        gripper_action = 1 if self.is_holding or norm(offset) < 0.005 else -1
        return np.float32([*(25 * clip_norm(offset, 0.03)), gripper_action])


class PushEnv(gym.Env):
    """Push a disk across a table to a goal. The observation is the positions of the end effector, the disk and the goal."""

    observation_space = spaces.Box(-np.inf, np.inf, (9,), np.float64)
    action_space = spaces.Box(-1, 1, (3,))
    contact_distance = 0.05

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.effector = np.array([0.5, 0.5, 0.2])
        self.disk = self.np_random.uniform([0.3, 0.3, 0], [0.7, 0.4, 0])
        self.goal = self.np_random.uniform([0.3, 0.6, 0], [0.7, 0.7, 0])
        return np.r_[self.effector, self.disk, self.goal], {}

    def step(self, action):
        self.effector = np.maximum(self.effector + 0.02 * np.clip(action, -1, 1), [-1, -1, 0])
        offset = (self.disk - self.effector) * [1, 1, 0]
        if self.effector[2] < 0.03 and norm(offset) < self.contact_distance:
            self.disk = self.disk + offset * (self.contact_distance / norm(offset) - 1)
        is_success = bool(norm(self.disk - self.goal) < 0.03)
        return np.r_[self.effector, self.disk, self.goal], float(is_success), is_success, False, {"is_success": is_success}

    def get_expert_action(self, obs):
        direction = (self.goal - self.disk) / norm(self.goal - self.disk)
        offset = self.disk - 0.08 * direction - self.effector
        if self.effector[2] < 1e-3:
            offset = direction
        elif norm(offset[:2]) > 1e-6:
            offset[2] = 0
        return np.float32(50 * clip_norm(offset, 0.015))


class MazeEnv(gym.Env):
    """Move a point to a goal, around a wall at x = 0.5 that ends at y = 0.7."""

    observation_space = spaces.Box(-1, 1, (4,), np.float64)
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = (self.np_random.uniform([x, 0.05], [x + 0.3, 0.95]) for x in (0.05, 0.65))
        return np.r_[self.position, self.goal], {}

    def step(self, action):
        target = np.clip(self.position + 0.04 * np.clip(action, -1, 1), 0, 1)
        if abs(target[0] - 0.5) >= 0.05 or target[1] >= 0.7:
            self.position = target
        is_success = bool(norm(self.position - self.goal) < 0.06)
        return np.r_[self.position, self.goal], float(is_success), is_success, False, {}

    def get_expert_action(self, obs):
        waypoint = [0.4, 0.8] if obs[0] < 0.44 and obs[1] < 0.78 else [0.6, 0.8] if obs[0] < 0.57 else self.goal
        offset = waypoint - self.position
        return np.float32(offset / norm(offset))


class ChainEnv(gym.Env):
    """A chain of six states with one fixed observation each. A positive action advances, and the last state returns 1."""

    state_count = 6

    def __init__(self, observation_type="vector", is_continuous=False):
        rng = np.random.RandomState(0)  # Its stream is the same in every NumPy version.
        tables = {
            "discrete": (spaces.Discrete(self.state_count), np.arange(self.state_count)),
            "vector": (spaces.Box(0, 9, (3,)), rng.uniform(0, 9, (self.state_count, 3)).astype(np.float32)),
            "grid": (spaces.Box(0, 9, (5, 5, 2), np.uint8), rng.randint(4, size=(self.state_count, 5, 5, 2), dtype=np.uint8)),
            "image": (
                spaces.Box(0, 255, (36, 36, 1), np.uint8),
                rng.randint(256, size=(self.state_count, 36, 36, 1), dtype=np.uint8),
            ),
        }
        if observation_type == "dict":
            keys = ("discrete", "vector")
            self.observation_space = spaces.Dict({key: tables[key][0] for key in keys})
            self.observations = [{key: tables[key][1][state] for key in keys} for state in range(self.state_count)]
        else:
            self.observation_space, self.observations = tables[observation_type]
        self.action_space = spaces.Box(-1, 1, (1,)) if is_continuous else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return self.observations[0], {}

    def step(self, action):
        self.state += int(np.sum(action) > 0)
        is_success = self.state == self.state_count - 1
        return self.observations[self.state], float(is_success), is_success, False, {}

    def get_expert_action(self, obs):
        return np.float32([0.5]) if isinstance(self.action_space, spaces.Box) else 1


gym.register("ReleasedPick-v0", f"{__name__}:PickEnv", max_episode_steps=100)
gym.register("ReleasedPush-v0", f"{__name__}:PushEnv", max_episode_steps=120)
gym.register("ReleasedMaze-v0", f"{__name__}:MazeEnv", max_episode_steps=80)
gym.register("ReleasedChain-v0", f"{__name__}:ChainEnv", max_episode_steps=12)
