"""Discovery of relations from one demonstration, their potential, and the reward that uses it."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

import sb3_pgfdc as pg
from benchmarks.robots.demonstrators import record_demonstrations
from benchmarks.robots.tasks import get_robot_task
from sb3_pgfdc.common.vectors import get_vector_bounds
from sb3_pgfdc.rewards.relations.elements import PROBE_STEPS, ElementStatistics
from sb3_pgfdc.rewards.relations.finder import RelationFinder
from sb3_pgfdc.rewards.relations.relation import Relation, RelationSet
from tests.utils import CorridorEnv, collect_random_episode, make_test_vec_env, train_model

# The cart's observation is (x, y) of the cart, the parcel and the goal.
CART_RELATIONS = {(0, 2), (1, 3), (2, 4), (3, 5)}


def collect_probes(env, seed=0):
    rng, probes = np.random.default_rng(seed), []
    for index in range(48):
        initial_obs, action = env.reset(seed=index)[0], rng.normal(0, 0.4, env.action_space.shape).astype(np.float32)
        probes.append([initial_obs, [env.step(action)[0] for _ in range(PROBE_STEPS)][-1]])
    return np.array(probes, float)


def make_finder(task_name, seed, transform=lambda obs: obs, is_bounded=True):
    env = get_robot_task(task_name).make_env()
    demo_obs = record_demonstrations(env, seed)[0].obs.astype(float)
    bounds = np.sort(transform(np.array(get_vector_bounds(env.observation_space))), 0)
    statistics = ElementStatistics(transform(demo_obs), transform(collect_probes(env)))
    return RelationFinder(statistics, *(bounds if is_bounded else np.inf * np.sign(bounds - bounds.mean(0))))


def get_pairs(relation_set):
    return {(relation.element, relation.anchor) for relation in relation_set.relations}


def make_relation(element, anchor, start_step=0, arrival_step=5, follows_contact=False, completion=None):
    return Relation(element, anchor, 1.0, 0.0, 0.5, start_step, arrival_step, 20, 20, False, follows_contact, completion, 1.0)


@pytest.mark.parametrize("seed", range(100, 106))
def test_finder_ranks_true_relations_among_best(seed):
    """Seed 105 includes a parcel that never moves along one axis."""
    ranked_sets = make_finder("Cart-v0", seed).rank_relation_sets(np.random.default_rng(0))
    assert CART_RELATIONS in map(get_pairs, ranked_sets[:3])


@pytest.mark.parametrize("seed", range(5))
def test_finder_is_independent_of_order_and_units(seed):
    """A permutation, and a scale and an offset for each element, change only the indices."""
    rng = np.random.default_rng(seed)
    order, scales, offsets = rng.permutation(6), 10 ** rng.uniform(-1, 2, 6), rng.normal(0, 3, 6)
    finder = make_finder("Cart-v0", 100, lambda obs: (obs * scales + offsets)[..., order])

    pairs = get_pairs(finder.rank_relation_sets(rng)[0])
    assert {(order[element], order[anchor]) for element, anchor in pairs} == CART_RELATIONS


def test_finder_fits_units_of_attachment():
    """Without bounds, the fingertip's millimeters are converted by a regression on the object that it carries."""
    scales = np.array([1, 1, 1, 1000, 1000, 1, 1, 1, 1])
    best_set = make_finder("PlanarArm-v0", 103, lambda obs: obs * scales, False).rank_relation_sets(np.random.default_rng(0))[
        0
    ]

    gains = {(relation.element, relation.anchor): relation.gain for relation in best_set.relations}
    assert [gains[3, 5], gains[4, 6]] == pytest.approx([1000, 1000], rel=1e-3)


def test_finder_corrects_coincidence_by_successes():
    """This demonstration's goal has about the same x and y, and other successes tell which is which."""
    finder, rng = make_finder("DifferentialDrive-v0", 105), np.random.default_rng(0)
    assert get_pairs(finder.rank_relation_sets(rng)[0]) >= {(0, 5), (1, 4)}

    env = get_robot_task("DifferentialDrive-v0").make_env()
    finder.update_scores([demo.obs for demo in record_demonstrations(env, 200, count=6)], [])
    assert get_pairs(finder.rank_relation_sets(rng)[0]) == {(0, 4), (1, 5)}


