"""MiniGridMap and MapPolicy, checked against the env's own state."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from minigrid.core.actions import Actions
from minigrid.core.constants import COLOR_TO_IDX
from stable_baselines3 import PPO

import sb3_pgfdc as pg
from sb3_pgfdc.cli.main import main
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.envs.minigrid.map_wrapper import tokenize_mission
from sb3_pgfdc.envs.minigrid.objects import (
    DISTANCE,
    FAILED_INTERACTION_COUNT,
    FIRST_COLOR,
    FIRST_MOVE,
    HAS_DUPLICATE,
    IS_IN_FRONT,
    N_OBJECT_TYPES,
)
from sb3_pgfdc.envs.minigrid.solver import solve_episode
from sb3_pgfdc.envs.registry import get_space_adapter

OBJECT_TYPES = ("door", "key", "ball", "box", "goal")
FETCH_TASK, MEMORY_TASK, DOOR_KEY_TASK = "MiniGrid-Fetch-8x8-N3-v0", "MiniGrid-MemoryS13-v0", "MiniGrid-DoorKey-8x8-v0"


def get_type_and_color(row):
    return OBJECT_TYPES[row[:N_OBJECT_TYPES].argmax()], list(COLOR_TO_IDX)[row[FIRST_COLOR:][:6].argmax()]


def get_object_rows(obs):
    return [row for row in obs["things"][1:] if row[:N_OBJECT_TYPES].any()]


def make_env_facing_key():
    """The agent has turned around once, so its map contains the key and the door."""
    env, actions = pg.MiniGridMap(gym.make(DOOR_KEY_TASK)), solve_episode(make_env(DOOR_KEY_TASK), 0)
    env.reset(seed=0)
    for action in actions[: actions.index(Actions.pickup)] + [Actions.left] * 4:
        env.step(action)
    return env


def make_map_policy(env, **policy_kwargs):
    """All parameters are randomized with one seed, since most are initialized to zero."""
    policy = pg.MapPolicy(env.observation_space, env.action_space, lambda _: 0.0, **policy_kwargs)
    generator = th.Generator().manual_seed(0)
    for parameter in policy.parameters():
        th.nn.init.normal_(parameter, std=0.05, generator=generator)
    return policy


@pytest.mark.parametrize("seed", range(5))
def test_map_lists_objects_and_shortest_paths(seed):
    """Every object in the room has a row, and following a row's first moves ends in front of the object."""
    env, rng = pg.MiniGridMap(gym.make("BabyAI-GoToLocal-v0", max_steps=500)), np.random.default_rng(seed)
    obs, grid_env = env.reset(seed=seed)[0], env.unwrapped
    grid_env.instrs.verify = lambda action: "continue"
    for action in [0, 0, 0, *rng.integers(3, size=30)]:
        obs = env.step(action)[0]
    expected = [(cell.type, cell.color) for cell in grid_env.grid.grid if cell and cell.type != "wall"]
    assert sorted(map(get_type_and_color, get_object_rows(obs))) == sorted(expected)

    unique_rows = [row for row in get_object_rows(obs) if expected.count(get_type_and_color(row)) == 1]
    row = max(unique_rows, key=lambda row: row[DISTANCE])
    target = get_type_and_color(row)
    for _ in range(row[DISTANCE]):
        obs = env.step(row[FIRST_MOVE:].argmax())[0]
        row = next(row for row in get_object_rows(obs) if get_type_and_color(row) == target)
    front_object = grid_env.grid.get(*grid_env.front_pos)
    assert row[IS_IN_FRONT]
    assert (front_object.type, front_object.color) == target


@pytest.mark.parametrize("seed", range(6))
def test_map_retains_memory_cue(seed):
    """The solver observes the cue, and at the end of the episode the map still pairs it with the matching object."""
    env = pg.MiniGridMap(gym.make(MEMORY_TASK))
    actions = solve_episode(make_env(MEMORY_TASK), seed)
    env.reset(seed=seed)
    obs, reward, *_ = [env.step(action) for action in actions][-1]
    cue_type = env.unwrapped.grid.get(1, 5).type
    assert reward > 0
    assert [get_type_and_color(row)[0] for row in get_object_rows(obs) if row[HAS_DUPLICATE]] == [cue_type, cue_type]


