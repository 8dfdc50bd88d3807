"""Per-step arrays are split at their true episode boundaries, or rejected with the name of the ambiguous array."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from imitation.data.rollout import flatten_trajectories
from imitation.data.types import Trajectory, TransitionsMinimal
from stable_baselines3 import DQN

import sb3_pgfdc as pg
from sb3_pgfdc.demos.validation import load_and_validate_demos


def make_trajectories(lengths, seed=0):
    """Return (T + 1 observations, T actions) for each length. Each trajectory moves smoothly from its own random start."""
    rng = np.random.default_rng(seed)
    return [
        ((rng.uniform(1, 9, 2) + rng.uniform(0.01, 0.1, (length + 1, 2)).cumsum(0)).astype("f4"), rng.integers(1, 3, length))
        for length in lengths
    ]


def concatenate_steps(trajectories):
    observations, actions = zip(*trajectories, strict=True)
    return dict(obs=np.concatenate([obs[:-1] for obs in observations]), acts=np.concatenate(actions))


def assert_episodes_equal(episodes, trajectories, has_final_obs=False):
    assert list(map(len, episodes)) == [len(acts) for _, acts in trajectories]
    for episode, (obs, acts) in zip(episodes, trajectories, strict=True):
        np.testing.assert_array_equal(episode.obs, obs if has_final_obs else [*obs[:-1], obs[-2]])
        np.testing.assert_array_equal(episode.acts, acts)
        assert episode.has_final_obs == has_final_obs


def make_boundary_columns(lengths):
    """Return each supported encoding of episodes with these lengths, by column name."""
    step_indices = np.concatenate([np.arange(length) for length in lengths])
    episode_indices = np.repeat(np.arange(len(lengths)), lengths)
    is_last, end_indices = step_indices == np.repeat(lengths, lengths) - 1, np.cumsum(lengths)
    return {
        **dict.fromkeys(["dones", "Terminal", "is_terminal", "timeouts", "is_last", "episode_ends"], is_last),
        **dict.fromkeys(["episode_starts", "is_first"], step_indices == 0),
        **dict.fromkeys(["lengths", "traj_lengths", "ep_lens"], lengths),
        "done": is_last[:, None].astype(float),
        "episode_index": episode_indices,
        "traj_id": 100 - episode_indices,
        "timestep": step_indices,
        "ends": end_indices,
        "starts": end_indices - lengths,
    }


TRAJECTORIES = make_trajectories([4, 6, 5])
STEPS, COLUMNS = concatenate_steps(TRAJECTORIES), make_boundary_columns([4, 6, 5])
NEXT_OBS = np.concatenate([obs[1:] for obs, _ in TRAJECTORIES])
# Set for the last two or three steps of each episode.
IS_SOLVED = np.isin(np.arange(15), [2, 3, 7, 8, 9, 13, 14])


@pytest.mark.parametrize("name", COLUMNS)
def test_boundary_column(name):
    rng = np.random.default_rng(0)
    for seed in range(30):
        lengths, has_final_obs = rng.integers(2, 9, rng.integers(1, 6)), bool(seed % 2)
        trajectories = make_trajectories(lengths, seed)
        arrays = concatenate_steps(trajectories) | {name: make_boundary_columns(lengths)[name]}
        if has_final_obs:
            arrays["obs"] = np.concatenate([obs for obs, _ in trajectories])
        assert_episodes_equal(pg.load_demonstrations(arrays), trajectories, has_final_obs)


@pytest.mark.parametrize(
    "encoding", ["dones", "is_first", "lengths", "episode_index", "traj_id", "timestep", "ends", "starts"]
)
def test_boundary_column_with_unknown_name_is_rejected(encoding):
    rng = np.random.default_rng(1)
    for seed in range(30):
        lengths = rng.integers(3, 12, rng.integers(2, 6))
        arrays = concatenate_steps(make_trajectories(lengths, seed)) | {"fin": make_boundary_columns(lengths)[encoding]}
        with pytest.raises(ValueError, match="its array fin may mark episode boundaries"):
            pg.load_demonstrations(arrays)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("clock", 0.05 * COLUMNS["timestep"]),
        ("steps_left", 200 - COLUMNS["timestep"]),
        ("step_type", 1 - COLUMNS["is_first"] + COLUMNS["dones"]),
        ("episode_returns", [0.5, 0.9, 0.7]),
        ("n_episodes", 3),
        ("horizon", 6),
    ],
)
def test_column_that_implies_several_episodes_requires_boundaries(name, values):
    with pytest.raises(ValueError, match=f"its array {name} may mark episode boundaries"):
        pg.load_demonstrations({**STEPS, name: values})
    assert_episodes_equal(pg.load_demonstrations({**STEPS, name: values, "dones": COLUMNS["dones"]}), TRAJECTORIES)


def test_metadata_of_single_episode_is_ignored():
    metadata = dict(
        clock=0.05 * np.arange(6), value=[0.3, 0.1, 0.8, 0.2, 0.9, 0.4], episode_return=4, n_episodes=1, horizon=200
    )
    assert_episodes_equal(pg.load_demonstrations(concatenate_steps(TRAJECTORIES[1:2]) | metadata), TRAJECTORIES[1:2])


def test_consistent_or_unrelated_columns_are_ignored():
    extras = dict(not_done=~COLUMNS["dones"], log_prob=np.linspace(-1, 0, 15), seed=7, qpos=np.ones((15, 3)))
    assert_episodes_equal(pg.load_demonstrations({**STEPS, "dones": COLUMNS["dones"], **extras}), TRAJECTORIES)


def test_timeout_is_not_termination():
    episodes = pg.load_demonstrations(STEPS | dict(terminals=np.arange(15) == 3, timeouts=np.arange(15) == 9))
    assert [(len(episode), episode.terminal) for episode in episodes] == [(4, True), (6, False), (5, False)]


def test_boundaries_from_next_observations():
    assert_episodes_equal(pg.load_demonstrations({**STEPS, "next_obs": NEXT_OBS}), TRAJECTORIES, has_final_obs=True)


def test_same_step_autoreset_observation_is_not_final():
    """At the last step, SB3's VecEnv returns the initial observation of the next episode."""
    arrays = {**STEPS, "next_obs": np.roll(STEPS["obs"], -1, 0), "dones": COLUMNS["dones"]}
    assert_episodes_equal(pg.load_demonstrations(arrays), TRAJECTORIES)


