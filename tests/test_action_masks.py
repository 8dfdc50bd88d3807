"""An env with ``action_masks()``, which raises on any masked action."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from sb3_contrib import MaskablePPO

import sb3_pgfdc as pg
from sb3_pgfdc.agent.builder import build_model
from sb3_pgfdc.agent.choices import REWARD_WRAPPERS
from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.cli.main import main

pytestmark = pytest.mark.usefixtures("short_pretraining")
ENV_ID = "StrictMasks-v0"
SHORT_ROLLOUTS = {"n_envs": 2, "n_steps": 8, "batch_size": 16, "n_epochs": 1}


class StrictMaskEnv(gym.Env):
    """Step ``i`` allows only action ``i``. The observation does not reveal the step."""

    action_space = spaces.Discrete(4)

    def __init__(self, is_grid=False):
        self.observation_space = spaces.Box(0, 3, (7, 7, 1), np.uint8) if is_grid else spaces.Box(0, 1, (2,))
        self.observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        self.step_index = 0
        return self.observation_space.sample(), {}

    def action_masks(self):
        return np.arange(4) == self.step_index

    def step(self, action):
        assert action == self.step_index, f"action {action} is masked"
        self.step_index += 1
        is_success = self.step_index == 4
        return self.observation_space.sample(), float(is_success), is_success, False, {"is_success": is_success}


gym.register(ENV_ID, StrictMaskEnv, max_episode_steps=10)


@pytest.fixture
def demo_path():
    pg.record(ENV_ID, "demo.npz", [0, 1, 2, 3], seed=0)
    return "demo.npz"


def test_masks_hold_from_training_to_export(demo_path):
    hyperparams = [f"{key}:{value}" for key, value in SHORT_ROLLOUTS.items()]
    main(["train", ENV_ID, "--demos", demo_path, "-n", "32", "--eval-episodes", "2", "-params", *hyperparams])
    (model_path,) = Path("logs/maskable_ppo").rglob(f"{ENV_ID}.zip")
    assert MaskablePPO.load(model_path).num_timesteps == 32

    main(["evaluate", "logs", "--episodes", "2"])
    assert pg.record(ENV_ID, "agent.npz", "logs", seed=0)[0].acts.tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="requires `action_masks`"):
        pg.load_agent("logs").predict(np.zeros(2, np.float32))
    session = onnxruntime.InferenceSession(pg.export_agent("logs", "agent.onnx"))
    inputs = dict(observation=np.zeros((4, 2), np.float32), state=np.zeros((4, 1), np.float32), action_masks=np.eye(4) > 0)
    assert session.run(["action"], inputs)[0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("reward", REWARD_WRAPPERS)
def test_reward_wrapper_supports_maskable_ppo(reward, demo_path):
    model = build_model(RunConfig(ENV_ID, demos=[demo_path], reward=reward, hyperparams=SHORT_ROLLOUTS, seed=0))
    model.learn(32, callback=pg.IntrinsicRewardCallback())
    assert [episode["r"] for episode in model.ep_info_buffer] == [1.0] * 8


@pytest.mark.parametrize(
    ("is_grid", "policy", "policy_class"),
    [
        (False, "general", pg.AutoMaskablePolicy),
        (True, "general", pg.GridMaskablePolicy),
        (True, None, pg.ObjectMaskablePolicy),
    ],
)
@pytest.mark.parametrize("algo", [None, MaskablePPO])
def test_make_agent_selects_maskable_policy(algo, is_grid, policy, policy_class):
    model = pg.make_agent(lambda: StrictMaskEnv(is_grid), algo=algo, policy=policy)
    assert type(model) is MaskablePPO
    assert type(model.policy) is policy_class


def test_cloning_leaves_invalid_actions_alone():
    """Each training step has one valid action, so cloning these steps has no gradient. Nor has PPO's policy loss."""
    model = build_model(RunConfig(ENV_ID, demos=["none"], policy="general", hyperparams=SHORT_ROLLOUTS, seed=0))
    model.learn(300, callback=pg.IntrinsicRewardCallback())
    assert model.policy.action_net.bias.abs().max() < 1e-6


def test_resuming_recognizes_a_plain_maskable_ppo_zip():
    MaskablePPO("MlpPolicy", gym.make(ENV_ID), n_steps=8, batch_size=8).save("plain.zip")
    hyperparams = [f"{key}:{value}" for key, value in SHORT_ROLLOUTS.items()]
    main(["train", ENV_ID, "-i", "plain.zip", "-n", "16", "--eval-episodes", "2", "-params", *hyperparams])
    (model_path,) = Path("logs/maskable_ppo").rglob(f"{ENV_ID}.zip")
    assert MaskablePPO.load(model_path).num_timesteps == 16


def test_maskable_ppo_requires_masks():
    with pytest.raises(ValueError, match=r"requires an env with discrete actions and action_masks\(\)"):
        pg.make_agent("CartPole-v1", algo="maskable_ppo")