def test_map_counts_failed_interactions():
    """The count grows with each interaction that changes nothing, and is reset when the carried object changes."""
    env = make_env_facing_key()
    actions = Actions.toggle, Actions.toggle, Actions.done, Actions.pickup, Actions.drop
    counts = [max(row[FAILED_INTERACTION_COUNT] for row in get_object_rows(env.step(action)[0])) for action in actions]
    assert counts == [1, 2, 3, 0, 0]


@pytest.mark.parametrize("task", ["BabyAI-PutNextLocal-v0", "BabyAI-GoToSeqS5R2-v0", "MiniGrid-ObstructedMaze-Full-v1"])
def test_map_is_rebuilt_from_demo_file(task):
    """A file holds only the views and the mission, from which the adapter computes the observations of MiniGridMap."""
    pg.record(make_env(task), "demo.npz", "solver", seed=3)
    (episode,), env = pg.load_demonstrations("demo.npz"), pg.MiniGridMap(gym.make(task))
    expected = [env.reset(seed=3)[0], *(env.step(action)[0] for action in episode.acts)]
    actual = get_space_adapter(env.observation_space).convert_episode(episode).obs
    assert episode.rews[-1] > 0
    assert episode.mission == env.unwrapped.mission
    for key in ("image", "mission", "things"):
        np.testing.assert_array_equal(actual[key], [obs[key] for obs in expected])


def test_map_converter_matches_wrapper():
    raw_env, env = gym.make(DOOR_KEY_TASK), pg.MiniGridMap(gym.make(DOOR_KEY_TASK))
    actions = solve_episode(env, 0)
    converter = get_space_adapter(env.observation_space).make_converter(env.observation_space)
    np.testing.assert_equal(converter.convert_observation(raw_env.reset(seed=0)[0]), env.reset(seed=0)[0])
    for action in actions:
        np.testing.assert_equal(converter.convert_observation(raw_env.step(action)[0], action), env.step(action)[0])


def test_tokenizer_ignores_case_and_limits_length():
    np.testing.assert_array_equal(tokenize_mission("Go to the KEY."), tokenize_mission("go to the key"))
    assert (tokenize_mission("geh zum Schlüssel") != tokenize_mission("geh zum Ball")).sum() == 1
    with pytest.raises(ValueError, match="100 words"):
        tokenize_mission("go " * 100)


@pytest.mark.slow
def test_map_policy_learns_missions():
    """The policy learns the words of Fetch from its own episodes, since the demonstration contains no mission."""
    episode = collect_episode(make_env(FETCH_TASK), solve_episode(make_env(FETCH_TASK), 1000), 1000)
    np.savez("demo.npz", obs=episode.obs, acts=episode.acts)
    main(f"train {FETCH_TASK} --demos demo.npz -n 15000 --seed 0 --eval-freq -1".split())
    agent, env, success_count = pg.load_agent(f"logs/ppo/{FETCH_TASK}_1", seed=0), gym.make(FETCH_TASK, max_steps=50), 0
    for seed in range(40):
        obs, terminated, truncated = env.reset(seed=seed)[0], False, False
        agent.reset()
        while not (terminated or truncated):
            obs, reward, terminated, truncated, _ = env.step(agent.predict(obs))
        success_count += reward > 0
    assert success_count >= 32  # A random choice of object succeeds in one episode of three.
    with pytest.raises(ValueError, match="mission as text"):
        agent.predict(obs["image"])
    for raw_obs in (obs, obs["image"]):
        with pytest.raises(ValueError, match="load_agent"):
            PPO.load(f"logs/ppo/{FETCH_TASK}_1/{FETCH_TASK}.zip").predict(raw_obs)