def record_vector_env(env_id, policy, step_count, autoreset_mode, **env_kwargs):
    env = gym.make_vec(env_id, 1, "sync", {"autoreset_mode": autoreset_mode}, **env_kwargs)
    obs, rows = env.reset(seed=0)[0], []
    for _ in range(step_count):
        action = policy(obs[0])
        next_obs, reward, terminated, truncated, _ = env.step(np.array([action]))
        rows.append(
            dict(obs=obs[0], acts=action, rews=reward[0], next_obs=next_obs[0], done=terminated[0], timeout=truncated[0])
        )
        obs = next_obs
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


@pytest.mark.parametrize("omitted_columns", [(), ("rews",), ("rews", "next_obs")])
@pytest.mark.parametrize(
    ("env_id", "policy", "step_count", "env_kwargs"),
    [
        ("MountainCar-v0", lambda obs: 2 * int(obs[1] >= 0), 400, {}),
        ("FrozenLake-v1", {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2, 15: 0}.get, 24, dict(is_slippery=False)),
    ],
)
def test_next_step_autoreset_rows_are_removed(env_id, policy, step_count, env_kwargs, omitted_columns):
    """Both of Gymnasium's autoreset modes load to the episodes of a plain env. Only one stores final observations."""
    env, expected = gym.make(env_id, **env_kwargs), []
    for seed in (0, None, None):
        observations, is_done = [env.reset(seed=seed)[0]], False
        while not is_done:
            obs, _, is_done, _, _ = env.step(policy(observations[-1]))
            observations.append(obs)
        expected.append((np.array(observations), list(map(policy, observations[:-1]))))

    for mode, has_final_obs in (("NextStep", True), ("SameStep", False)):
        arrays = record_vector_env(env_id, policy, step_count, mode, **env_kwargs)
        episodes = pg.load_demonstrations({name: array for name, array in arrays.items() if name not in omitted_columns})
        assert_episodes_equal(episodes[:3], expected, has_final_obs)


