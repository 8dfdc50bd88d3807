"""Demonstrations in the batches of off-policy algorithms, and HER together with bonuses."""

import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, CrossQ
from stable_baselines3 import DQN, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack, VecNormalize

import sb3_pgfdc as pg
from sb3_pgfdc.demos.recording.collection import collect_episode
from tests.utils import CounterEnv, make_test_vec_env, train_model

# Demonstrations of ChainEnv have this value in obs[1], and the agent's observations have 0.
DEMO_MARKER = 1
NO_UPDATES = dict(learning_starts=10**6)


class ChainEnv(gym.Env):
    """``obs[0]`` counts the steps, whatever the actions. Step ``i`` has ``rewards[i]``, and the last one terminates."""

    observation_space = spaces.Box(0, 200, (2,))

    def __init__(self, rewards=(-1, -1, -1, 5), continuous=False):
        self.rewards = rewards
        self.action_space = spaces.Box(-2, 2, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.step_count = 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.step_count += 1
        terminated = self.step_count == len(self.rewards)
        return np.float32([self.step_count, 0]), self.rewards[self.step_count - 1], terminated, False, {}


class ActionCostEnv(BitFlippingEnv):
    """Subtracts ``info["cost"]`` in ``compute_reward``. With ``uses_default``, a missing key counts as 0."""

    def __init__(self, uses_default=False):
        super().__init__(4)
        self.uses_default = uses_default

    def step(self, action):
        obs, reward, terminated, truncated, info = super().step(action)
        return obs, reward - 0.5, terminated, truncated, info | {"cost": 0.5}

    def compute_reward(self, achieved_goal, desired_goal, infos):
        rewards = super().compute_reward(achieved_goal, desired_goal, infos)
        if infos is None:
            return rewards
        return rewards - np.array([info.get("cost", 0) if self.uses_default else info["cost"] for info in infos])


def make_chain_demo(length=4, continuous=False, **fields):
    obs = np.float32([[step, DEMO_MARKER] for step in range(length + 1)])
    actions = np.ones((length, 1), np.float32) if continuous else np.ones(length, int)
    return pg.Episode(obs, actions, **{"rews": np.array([-1.0] * (length - 1) + [5])} | fields)


def collect_bit_flipping_demo(env):
    return collect_episode(env, lambda obs: int(np.argmax(obs["achieved_goal"] != obs["desired_goal"])), 1)


def make_replay_env(demos, env_class=ChainEnv, n_envs=2, demo_batch_fraction=0.25, **env_kwargs):
    venv = make_test_vec_env(env_class, n_envs, **env_kwargs)
    return pg.VecIntrinsicReward(venv, demos=demos, replay_demos=True, demo_batch_fraction=demo_batch_fraction)


def count_demo_rows(model, batch_size=64):
    return int((model.replay_buffer.sample(batch_size).observations[:, 1] == DEMO_MARKER).sum())


def sample_demo_transitions(model):
    """Return the distinct ``(step, next step, reward, done)`` among the demonstration rows of a large batch."""
    batch = model.replay_buffer.sample(1000)
    rows = np.c_[batch.observations[:, 0], batch.next_observations[:, 0], batch.rewards, batch.dones]
    return sorted(set(map(tuple, rows[batch.observations[:, 1].numpy() == DEMO_MARKER].tolist())))


@pytest.mark.parametrize("algorithm", [DQN, QRDQN, SAC, TD3, TQC, CrossQ])
def test_replay_fixed_fraction_after_buffer_wraps(algorithm, short_pretraining):
    """With only the wrapper and the callback, a quarter of each batch is demonstrations, also once the ring is full."""
    continuous = algorithm not in (DQN, QRDQN)
    env = pg.VecPGfDCPlus(make_test_vec_env(ChainEnv, continuous=continuous), make_chain_demo(continuous=continuous))
    model = train_model(env, 48, algorithm, buffer_size=16, n_steps=1, learning_starts=40)
    assert model.replay_buffer.full
    assert count_demo_rows(model) == 16
    assert sample_demo_transitions(model) == [(0, 1, -1, 0), (1, 2, -1, 0), (2, 3, -1, 0), (3, 4, 5, 1)]


@pytest.mark.parametrize(("fraction", "batch_size", "expected_count"), [(0.5, 64, 32), (0.01, 8, 1), (0.9, 8, 7)])
def test_replay_demo_batch_fraction(fraction, batch_size, expected_count):
    """The fraction is rounded to rows, and to at least one."""
    model = train_model(make_replay_env(make_chain_demo(), demo_batch_fraction=fraction), 16, DQN)
    assert len(model.replay_buffer.sample(batch_size).actions) == batch_size
    assert count_demo_rows(model, batch_size) == expected_count


def test_replay_keeps_demos_that_exceed_buffer_size():
    """25 episodes of 200 steps are all stored, beside an agent's buffer of 200 steps."""
    model = train_model(make_replay_env([make_chain_demo(200)] * 25), 16, DQN)
    assert model.replay_buffer.demo_step_count == 5000


def test_replay_n_step_returns():
    """Demonstrations get the model's n-step returns, which stop at the end of each episode."""
    model = train_model(make_replay_env([make_chain_demo()] * 2), 32, DQN, n_steps=3, gamma=0.5)
    expected = [(0, 3, -1 - 0.5 - 0.25, 0), (1, 4, -1 - 0.5 + 1.25, 1), (2, 4, -1 + 2.5, 1), (3, 4, 5, 1)]
    assert sample_demo_transitions(model) == expected
    batch = model.replay_buffer.sample(200)
    step_counts = batch.next_observations[:, 0] - batch.observations[:, 0]
    assert batch.discounts.ravel().tolist() == (0.5**step_counts).tolist()


def test_replay_frame_stack_and_normalization():
    """Demonstrations are stacked like the agent's observations, and normalized with the current statistics."""
    demo = collect_episode(CounterEnv(), [1, 0, 1], 0)
    env = VecNormalize(VecFrameStack(make_replay_env(demo, CounterEnv, 1), 2))
    buffer = train_model(env, 8, DQN).replay_buffer
    assert buffer.demo_buffer.observations[:3, 0].tolist() == [[0, 0], [0, 1], [1, 2]] == buffer.observations[:3, 0].tolist()
    assert buffer.demo_buffer.next_observations[:3, 0].tolist() == [[0, 1], [1, 2], [2, 3]]
    assert buffer.demo_buffer.actions[:3].ravel().tolist() == [1, 0, 1]
    batch = buffer.sample(200, env)
    assert not batch.dones.any()
    assert batch.rewards.numpy() == pytest.approx(1 / env.ret_rms.var**0.5, rel=1e-4)
    raw_obs = env.unnormalize_obs(batch.observations[:50].numpy()).round(3)
    assert set(map(tuple, raw_obs.tolist())) == {(0, 0), (0, 1), (1, 2)}


def test_replay_scales_continuous_actions():
    """The action 1 of Box(-2, 2) is stored as 0.5, as SB3 stores the agent's."""
    model = train_model(make_replay_env(make_chain_demo(continuous=True), continuous=True), 16, SAC)
    assert model.replay_buffer.sample(16).actions[:4].ravel().tolist() == [0.5] * 4


@pytest.mark.parametrize("loads_buffer", [False, True])
def test_replay_after_resume(loads_buffer):
    """The saved buffer is a stock one, and each learn() has the demonstrations exactly once."""
    model = train_model(make_replay_env(make_chain_demo()), 32, DQN)
    model.save("model")
    model.save_replay_buffer("buffer.pkl")
    assert b"sb3_pgfdc" not in Path("buffer.pkl").read_bytes()
    model = DQN.load("model", make_replay_env(make_chain_demo()))
    if loads_buffer:
        model.load_replay_buffer("buffer.pkl")
    for _ in range(2):
        model.learn(16, pg.IntrinsicRewardCallback(), reset_num_timesteps=False)
    assert model.replay_buffer.pos == (32 if loads_buffer else 16)
    assert model.replay_buffer.demo_step_count == 4
    assert count_demo_rows(model) == 16


def test_replay_custom_buffer_classes():
    """A custom buffer gets demonstrations unless it stores them itself. Samples with other fields are rejected."""

    class CustomBuffer(ReplayBuffer):
        pass

    class SelfContainedBuffer(ReplayBuffer):
        stores_demonstrations = True

    class WeightedSamples(NamedTuple):
        weights: np.ndarray

    class WeightedBuffer(ReplayBuffer):
        def sample(self, batch_size, env=None):
            return WeightedSamples(np.ones(batch_size))

    def train_with_buffer(buffer_class):
        return train_model(make_replay_env(make_chain_demo()), 32, DQN, replay_buffer_class=buffer_class)

    assert count_demo_rows(train_with_buffer(CustomBuffer)) == 16
    assert type(train_with_buffer(SelfContainedBuffer).replay_buffer) is SelfContainedBuffer
    with pytest.raises(ValueError, match=r"WeightedSamples.*replay_demos=False"):
        train_with_buffer(WeightedBuffer)


@pytest.mark.parametrize(("terminal", "expected_last"), [(True, (3, 3, 5, 1)), (False, (2, 3, -1, 0))])
def test_replay_without_final_observation(terminal, expected_last):
    """The last step is kept only if no value is bootstrapped from its placeholder observation."""
    demo = make_chain_demo(terminal=terminal, has_final_obs=False)
    demo.obs[-1] = demo.obs[-2]
    assert sample_demo_transitions(train_model(make_replay_env(demo), 16, DQN))[-1] == expected_last


def test_replay_infers_missing_rewards():
    """The step reward and the success reward of the agent's episodes label the demonstration, also after a resume."""
    expected = [(0, 1, -1, 0), (1, 2, -1, 0), (2, 3, -1, 0), (3, 4, 5, 1)]
    model = train_model(make_replay_env(make_chain_demo(rews=None)), 64, DQN)
    assert sample_demo_transitions(model) == expected
    logs = model.env.trainer.hooks["replay"].on_rollout_start()
    assert logs == {"demo_steps": 4, "inferred_step_reward": -1, "inferred_success_reward": 5}
    model.save("model")
    model = DQN.load("model", make_replay_env(make_chain_demo(rews=None))).learn(0, pg.IntrinsicRewardCallback())
    assert sample_demo_transitions(model) == expected


def test_replay_omits_last_step_until_first_success():
    """Before any episode has succeeded, only the step reward is known."""
    model = train_model(make_replay_env(make_chain_demo(rews=None), rewards=[-1] * 100 + [5]), 64, DQN)
    assert sample_demo_transitions(model) == [(0, 1, -1, 0), (1, 2, -1, 0), (2, 3, -1, 0)]


@pytest.mark.parametrize(
    "rewards", [np.linspace(-1, -2, 20), [0, 0, 0, 1, 0, 0, 1], [-1, 10, 10, 10, 10]], ids=["dense", "subtasks", "held_goal"]
)
def test_replay_does_not_guess_other_rewards(rewards):
    """Without a constant step reward, demonstrations without rewards are not replayed, and a warning says so."""
    with pytest.warns(UserWarning, match="1 of 1 demonstrations are not in the replay buffer"):
        model = train_model(make_replay_env(make_chain_demo(rews=None), n_envs=8, rewards=rewards), 1400, DQN, **NO_UPDATES)
    assert count_demo_rows(model) == 0


@pytest.mark.parametrize("has_final_obs", [True, False])
def test_replay_uses_compute_reward(has_final_obs):
    """A goal env computes the missing rewards, but not from a placeholder observation."""
    demo = collect_bit_flipping_demo(BitFlippingEnv(12))
    obs = demo.obs if has_final_obs else {key: array[:-1] for key, array in demo.obs.items()}
    model = train_model(make_replay_env({"obs": obs, "acts": demo.acts}, BitFlippingEnv, n_bits=12), 2, DQN)
    buffer = model.replay_buffer.demo_buffer
    assert buffer.rewards[: buffer.pos, 0].tolist() == [-1] * (len(demo) - 1) + [0] * has_final_obs
    assert model.replay_buffer.sample(400).dones[:100].any() == has_final_obs


def test_her_relabels_demonstrations():
    """Demonstrations get hindsight goals and no bonus, and fill the batch until the agent completes an episode."""
    demo = replace(collect_bit_flipping_demo(BitFlippingEnv(12)), rews=None)
    env = pg.VecPGfDCPlus(make_test_vec_env(BitFlippingEnv, n_bits=12), demo, cloning=False)
    model = train_model(env, 16, DQN, replay_buffer_class=HerReplayBuffer, learning_starts=0)
    batch = model.replay_buffer.sample(200)
    is_reached = (batch.next_observations["achieved_goal"] == batch.next_observations["desired_goal"]).all(1)
    assert len(batch.observations["desired_goal"].unique(dim=0)) == len(demo)
    assert batch.rewards.ravel().tolist() == (is_reached.float() - 1).tolist()
    assert type(pickle.loads(pickle.dumps(model.replay_buffer))) is HerReplayBuffer


def test_her_keeps_bonus_of_relabeled_step():
    """The bonus is added to the reward for the new goal."""
    env = pg.VecConstant(make_test_vec_env(BitFlippingEnv, n_bits=4), weight=0.25, safe_endings=False)
    batch = train_model(env, 64, DQN, replay_buffer_class=HerReplayBuffer, **NO_UPDATES).replay_buffer.sample(200)
    is_reached = (batch.next_observations["achieved_goal"] == batch.next_observations["desired_goal"]).all(1)
    assert is_reached.any()
    assert batch.rewards.ravel().tolist() == (is_reached.float() - 0.75).tolist()


@pytest.mark.parametrize("vec_env_class", [DummyVecEnv, partial(SubprocVecEnv, start_method="fork")])
@pytest.mark.parametrize("uses_default", [False, True])
def test_her_compute_reward_reads_info(uses_default, vec_env_class):
    """Every sampled reward includes the cost from ``info``. Demonstrations have no infos, so they keep their own goal."""
    demo = collect_bit_flipping_demo(ActionCostEnv())
    env = make_replay_env(demo, ActionCostEnv, vec_env_cls=vec_env_class, uses_default=uses_default)
    model = train_model(env, 48, DQN, replay_buffer_class=HerReplayBuffer, replay_buffer_kwargs={"copy_info_dict": True})
    batch = model.replay_buffer.sample(200)
    env.close()
    is_reached = (batch.next_observations["achieved_goal"] == batch.next_observations["desired_goal"]).all(1)
    assert batch.rewards.ravel().tolist() == (is_reached.float() - 1.5).tolist()
    assert (batch.observations["desired_goal"][:50].numpy() == demo.obs["desired_goal"][0]).all()
