"""Scoring many steps at once gives an on-policy algorithm the same rollouts as scoring each step."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, ConvertCallback, EveryNTimesteps
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize

import sb3_pgfdc as pg
from sb3_pgfdc.wrappers.pipeline import iter_vec_wrappers
from tests.utils import VECTOR_SPACE, collect_random_episode, load_intrinsic_state, make_small_model, make_test_vec_env

N_ENVS, N_STEPS = 4, 24
GRID_SPACE = spaces.Box(0, 10, (7, 7, 3), np.uint8)
# Updates fall within rollouts, and RE3's memory wraps around.
UPDATE_KWARGS = dict(learn_every=76, n_updates=1, batch_size=8, buffer_size=50)


class RandomEndingEnv(gym.Env):
    """Visits 12 states at random, until a success, a failure or a truncation. ``action_reward`` is paid for action 1."""

    action_space = spaces.Discrete(3)

    def __init__(self, observation_space=VECTOR_SPACE, action_reward=0.0):
        self.observation_space, self.action_reward = observation_space, action_reward
        observation_space.seed(0)
        self.states = [observation_space.sample() for _ in range(12)]

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.states[self.np_random.integers(12)], {}

    def step(self, action):
        state_index, ending = self.np_random.integers(12), self.np_random.integers(30)
        reward = 2.0 * (ending == 0) + self.action_reward * (action == 1)
        return self.states[state_index], reward, ending < 2, ending == 2, {"is_success": ending == 0}

    def action_masks(self):
        return np.ones(3, bool)


class ActionReward(pg.Reward):
    """Scores 1 for action 1, and records the number of rows of each call."""

    scores_rollouts = True

    def setup(self, task):
        self.row_counts = []

    def score(self, batch):
        self.row_counts.append(len(batch))
        return batch.acts == 1


class RolloutRecorder(BaseCallback):
    """Records the rewards and advantages of each rollout, and calls ``on_step(self)`` at each step."""

    def __init__(self, on_step=None):
        super().__init__()
        self.step_function, self.rollouts = on_step, []

    def _on_step(self):
        return self.step_function is None or self.step_function(self) is not False

    def _on_rollout_end(self):
        self.rollouts.append([self.model.rollout_buffer.rewards.copy(), self.model.rollout_buffer.advantages.copy()])


def collect_rollouts(venv, algorithm=PPO, on_step=None, score_rollouts=True):
    """The learning rate is 0, so that rounding errors cannot change an action."""
    recorder, model = RolloutRecorder(on_step), make_small_model(venv, algorithm, n_steps=N_STEPS, learning_rate=0.0)
    has_wrapper = any(isinstance(wrapper, pg.VecIntrinsicReward) for wrapper in iter_vec_wrappers(venv))
    callbacks = [recorder, pg.IntrinsicRewardCallback(score_rollouts=score_rollouts)] if has_wrapper else [recorder]
    model.learn(3 * N_ENVS * N_STEPS, callbacks)
    return np.array(recorder.rollouts)


@pytest.mark.parametrize(
    ("name", "space"),
    [
        *((name, VECTOR_SPACE) for name in ("ICM", "RND", "CRW", "E3B", "RIDE", "NGU", "RE3", "Disagreement", "PseudoCounts")),
        *((name, GRID_SPACE) for name in ("PGfDC", "RIDE", "RND")),
    ],
)
def test_rollout_scoring_matches_step_scoring(name, space):
    kwargs = UPDATE_KWARGS | ({"demos": collect_random_episode(RandomEndingEnv(space))} if name == "PGfDC" else {})
    rollouts = []
    for score_rollouts in (True, False):
        venv = getattr(pg, f"Vec{name}")(make_test_vec_env(RandomEndingEnv, N_ENVS, observation_space=space), **kwargs)
        rollouts.append(collect_rollouts(venv, score_rollouts=score_rollouts))
        assert (venv.trainer.last_step.bonuses is None) == score_rollouts
    assert np.count_nonzero(rollouts[1][:, 0]) > 0.5 * rollouts[1][:, 0].size
    np.testing.assert_allclose(rollouts[0][:, 0], rollouts[1][:, 0], rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(rollouts[0][:, 1], rollouts[1][:, 1], rtol=1e-3, atol=1e-5)


def make_equivalent_envs(wrap=lambda venv: venv, weights=(0.5,)):
    """Return the rewards, an env with one wrapper for each, and an env that pays the same amounts itself."""
    venv, rewards = make_test_vec_env(RandomEndingEnv, N_ENVS), [ActionReward(weight) for weight in weights]
    for reward in rewards:
        venv = pg.VecIntrinsicReward(venv, reward, safe_endings=False)
    return rewards, wrap(venv), wrap(make_test_vec_env(RandomEndingEnv, N_ENVS, action_reward=sum(weights)))


@pytest.mark.parametrize("algorithm", [PPO, A2C, MaskablePPO, RecurrentPPO])
def test_deferred_bonus_equals_env_reward_under_vec_normalize(algorithm):
    (reward,), venv, reference_env = make_equivalent_envs(lambda venv: VecFrameStack(VecNormalize(venv, clip_reward=2), 2))
    np.testing.assert_allclose(collect_rollouts(venv, algorithm), collect_rollouts(reference_env, algorithm), atol=1e-5)
    assert venv.venv.ret_rms.var == pytest.approx(reference_env.venv.ret_rms.var)
    assert reward.row_counts == [N_ENVS * N_STEPS] * 3


@pytest.mark.parametrize("wrap", [lambda venv: venv, VecNormalize])
def test_stacked_wrappers_add_both_bonuses(wrap):
    rewards, venv, reference_env = make_equivalent_envs(wrap, weights=(0.5, 0.25))
    np.testing.assert_allclose(collect_rollouts(venv), collect_rollouts(reference_env), atol=1e-5)
    assert len(rewards[1].row_counts) == 3


class VecSquareReward(VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        return obs, rewards**2, dones, infos


def test_unknown_outer_wrapper_receives_each_bonus():
    _, venv, reference_env = make_equivalent_envs(VecSquareReward)
    np.testing.assert_allclose(collect_rollouts(venv), collect_rollouts(reference_env), atol=1e-5)


def test_evaluation_on_training_env_keeps_deferred_bonuses():
    def evaluate_once(callback):
        if callback.n_calls == 10:
            evaluate_policy(callback.model, callback.training_env, N_ENVS)

    deferred, immediate = (
        collect_rollouts(make_equivalent_envs(VecNormalize)[1], on_step=evaluate_once, score_rollouts=score_rollouts)
        for score_rollouts in (True, False)
    )
    np.testing.assert_allclose(deferred, immediate, atol=1e-5)


def test_stopping_within_rollout_updates_normalization():
    _, venv, reference_env = make_equivalent_envs(VecNormalize)
    for env in (venv, reference_env):
        collect_rollouts(env, on_step=lambda callback: callback.n_calls < 10)
    assert venv.ret_rms.var == pytest.approx(reference_env.ret_rms.var)


def test_checkpoint_within_rollout_includes_all_steps():
    added_counts = []

    def read_state(callback):
        added_counts.append(load_intrinsic_state(callback.model)["re3"]["reward"]["added"])
        return callback.n_calls < 3

    collect_rollouts(pg.VecRE3(make_test_vec_env(RandomEndingEnv, N_ENVS)), on_step=read_state)
    assert added_counts == [N_ENVS, 2 * N_ENVS, 3 * N_ENVS]


def test_subclass_that_overrides_score_receives_single_steps():
    class DoubledReward(ActionReward):
        def score(self, batch):
            return 2 * super().score(batch)

    reward = DoubledReward()
    collect_rollouts(pg.VecIntrinsicReward(make_test_vec_env(RandomEndingEnv, N_ENVS), reward))
    assert set(reward.row_counts) == {N_ENVS}


@pytest.mark.parametrize(
    ("make_callback", "expected_row_count"),
    [
        (lambda: CheckpointCallback(10**6, "."), N_ENVS * N_STEPS),
        (RolloutRecorder, N_ENVS),
        (lambda: EveryNTimesteps(8, RolloutRecorder()), N_ENVS),
        (lambda: ConvertCallback(lambda locals_, globals_: True), N_ENVS),
    ],
)
def test_default_scores_each_step_if_a_custom_callback_might_read_it(make_callback, expected_row_count):
    (reward,), venv, _ = make_equivalent_envs()
    make_small_model(venv, n_steps=N_STEPS).learn(1, [pg.IntrinsicRewardCallback(), make_callback()])
    assert set(reward.row_counts) == {expected_row_count}


def test_off_policy_algorithm_receives_single_steps():
    (reward,), venv, _ = make_equivalent_envs()
    make_small_model(venv, DQN).learn(32, pg.IntrinsicRewardCallback())
    assert set(reward.row_counts) == {N_ENVS}


def test_re3_scores_rollout_by_formula_with_large_memory():
    reward, buffer_size = pg.RE3(features=3, buffer_size=900), 900
    reward.setup(pg.Task(VECTOR_SPACE, spaces.Discrete(3), N_ENVS, None, th.device("cpu"), np.random.default_rng(0)))
    reward.net = th.nn.Identity()
    obs = np.random.default_rng(0).uniform(-1, 1, (1500, 3)).astype(np.float32)
    flags = np.zeros(len(obs), bool)
    scores = reward.score(pg.Transitions(obs, flags, obs, flags, flags, flags, flags))

    expected = np.zeros(len(obs))
    for index in range(2 * N_ENVS, len(obs)):
        step_start = index - index % N_ENVS
        distances = np.linalg.norm(obs[max(step_start - buffer_size, 0) : step_start] - obs[index], axis=1)
        expected[index] = np.log1p(np.sort(distances)[4])
    np.testing.assert_allclose(scores, expected, atol=1e-4)