@pytest.mark.parametrize("evidence", [{"next_obs": NEXT_OBS}, {"episode_id": COLUMNS["episode_index"]}])
def test_repeated_done_flag_defers_to_other_evidence(evidence):
    assert list(map(len, pg.load_demonstrations({**STEPS, "dones": IS_SOLVED, **evidence}))) == [4, 6, 5]


def test_repeated_done_flag_until_last_row_is_one_episode():
    arrays = {**concatenate_steps(TRAJECTORIES[1:2]), "dones": [0, 0, 0, 1, 1, 1]}
    assert_episodes_equal(pg.load_demonstrations(arrays), TRAJECTORIES[1:2])


def test_imitation_transitions():
    transitions = flatten_trajectories([Trajectory(*pair, None, index != 1) for index, pair in enumerate(TRAJECTORIES)])
    assert_episodes_equal(pg.load_demonstrations(transitions), TRAJECTORIES, has_final_obs=True)
    with pytest.raises(ValueError, match="no dones"):
        pg.load_demonstrations(TransitionsMinimal(transitions.obs, transitions.acts, transitions.infos))


@pytest.mark.parametrize("is_time_major", [False, True])
@pytest.mark.parametrize("has_final_obs", [False, True])
@pytest.mark.parametrize("has_rewards", [False, True])
def test_batch_axis(is_time_major, has_final_obs, has_rewards):
    trajectories = make_trajectories([12] * 5)
    obs, acts = map(np.stack, zip(*trajectories, strict=True))
    arrays = dict(obs=obs if has_final_obs else obs[:, :-1], acts=acts) | ({"rews": np.ones((5, 12))} if has_rewards else {})
    arrays = {name: array.swapaxes(0, 1) if is_time_major else array for name, array in arrays.items()}
    episodes = load_and_validate_demos(arrays, spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(3))
    assert_episodes_equal(episodes, trajectories, has_final_obs)


@pytest.mark.parametrize("name", ["lengths", "dones"])
def test_zero_padded_episodes(name):
    obs, acts, dones = np.zeros((3, 6, 2)), np.zeros((3, 6), int), np.zeros((3, 6), bool)
    for index, (episode_obs, episode_acts) in enumerate(TRAJECTORIES):
        length = len(episode_acts)
        obs[index, :length], acts[index, :length], dones[index, length - 1] = episode_obs[:-1], episode_acts, True
    arrays = {"obs": obs, "acts": acts, name: dones if name == "dones" else [4, 6, 5]}
    assert_episodes_equal(pg.load_demonstrations(arrays), TRAJECTORIES)


@pytest.mark.parametrize("state_names", [(), ("pos", "full")])
def test_replay_buffer_unused_rows(state_names):
    env = gym.make("MountainCar-v0", max_episode_steps=10)
    buffer = DQN("MlpPolicy", env, buffer_size=100, learning_starts=99, train_freq=1, seed=0).learn(30).replay_buffer
    names = ["observations", "next_observations", "actions", "rewards", "dones", "timeouts", *state_names]
    np.savez("buffer", **{name: getattr(buffer, name) for name in names})
    episodes = pg.load_demonstrations("buffer.npz")
    assert [(len(episode), episode.rews.sum(), episode.terminal) for episode in episodes] == [(10, -10, False)] * 3


PERMUTATION = np.random.default_rng(0).permutation(15)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({**STEPS, "dones": IS_SOLVED}, "dones is set on consecutive steps"),
        ({**STEPS, "success": IS_SOLVED}, "its array success may mark episode boundaries"),
        ({**STEPS, "dones": COLUMNS["dones"][:-2]}, "dones has 13"),
        ({**STEPS, "lengths": [4, 6, 4]}, "do not sum to its 15 actions"),
        ({**STEPS, "lengths": [4, 6, 5], "ends": [5, 10, 15]}, "different episodes"),
        ({**STEPS, "episode_id": np.arange(15) % 3}, "interleaved"),
        ({name: array[PERMUTATION] for name, array in {**STEPS, "next_obs": NEXT_OBS}.items()}, "shuffled"),
        ({**STEPS, "pos": 9}, "9 filled rows"),
        (dict(obs=np.random.default_rng(0).random((9, 8, 2)), acts=np.ones((9, 8)), rews=np.ones((9, 8))), "which axis"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ambiguous_boundaries_are_rejected(arrays, message):
    with pytest.raises(ValueError, match=message):
        pg.load_demonstrations(arrays)
