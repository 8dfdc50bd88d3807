"""The object-centric policy: its layers against values worked out by hand, and its training on small tasks."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO

import sb3_pgfdc as pg
from benchmarks.discrete.runs import evaluate_file, record_demonstration
from benchmarks.discrete.vector_envs import PointRoomEnv
from sb3_pgfdc.experiments.jobs import Job
from sb3_pgfdc.objects.hazards import fit_noisy_or
from sb3_pgfdc.objects.motion import fit_displacements
from sb3_pgfdc.objects.obstacle_map import compute_next_cells
from sb3_pgfdc.objects.paths import ShortestPathLayer
from sb3_pgfdc.objects.sprite_search import fit_sprite_encoder
from sb3_pgfdc.objects.sprites import SpriteEncoder, locate_sprite

MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]])


class SwappedCodes(gym.ObservationWrapper, gym.ActionWrapper):
    """Reverses the codes and the order of the actions."""

    def step(self, action):
        obs, *outcome = self.env.step(3 - action)
        return self.observation(obs), *outcome

    def observation(self, observation):
        return 6 - observation


def train_agent(env, demos, total_timesteps):
    return pg.make_agent(env, demos, seed=0).learn(total_timesteps, callback=pg.IntrinsicRewardCallback())


def count_successes(env, agent, n_episodes):
    success_count = 0
    for seed in range(n_episodes):
        obs, is_done = env.reset(seed=10**6 + seed)[0], False
        agent.reset()
        while not is_done:
            obs, reward, terminated, truncated, _ = env.step(agent.predict(obs))
            is_done = terminated or truncated
        success_count += reward
    return success_count


def test_shortest_paths_avoid_costly_nodes():
    """On 3x3 nodes, the center costs 50. From the left of it, the target on its right is 4 moves away around it."""
    layer, costs, is_target = ShortestPathLayer(), th.ones(1, 9), th.zeros(1, 1, 9, dtype=th.bool)
    layer.set_moves(MOVES, (3, 3))
    costs[0, 4], is_target[0, 0, 5] = 50, True
    up, down, left, right = layer(costs, is_target, th.tensor([3]))[0, 0].tolist()
    assert (up, down, right) == (4, 4, 51)
    assert left > 1000


def test_obstacle_map_leads_through_gap():
    is_obstacle = np.zeros((7, 7), bool)
    is_obstacle[:5, 3] = True
    next_cells, path = compute_next_cells(is_obstacle), [0]
    for _ in range(20):
        path.append(next_cells[6, path[-1]])
    assert path[-1] == 6
    assert not is_obstacle.ravel()[path].any()


def test_noisy_or_explains_away_a_bystander():
    """The first cause gives the event in half of its trials. The second is often present then, and harmless alone."""
    causes = np.array([[1, 0], [1, 1], [0, 1], [0, 0]])
    rates = fit_noisy_or(causes, np.array([500, 500, 0, 0]), np.full(4, 1000), np.zeros(2))
    assert rates == pytest.approx([math.log(2), 0], abs=0.01)


def test_displacements_ignore_blocked_moves_and_jitter():
    actions = np.eye(2)[[0] * 10 + [1] * 4]
    changes = np.array([[0, 0]] * 8 + [[0, 3]] * 2 + [[1, 0], [-1, 0]] * 2)
    assert fit_displacements(actions, changes, is_discrete=True).tolist() == [[0, 3], [0, 0]]


def test_sprite_is_located_among_shapes_of_its_color():
    mask = th.zeros(1, 20, 20)
    mask[0, :6], mask[0, 9:11, 2:4], mask[0, 15:17, 8:13] = 1, 1, 1
    assert locate_sprite(mask, th.tensor([2, 5]))[0].tolist() == [[15.5, 10]]


@pytest.mark.parametrize("is_controlled", [True, False])
def test_sprite_search_finds_what_the_actions_move(is_controlled):
    """Two sprites take random steps of 4 pixels on a noisy screen. At most the red one follows the actions."""
    rng = np.random.default_rng(0)
    actions, other_actions = rng.integers(4, size=(2, 30, 8))
    frames = rng.normal(40, 5, (30, 9, 3, 32, 32))
    for channel, moves in ((0, actions if is_controlled else rng.permutation(actions)), (2, other_actions)):
        cells = np.concatenate([rng.integers(2, 6, (30, 1, 2)), MOVES[moves]], 1).cumsum(1).clip(0, 7)
        for index in np.ndindex(30, 9):
            top, left = 4 * cells[index]
            frames[*index, :, top : top + 3, left : left + 3] = 220 * np.eye(3)[channel, :, None, None]
    encoder = SpriteEncoder(is_discrete=True)
    assert fit_sprite_encoder(encoder, list(th.tensor(frames).float()), np.eye(4)[actions.ravel()], rng) == is_controlled
    if is_controlled:
        assert encoder.displacements.tolist() == (4 * MOVES).tolist()
        assert encoder.palette.tolist() == [[220, 0, 0], [0, 0, 220]]
        assert encoder.is_agent.tolist() == [1, 0]


@pytest.mark.slow
def test_object_policy_learns_order_and_walls_from_one_demo(tmp_path):
    """Other codes and another order of actions than the benchmark's. Training continues from the saved model."""
    demo = record_demonstration("OrderedVisits-v0", 100)
    demo = pg.Episode(6 - demo.obs, 3 - demo.acts)

    def make_env():
        return SwappedCodes(gym.make("OrderedVisits-v0"))

    train_agent(make_env, demo, 2000).save(tmp_path / "agent")
    model = PPO.load(tmp_path / "agent", pg.make_agent(make_env, demo, seed=1).get_env())
    model.learn(1000, callback=pg.IntrinsicRewardCallback(), reset_num_timesteps=False).save(tmp_path / "agent")
    assert count_successes(make_env(), pg.load_agent(tmp_path / "agent", 0), 20) >= 17


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["CartDiscrete-v0", "PixelKeyDoor-v0"])
def test_exported_object_policy_solves_new_layouts(env_id, tmp_path):
    train_agent(lambda: gym.make(env_id), record_demonstration(env_id, 100), 2000).save(tmp_path / "agent")
    job = Job("", env_id, 100, "", "ppo", {"eval_episodes": 20}, None)
    assert evaluate_file(job, pg.export_agent(tmp_path / "agent", tmp_path / "agent.onnx"))["success"] >= 0.9