def test_elements_range_sensor_is_no_anchor():
    assert np.flatnonzero(make_finder("DifferentialDrive-v0", 100).statistics.is_anchor).tolist() == [4, 5]


def test_finder_returns_empty_set_without_randomization():
    demo_obs = np.linspace(0, 1, 10)[:, None] * [1, 2]
    probes = np.zeros((8, 2, 2))
    probes[:, 1] = np.random.default_rng(0).normal(size=(8, 2))
    finder = RelationFinder(ElementStatistics(demo_obs, probes), np.full(2, -np.inf), np.full(2, np.inf))
    assert [relation_set.relations for relation_set in finder.rank_relation_sets(np.random.default_rng(0))] == [[]]


def test_relation_set_potential():
    """The first stage has the distance 5 in units of the scale, and the second 2 with the weight 0.75."""
    relations = [make_relation(0, 2), make_relation(1, 3), make_relation(2, 4, 6, 20, follows_contact=True)]
    potential = RelationSet(relations, 5).compute_potential(np.array([[2.5, 2.0, 1.0, 0.0, 0.0]]))
    assert potential == pytest.approx([-np.log(16) - 0.75 * np.log(7)])


def test_relation_set_potential_follows_completed_stages():
    """Element 0 visits element 1, which sets the flag 3, and then element 2."""
    relation_set = RelationSet([make_relation(0, 1, completion=(3, 0.5, 1.0)), make_relation(0, 2, 6, 20)], 4)
    potentials = relation_set.compute_potential(np.array([[1.0, 0.5, 3.0, 0.0], [1.0, 0.5, 3.0, 1.0]]))
    assert potentials == pytest.approx([-np.log(4) - 0.75 * 2.5, -0.75 * np.log(13)])


def test_relations_wrapper_rewards_approach():
    """Under stock PPO the wrapper finds the relations by itself, and then a step towards the parcel has a positive score."""
    task = get_robot_task("Cart-v0")
    venv = make_vec_env(lambda: gym.wrappers.TimeLimit(task.make_env(), 6), 8, seed=0)
    wrapper = pg.VecRelations(venv, demos=record_demonstrations(task.make_env(), 100))
    train_model(wrapper, 256, PPO)

    (reward,) = wrapper.rewards
    obs = np.array([[0.2, 0.5, 0.5, 0.5, 0.8, 0.8]] * 2)
    next_obs = obs + [[0.02, 0, 0, 0, 0, 0], [-0.02, 0, 0, 0, 0, 0]]  # noqa: RUF005
    scores = reward.score(pg.Transitions(obs, np.zeros((2, 2)), next_obs, *np.zeros((4, 2), bool)))
    assert get_pairs(reward.relation_set) == CART_RELATIONS
    assert scores[0] > 0 > scores[1]


def test_relations_wrapper_rejects_discrete_observations():
    class DiscreteCorridor(gym.ObservationWrapper):
        def __init__(self):
            super().__init__(CorridorEnv())
            self.observation_space = gym.spaces.Discrete(2)

        def observation(self, obs):
            return 0

    wrapper = pg.VecRelations(make_test_vec_env(DiscreteCorridor), demos=[collect_random_episode(DiscreteCorridor())])
    with pytest.raises(ValueError, match="Relations requires"):
        train_model(wrapper)


def test_elements_observed_difference_in_any_unit():
    """Element 6 is the parcel's x minus the cart's, in millimeters."""
    finder = make_finder("Cart-v0", 100, lambda obs: np.append(obs, 1000 * (obs[..., [2]] - obs[..., [0]]), -1))
    assert np.flatnonzero(finder.statistics.find_observed_differences(2)).tolist() == [0]
    assert not finder.statistics.find_observed_differences(3).any()
