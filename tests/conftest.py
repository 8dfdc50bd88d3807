import random

import gymnasium as gym
import pytest
import torch as th
from stable_baselines3.common.utils import set_random_seed

import sb3_pgfdc as pg
from tests.utils import CorridorEnv

th.set_num_threads(1)
gym.register("Corridor-v0", CorridorEnv, max_episode_steps=40)


@pytest.fixture(autouse=True)
def isolated_cwd(tmp_path, monkeypatch):
    """Run each test in an empty working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def fixed_seed(monkeypatch):
    """Seed the global generators, and the entropy source of unseeded NumPy and Gymnasium generators."""
    set_random_seed(0)
    monkeypatch.setattr("numpy.random.bit_generator.randbits", random.Random(0).getrandbits)


@pytest.fixture
def short_pretraining(monkeypatch):
    """Limit behavior cloning to 3 updates before the first step, in wrappers that use the default config."""
    config = pg.CloningConfig(max_pretraining_updates=3)
    monkeypatch.setattr("sb3_pgfdc.wrappers.cloning_config.DEFAULT_CLONING_CONFIG", config)
