"""Minimal robots and a minimal game, each with a scripted demonstrator."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from numpy.linalg import norm

import sb3_pgfdc as pg
from sb3_pgfdc.agent.inference import Agent
from sb3_pgfdc.common.transitions import concatenate_obs, map_obs
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.teachers.registry import find_teacher

RIGHT, DOWN, LEFT, UP = range(4)


class CraneEnv(gym.Env):
    """
    3-D pick and place. Observation: noise [0:2], goal [2:5], end effector [5:8], grasp flag [8], box [9:12].

    :param scale: Factor on the observation
    :param is_relative: Whether the goal and the box are relative to the end effector
    """

    observation_space = spaces.Box(-np.inf, np.inf, (12,), np.float64)
    action_space = spaces.Box(-2, 2, (4,))

    def __init__(self, scale=1.0, is_relative=False):
        self.scale, self.is_relative = scale, is_relative

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.is_grasping, self.step_count = np.array([0.5, 0.5, 0.6]), False, 0
        self.box = self.np_random.uniform([0.2, 0.2, 0.3], [0.8, 0.4, 0.3])
        self.goal = self.np_random.uniform([0.2, 0.6, 0.4], [0.8, 0.8, 0.6])
        return self._get_obs(), {}

    def _get_obs(self):
        origin, noise = self.position * self.is_relative, self.np_random.normal(size=2)
        return self.scale * np.r_[noise, self.goal - origin, self.position, self.is_grasping, self.box - origin]

    def step(self, action):
        self.is_grasping = action[3] > 0 and (self.is_grasping or norm(self.position - self.box) < 0.03)
        displacement = 0.02 * np.clip(action[:3], -2, 2)
        self.position, self.box = self.position + displacement, self.box + displacement * self.is_grasping
        self.step_count += 1
        is_success = bool(norm(self.box - self.goal) < 0.03)
        return self._get_obs(), float(is_success), is_success, self.step_count == 100, {"is_success": is_success}

    def get_scripted_action(self, obs, speed=1.0):
        error = self.goal - self.box if self.is_grasping else self.box - self.position
        gripper_action = 2 if self.is_grasping or norm(error) < 0.005 else -2
        return np.float32([*(50 * error * min(1, 0.03 * speed / (norm(error) + 1e-9))), gripper_action])


gym.register("Crane-v0", CraneEnv, max_episode_steps=100)


class WallMazeEnv(gym.Env):
    """2-D navigation with a wall at x = 0.5 below y = 0.7. Observation: position [0:2], goal [2:4]."""

    observation_space = spaces.Box(-1, 1, (4,), np.float64)
    action_space = spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = (self.np_random.uniform([x, 0.05], [x + 0.3, 0.95]) for x in (0.05, 0.65))
        self.step_count = 0
        return np.r_[self.position, self.goal], {}

    def step(self, action):
        target = np.clip(self.position + 0.04 * np.clip(action, -1, 1), 0, 1)
        self.position = self.position if abs(target[0] - 0.5) < 0.05 and target[1] < 0.7 else target
        self.step_count += 1
        is_success = bool(norm(self.position - self.goal) < 0.06)
        return np.r_[self.position, self.goal], float(is_success), is_success, self.step_count == 80, {}

    def get_scripted_action(self, obs):
        is_behind_wall = obs[0] < 0.44 and obs[1] < 0.78
        error = np.array([0.4, 0.8] if is_behind_wall else [0.6, 0.8] if obs[0] < 0.57 else self.goal) - self.position
        return np.float32(error / norm(error))


class ChaseEnv(gym.Env):
    """
    A game in pixels: a dim player moves toward a coin by random step sizes, below a bright, irrelevant bird.

    :param has_random_coin: Whether the coin's position differs between episodes
    """

    observation_space = spaces.Box(0, 255, (48, 48, 3), np.uint8)
    action_space = spaces.Discrete(4)

    def __init__(self, has_random_coin=False):
        self.has_random_coin = has_random_coin

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.player, self.bird_phase, self.step_count = np.array([10, 2]), self.np_random.integers(8), 0
        self.coin = self.np_random.integers(10, 44, 2) if self.has_random_coin else np.array([42, 42])
        return self.draw_frame(self.player, self.bird_phase), {}

    def draw_frame(self, player, bird_phase):
        frame = np.full((48, 48, 3), 30, np.uint8)
        for (y, x), color in ((self.coin, (200, 200, 0)), ((1, 4 * (bird_phase % 8)), 255), (player, (80, 30, 30))):
            frame[y : y + 4, x : x + 4] = color
        return frame

    def step(self, action):
        displacement = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)][action]) * self.np_random.integers(1, 4)
        self.player = (self.player + displacement).clip([8, 0], 44)
        self.bird_phase, self.step_count = self.bird_phase + 1, self.step_count + 1
        is_success = bool(np.abs(self.player - self.coin).max() < 4)
        return self.draw_frame(self.player, self.bird_phase), float(is_success), is_success, self.step_count == 70, {}

    def get_scripted_action(self, obs):
        return RIGHT if self.player[1] < self.coin[1] - 1 else DOWN


def collect_scripted_episode(env, seed=0, **script_kwargs):
    return collect_episode(env, lambda obs: env.get_scripted_action(obs, **script_kwargs), seed)


def get_initial_observations(env):
    return concatenate_obs([map_obs(lambda part: part[None], env.reset(seed=seed)[0]) for seed in range(8)])


def make_untrained_agent(env, *demos, **teacher_kwargs):
    """Create an agent whose teacher, if any applies, has seen only ``demos``."""
    both_spaces = env.observation_space, env.action_space
    policy = pg.GuidedPolicy(*both_spaces, lambda _: 0.0, net_arch=[8], teacher_kwargs=teacher_kwargs)
    policy.set_teacher(find_teacher(*both_spaces, demos, get_initial_observations(env), policy.teacher_config))
    return Agent(policy)


def collect_agent_episode(env, agent, seed):
    agent.reset()
    return collect_episode(env, agent.predict, seed)


def count_successes(env, agent, n_episodes=10):
    return sum(collect_agent_episode(env, agent, 500 + index).rews.sum() > 0 for index in range(n_episodes))
