"""Six exploration rewards against their formulas in NumPy, and the automatic weight of curiosity rewards."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN, PPO
from torch import nn

import sb3_pgfdc as pg
from tests.utils import (
    EXPLORATION_REWARD_NAMES,
    FAST_UPDATE_KWARGS,
    VECTOR_SPACE,
    RandomObservationEnv,
    make_small_model,
    make_test_vec_env,
    make_transitions,
    setup_reward,
    train_model,
)

N_ENVS = 3


def make_identity_reward(reward_class, **kwargs):
    """Create a reward whose features are the observation itself."""
    reward = reward_class(features=3, **kwargs)
    reward.setup(pg.Task(VECTOR_SPACE, spaces.Discrete(3), N_ENVS, None, th.device("cpu"), np.random.default_rng(0)))
    if hasattr(reward.net, "embedding"):
        reward.net.embedding = nn.Identity()
    else:
        reward.net = nn.Identity()
    return reward


def iterate_random_walk(reward, seed):
    """Yield the scores of each of 60 steps, and the observations of each current episode including the next one."""
    rng = np.random.default_rng(seed)
    states = rng.uniform(-1, 1, (15, 3)).astype(np.float32)
    episodes = [[state] for state in states[:N_ENVS]]
    for _ in range(60):
        next_obs, dones = states[rng.integers(len(states), size=N_ENVS)], rng.random(N_ENVS) < 0.04
        with th.no_grad():
            scores = reward.score(make_transitions([episode[-1] for episode in episodes], [0] * N_ENVS, next_obs, dones))
        episodes = [[*episode, obs] for episode, obs in zip(episodes, next_obs, strict=True)]
        yield scores.numpy(), [np.array(episode, float) for episode in episodes]
        episodes = [[states[0]] if done else episode for episode, done in zip(episodes, dones, strict=True)]


@pytest.mark.parametrize("seed", range(3))
def test_e3b_matches_formula(seed):
    for scores, episodes in iterate_random_walk(make_identity_reward(pg.E3B), seed):
        expected = [obs[-1] @ np.linalg.solve(0.1 * np.eye(3) + obs[:-1].T @ obs[:-1], obs[-1]) for obs in episodes]
        assert scores == pytest.approx(expected, rel=1e-4)


def compute_pseudo_count_scores(episodes, distance_history):
    """Compute NGU's episodic reward, and append the squared distances of this step to ``distance_history``."""
    squared_distances = [np.sort(np.sum((obs[:-1] - obs[-1]) ** 2, axis=1))[:10] for obs in episodes]
    distance_history.extend(np.concatenate(squared_distances))
    kernels = [1e-4 / (np.maximum(row / np.mean(distance_history) - 0.008, 0) + 1e-4) for row in squared_distances]
    return np.array([1 / (np.sqrt(kernel.sum()) + 0.001) for kernel in kernels])