@pytest.mark.slow
def test_object_policy_goes_around_wall_without_demo(tmp_path):
    def make_env():
        return gym.wrappers.TimeLimit(PointRoomEnv(), 60)

    train_agent(make_env, None, 4000).save(tmp_path / "agent")
    # Heading straight for the goal solves about half of the layouts.
    assert count_successes(make_env(), pg.load_agent(tmp_path / "agent", 0), 20) >= 17


def test_object_policy_clones_with_general_network_if_nothing_moves():
    """Crafting has no positions, so the demonstration is cloned once the probes are over."""
    demo = record_demonstration("CraftingStrict-v0", 100)
    model = train_agent("CraftingStrict-v0", demo, 1100)
    is_demonstrated = np.isin(np.arange(15), demo.acts)
    actions = model.predict(demo.obs[:-1], deterministic=True, action_masks=np.tile(is_demonstrated, (len(demo), 1)))[0]
    assert not model.policy.features_extractor.uses_objects
    assert (actions == demo.acts).mean() > 0.7


@pytest.mark.parametrize(
    ("env_id", "policy", "expected"),
    [
        ("PixelCart-v0", None, pg.ObjectPolicy),
        ("PixelCart-v0", "general", pg.GridPolicy),
        ("MountainCar-v0", None, pg.AutoPolicy),
    ],
)
def test_default_policy_is_object_centric_where_objects_are_possible(env_id, policy, expected):
    assert type(pg.make_agent(env_id, policy=policy).policy) is expected


def test_object_policy_rejects_unsupported_actions():
    with pytest.raises(ValueError, match=r"requires Discrete or flat Box actions, got MultiBinary.*Use AutoPolicy"):
        pg.ObjectPolicy(spaces.Box(0, 1, (4,)), spaces.MultiBinary(2), lambda _: 0.0)
