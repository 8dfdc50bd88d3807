"""Nearest-neighbor action labeling for games."""

import numpy as np
import pytest

import sb3_pgfdc as pg
from sb3_pgfdc.teachers.nearest_neighbor import NearestNeighborTeacher
from sb3_pgfdc.teachers.registry import find_action_labeler
from tests.robots import DOWN, RIGHT, ChaseEnv, collect_scripted_episode, count_successes, get_initial_observations
from tests.utils import RandomObservationEnv, collect_random_episode


def make_labeler(env, demo):
    return find_action_labeler(env.observation_space, env.action_space, [demo], get_initial_observations(env))


@pytest.fixture(scope="module")
def env_and_labeler():
    env = ChaseEnv()
    return env, make_labeler(env, collect_scripted_episode(env))


@pytest.mark.parametrize("bird_phase", range(8))
def test_nearest_neighbor_ignores_distractor(env_and_labeler, bird_phase):
    """Labels depend on the position of the dim player, and not on that of the bright bird."""
    env, labeler = env_and_labeler
    frames = np.stack([env.draw_frame(player, bird_phase) for player in ((11, 9), (9, 25), (24, 41), (33, 43))])

    actions, is_valid = labeler.label_actions(frames, np.random.default_rng(0))

    assert actions.tolist() == [RIGHT, RIGHT, DOWN, DOWN]
    assert is_valid.all()


def test_nearest_neighbor_rejects_other_background(env_and_labeler):
    env, labeler = env_and_labeler
    inverted_frame = 255 - env.draw_frame((11, 9), 0)
    assert labeler.label_actions(inverted_frame[None], np.random.default_rng(0))[1].tolist() == [False]


def test_nearest_neighbor_requires_static_background():
    env = RandomObservationEnv(ChaseEnv.observation_space)
    assert make_labeler(env, collect_random_episode(env)) is None


def test_nearest_neighbor_requires_demonstrated_level():
    env = ChaseEnv(has_random_coin=True)
    assert make_labeler(env, collect_scripted_episode(env)) is None


@pytest.mark.slow
def test_nearest_neighbor_learns_game_from_one_demo():
    model = pg.make_agent(ChaseEnv, collect_scripted_episode(ChaseEnv()), seed=0)
    model.learn(2000, callback=pg.IntrinsicRewardCallback()).save("agent")

    assert isinstance(model.env.trainer.hooks["cloning"].labeler, NearestNeighborTeacher)
    assert count_successes(ChaseEnv(), pg.load_agent("agent.zip", seed=0), n_episodes=20) >= 19