@pytest.mark.parametrize("seed", range(3))
def test_pseudo_counts_match_formula(seed):
    distance_history = []
    for scores, episodes in iterate_random_walk(make_identity_reward(pg.PseudoCounts), seed):
        assert scores == pytest.approx(compute_pseudo_count_scores(episodes, distance_history), rel=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_ride_matches_formula(seed):
    for scores, episodes in iterate_random_walk(make_identity_reward(pg.RIDE), seed):
        expected = [np.linalg.norm(obs[-1] - obs[-2]) / np.sqrt((obs == obs[-1]).all(1).sum()) for obs in episodes]
        assert scores == pytest.approx(expected, rel=1e-5)


def test_ride_discounts_by_square_root_of_visit_count():
    ride, scores = setup_reward(pg.RIDE(), spaces.Discrete(2)), []
    for _ in range(25):
        scores.append(ride.score(make_transitions([0], [0], [1])).item())
        ride.score(make_transitions([1], [0], [0]))
    assert [scores[0] / scores[count - 1] for count in (4, 9, 25)] == pytest.approx([2, 3, 5])


def test_ride_loads_state_with_pseudo_count_statistics():
    previous, ride = setup_reward(pg.PseudoCounts()), setup_reward(pg.RIDE())
    previous.learn(make_transitions(np.eye(3, dtype=np.float32), [0, 1, 2], -np.eye(3, dtype=np.float32)))
    ride.load_state_dict(previous.state_dict())
    th.testing.assert_close(ride.net.state_dict(), previous.net.state_dict())


def test_ngu_matches_formula():
    ngu, distance_history, errors = make_identity_reward(pg.NGU), [], []
    ngu.rnd.compute_errors = lambda batch: th.tensor(np.exp(6 * batch.next_obs[:, 0]))
    for scores, episodes in iterate_random_walk(ngu, 0):
        errors += [np.exp(6 * obs[-1, 0]) for obs in episodes]
        multipliers = np.clip(1 + (errors[-N_ENVS:] - np.mean(errors)) / np.std(errors), 1, 5)
        assert scores == pytest.approx(multipliers * compute_pseudo_count_scores(episodes, distance_history), rel=1e-2)


def test_re3_matches_formula():
    visited = []
    for scores, episodes in iterate_random_walk(make_identity_reward(pg.RE3, buffer_size=20), 0):
        distances = [sorted(np.linalg.norm(obs[-1] - other) for other in visited[-20:]) for obs in episodes]
        assert scores == pytest.approx([np.log(1 + row[4]) if len(row) > 4 else 0 for row in distances], abs=1e-5)
        visited += [obs[-1] for obs in episodes]


def test_disagreement_is_ensemble_variance_and_decreases_with_training():
    reward = make_identity_reward(pg.Disagreement)
    training_batch, novel_batch = (
        make_transitions(np.float32([[x, 0, 0]] * 8), [0] * 8, np.float32([[0, x, 0]] * 8)) for x in (1, -1)
    )
    for _ in range(150):
        reward.learn(training_batch)
    assert reward.score(training_batch)[0] < reward.score(novel_batch)[0] / 20

    for prediction, model in zip((0, 0, 2, 2), reward.ensemble, strict=True):
        nn.init.zeros_(model[-1].weight)
        nn.init.constant_(model[-1].bias, prediction)
    assert reward.score(novel_batch).tolist() == pytest.approx([4 / 3] * 8)


class ScaledReward(pg.Reward):
    curious, auto_weight = True, 0.01

    def __init__(self, scale):
        super().__init__(None)
        self.scale = scale

    def score(self, batch):
        return self.scale * np.abs(batch.next_obs[:, 0])


def collect_bonuses(score_scale, terminal_reward=0, n_steps=200):
    """Return the bonuses of the four non-terminal steps of each episode."""
    venv = make_test_vec_env(RandomObservationEnv, 1, terminal_reward=terminal_reward)
    venv = pg.VecIntrinsicReward(venv, ScaledReward(score_scale), safe_endings=False)
    model = train_model(venv, n_steps, DQN, buffer_size=n_steps, learning_starts=n_steps)
    return model.replay_buffer.rewards.reshape(-1, 5)[:, :4]


def test_auto_weight_normalizes_score():
    bonuses = collect_bonuses(1e4)
    assert collect_bonuses(1e-6) == pytest.approx(bonuses, rel=1e-4)
    assert np.sqrt(np.mean(bonuses**2)) == pytest.approx(0.01, rel=0.15)


def test_auto_weight_scales_with_task_reward_and_anneals():
    """After 50 of the 100 episodes in the success window the bonus is halved, and after 100 it is zero."""
    failure_bonuses, success_bonuses = collect_bonuses(1, 0, 600), collect_bonuses(1, 7, 600)
    assert success_bonuses[50] == pytest.approx(7 * failure_bonuses[50] / 2, rel=1e-4)
    assert not success_bonuses[100:].any()


@pytest.mark.parametrize("name", EXPLORATION_REWARD_NAMES)
def test_loaded_model_restores_reward(name):
    wrapper_class, kwargs = getattr(pg, f"Vec{name}"), FAST_UPDATE_KWARGS | {"learn_every": 24}
    original_env, restored_env = (wrapper_class(make_test_vec_env(RandomObservationEnv), **kwargs) for _ in range(2))
    train_model(original_env, 32).save("model")
    PPO.load("model", restored_env).learn(0, callback=pg.IntrinsicRewardCallback())
    original_env.rewards[0].reset()
    batch = make_transitions(np.float32([[1, 0, 0]] * 2), [0, 1], np.float32([[0, 1, 0]] * 2))
    with th.no_grad():
        assert restored_env.rewards[0].score(batch).tolist() == original_env.rewards[0].score(batch).tolist()


def test_asynchronous_learning_preserves_scoring_statistics():
    """An episode of 5 steps contributes 1 + 2 + 3 + 4 + 5 distances, which is 3 per step."""
    venv = pg.VecNGU(make_test_vec_env(RandomObservationEnv), **FAST_UPDATE_KWARGS)
    make_small_model(venv).learn(400, callback=pg.IntrinsicRewardCallback(asynchronous=True))
    ngu = venv.rewards[0]
    assert ngu.optimizer.state
    assert ngu.rnd.optimizer.state
    assert ngu.distance_count == 400 * 3
    assert round(ngu.error_standardizer.count.item()) == 400