@pytest.mark.parametrize(
    ("option", "key", "change_input"),
    [
        ("mission_gain", "mission", lambda tokens: tokenize_mission("open the red door").copy()),
        (
            "failed_interaction_penalty",
            "things",
            lambda table: table * (np.arange(table.shape[1]) != FAILED_INTERACTION_COUNT),
        ),
    ],
)
def test_map_policy_ablation_removes_input(option, key, change_input):
    """The input affects the action distribution by default, and has no effect if the option is 0."""
    env = make_env_facing_key()
    obs = env.step(Actions.toggle)[0]
    for policy_kwargs, expected_equal in (({}, False), ({option: 0}, True)):
        policy = make_map_policy(env, **policy_kwargs)
        inputs = obs, obs | {key: change_input(obs[key])}
        log_probs = [policy.compute_log_probs(policy.obs_to_tensor(single_obs)[0]) for single_obs in inputs]
        assert th.equal(*log_probs) == expected_equal


def test_map_policy_grounding_term():
    """With a zero mission encoding, the term is the log of the number of objects."""
    env = make_env_facing_key()
    obs = env.step(Actions.done)[0]
    assert len(get_object_rows(obs)) == 2  # The key and the door
    policies = [make_map_policy(env, mission_gain=0, grounding_coef=coef) for coef in (0, 2)]
    obs_tensor, actions = policies[0].obs_to_tensor(obs)[0], th.tensor([Actions.pickup])
    losses = [policy.compute_imitation_loss(obs_tensor, actions).item() for policy in policies]
    assert losses[1] - losses[0] == pytest.approx(2 * np.log(2), abs=1e-5)


@pytest.mark.parametrize(("policy", "expected"), [(None, "MapPolicy"), ("route", "RoutePolicy"), ("general", "GridPolicy")])
def test_make_agent_selects_minigrid_policy(policy, expected):
    assert type(pg.make_agent("MiniGrid-KeyWorld", policy=policy).policy).__name__ == expected


def test_map_policy_rejects_other_envs():
    with pytest.raises(ValueError, match="Choose general"):
        pg.make_agent("MountainCar-v0", policy="map")


def test_map_policy_rejects_export():
    env = make_env_facing_key()
    policy = make_map_policy(env)
    with pytest.raises(RuntimeError, match="cannot be traced"):
        th.export.export(policy.features_extractor, (policy.obs_to_tensor(env.reset()[0])[0],))


def test_map_policy_evaluates_duplicate_rows_like_single_rows():
    env = pg.MiniGridMap(gym.make(FETCH_TASK))
    rows = [env.reset(seed=seed)[0] for seed in range(3)]
    indices, actions = [0, 1, 0, 2, 0] * 13, th.tensor([2, 2, 3, 0, 2] * 13)
    obs = {key: th.tensor(np.stack([rows[index][key] for index in indices])) for key in rows[0]}
    th.manual_seed(0)
    policy = pg.MapPolicy(env.observation_space, env.action_space, lambda _: 0.0)
    for parameter in policy.parameters():
        parameter.data += 0.1 * th.randn_like(parameter)
    single_rows = [{key: values[index : index + 1] for key, values in obs.items()} for index in range(5)]

    expected_values = th.cat([policy.predict_values(row) for row in single_rows]).repeat(13, 1)
    th.testing.assert_close(policy.evaluate_actions(obs, actions)[0], expected_values)
    losses = [policy.compute_imitation_loss(row, actions[index, None]) for index, row in enumerate(single_rows)]
    th.testing.assert_close(policy.compute_imitation_loss(obs, actions), sum(losses) / 5)


def test_constant_mission_has_no_weight_after_a_demonstration_without_mission():
    env = pg.MiniGridMap(gym.make(DOOR_KEY_TASK))
    encoder = pg.MapFeatures(env.observation_space, 7).mission_encoder
    constant, empty, other = (th.tensor(tokenize_mission(text))[None] for text in ("open the door", "", "open the box"))
    encoder.update(constant)
    encoder.update(empty)
    assert encoder(constant, th.tensor([[False]])) is None
    assert encoder(other, th.tensor([[False]])) is not None
