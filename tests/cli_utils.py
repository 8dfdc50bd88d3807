"""Envs and helpers for the tests of the command line. The env ids name this module, as a user's ids name theirs."""

import os
import runpy
import sys
from pathlib import Path
from typing import ClassVar
from unittest.mock import patch

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import sb3_pgfdc as pg
from sb3_pgfdc.cli.main import main

SOLUTION = [1, 1, 0, 0, 1, 1]
SEQUENCE_ID, SCRIPTED_ID, CUE_ID = (f"{__name__}:{name}-v0" for name in ("Sequence", "Scripted", "Cue"))
# One PPO rollout of 8 steps, for tests whose result does not depend on learning.
MINIMAL_RUN = ("-n", 8, "--seed", 0, "--eval-episodes", 2, "-params", "n_envs:1", "n_steps:8", "batch_size:8")


class SequenceEnv(gym.Env):
    """Only ``SOLUTION`` succeeds. The observations are offset, so a policy must standardize them."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 5}
    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)
    instance_count = 0

    def __init__(self, render_mode=None, fault=None, goal_reward=1.0):
        """At the 20th step, ``fault`` is sent as a signal, or returned as the reward if it is "nan"."""
        self.render_mode, self.fault, self.goal_reward, self.step_count = render_mode, fault, goal_reward, 0
        SequenceEnv.instance_count += 1

    def reset(self, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed)  # Rejects seeds from 2**32 on.
        self.position = 0
        return np.float32([5000]), {}

    def step(self, action):
        self.step_count += 1
        fault = self.fault if self.step_count == 20 else None
        if isinstance(fault, int):
            os.kill(os.getpid(), fault)
        is_correct = action == SOLUTION[self.position]
        self.position += int(is_correct)
        is_success = self.position == len(SOLUTION)
        reward = np.nan if fault == "nan" else self.goal_reward * is_success
        return np.float32([5000 + self.position]), reward, is_success or not is_correct, False, {"is_success": is_success}

    def render(self):
        return np.full((9, 9, 3), 40 * self.position, np.uint8)


class ScriptedEnv(gym.Env):
    """Return ``rewards`` and ``infos`` in order, whatever the actions."""

    observation_space, action_space = spaces.Box(0, 100, (1,)), spaces.Discrete(2)

    def __init__(self, rewards=(0, 0, 1), infos=None, terminates=True):
        self.rewards, self.infos, self.terminates = rewards, infos or [{}] * len(rewards), terminates

    def reset(self, seed=None, options=None):
        self.index = -1
        return np.float32([0]), {}

    def step(self, action):
        self.index += 1
        is_last = self.index + 1 == len(self.rewards)
        flags = is_last and self.terminates, is_last and not self.terminates
        return np.float32([self.index + 1]), float(self.rewards[self.index]), *flags, dict(self.infos[self.index])


class CueEnv(gym.Env):
    """One step. The observation is 100 or 102, and determines the correct action, which is the only one unmasked."""

    observation_space, action_space = spaces.Box(0, 200, (1,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return np.float32([100 + 2 * self.cue]), {}

    def step(self, action):
        is_correct = bool(action == self.cue)
        return np.float32([100 + 2 * self.cue]), float(is_correct), True, False, {"is_success": is_correct}

    def action_masks(self):
        return np.arange(2) == self.cue


class ScaleReward(gym.RewardWrapper):
    def __init__(self, env, factor=2):
        super().__init__(env)
        self.factor = factor

    def reward(self, reward):
        return self.factor * reward


gym.register("Sequence-v0", SequenceEnv, max_episode_steps=20)
gym.register("Scripted-v0", ScriptedEnv, max_episode_steps=20)
gym.register("Cue-v0", CueEnv, max_episode_steps=20)


def run_cli(*args):
    main(list(map(str, args)))


def run_zoo_script(script, *args):
    """Run a script of RL Zoo in this process."""
    sys.modules.pop(f"rl_zoo3.{script}", None)
    with patch.object(sys, "argv", [script, *map(str, args)]), patch.dict(os.environ, SDL_VIDEODRIVER="dummy"):
        runpy.run_module(f"rl_zoo3.{script}", run_name="__main__")


def record_sequence_demo(path="demo.npz"):
    pg.record(SequenceEnv(), path, SOLUTION, overwrite=True)
    return path


def format_env_kwargs(**kwargs):
    return "--env-kwargs", *(f"{key}:{value!r}" for key, value in kwargs.items())


def load_evaluations(directory="logs"):
    (path,) = Path(directory).rglob("evaluations.npz")
    with np.load(path) as arrays:
        return dict(arrays)


def get_table_row(output, label):
    """Return the success rate, the return and the episode length in the last row of a summary that starts with ``label``."""
    return [line for line in output.splitlines() if line.startswith(f"  {label}")][-1].split()[-3:]
