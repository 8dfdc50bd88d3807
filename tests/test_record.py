"""A recording contains the env's raw observations and the actions of its source."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import sb3_pgfdc as pg
from sb3_pgfdc.cli.main import main
from sb3_pgfdc.demos.recording.action_list import read_actions
from tests.utils import PROJECT_ROOT, CorridorEnv, make_small_model

SCALAR_SPACE, PAIR_SPACE, DISCRETE_SPACE = spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (2,)), spaces.Discrete(3)

USER_MODULE_SOURCE = """
import gymnasium as gym

def follow_velocity(obs):
    return 2 if obs[1] >= 0 else 0

def get_invalid_action(obs):
    return 7

class AlternatingPolicy:
    def reset(self):
        self.step_count = 0

    def __call__(self, obs):
        self.step_count += 1
        return self.step_count % 2

class VelocityOnly(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-1, 1, (1,))

    def observation(self, obs):
        return obs[1:]
"""


@pytest.fixture
def run_cli(monkeypatch):
    """Run a command line in this process, with the module ``user_code`` importable."""
    Path("user_code.py").write_text(USER_MODULE_SOURCE)
    monkeypatch.syspath_prepend(Path.cwd())
    return lambda command_line: main(command_line.split())


def test_record_action_list():
    pg.record("Corridor-v0", "demo.npz", [2, 1, 2, 2], episodes=2)
    actual = [
        (episode.obs.tolist(), episode.rews.tolist(), episode.terminal) for episode in pg.load_demonstrations("demo.npz")
    ]
    assert actual == [([0, 1, 1, 2, 3], [0, 0, 0, 1], True)] * 2


def test_record_overwrites_only_on_request():
    Path("demo.npz").write_text("existing")
    with pytest.raises(FileExistsError, match="overwrite"):
        pg.record("Corridor-v0", "demo.npz", [2, 2, 2])
    with pytest.raises(ValueError, match="Action 2 is 7"):
        pg.record("Corridor-v0", "demo.npz", [2, 7], overwrite=True)
    assert Path("demo.npz").read_text() == "existing"
    pg.record("Corridor-v0", "demo.npz", [2, 2, 2], overwrite=True)
    assert len(pg.load_demonstrations("demo.npz")) == 1
    assert os.listdir() == ["demo.npz"]


def test_record_keeps_file_created_during_recording():
    def create_file(obs):
        Path("demo.npz").write_text("existing")
        return 2

    with pytest.raises(FileExistsError, match=f"demo-{os.getpid()}.npz"):
        pg.record("Corridor-v0", "demo.npz", create_file)
    assert Path("demo.npz").read_text() == "existing"
    assert pg.load_demonstrations(f"demo-{os.getpid()}.npz")[0].acts.tolist() == [2, 2, 2]


def test_record_keeps_finished_episodes_after_exception():
    actions = iter([2] * 7)
    with pytest.raises(ZeroDivisionError):
        pg.record(CorridorEnv(), "demo.npz", lambda obs: next(actions, 0) or 1 / 0, episodes=5)
    assert list(map(len, pg.load_demonstrations("demo.npz"))) == [3, 3]


def test_record_uses_consecutive_seeds():
    episodes = pg.record("MountainCar-v0", "demo.npz", [0], episodes=2, seed=7)
    expected = [gym.make("MountainCar-v0").reset(seed=seed)[0] for seed in (7, 8)]
    np.testing.assert_array_equal([episode.obs[0] for episode in episodes], expected)


class SharedBufferEnv(gym.Env):
    """Reuses one array for all observations, and overwrites the action that it receives."""

    observation_space, action_space = spaces.Dict(position=spaces.Box(0, 9, (1,))), spaces.Box(0, 3, (1,))

    def reset(self, seed=None, options=None):
        self.obs = dict(position=np.zeros(1, "f4"))
        return self.obs, {}

    def step(self, action):
        self.obs["position"] += action
        action[:] = 0
        terminated = self.obs["position"][0] == 6
        return self.obs, 0.0, terminated, False, {"is_success": terminated}


def test_record_copies_arrays_that_are_modified_in_place():
    action = np.zeros(1, "f4")

    def get_action(obs):
        obs["position"] *= -1
        return np.add(action, 1, out=action)

    pg.record(SharedBufferEnv(), "demo.npz", get_action)
    (episode,) = pg.load_demonstrations("demo.npz")
    assert episode.obs["position"].ravel().tolist() == [0, 1, 3, 6]
    assert episode.acts.ravel().tolist() == [1, 2, 3]
    assert episode.success is True


def assert_model_takes_actions(model, env, seed, actions):
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    env.seed(seed)
    obs, state = env.reset(), None
    for recorded_action in actions:
        action, state = model.predict(obs, state, deterministic=True)
        assert recorded_action == pytest.approx(action[0], abs=1e-4)
        obs = env.step(action)[0]


@pytest.mark.parametrize(
    ("algorithm", "env_id"), [(PPO, "CartPole-v1"), (DQN, "CartPole-v1"), (RecurrentPPO, "CartPole-v1"), (SAC, "Pendulum-v1")]
)
def test_record_model_with_vec_normalize(algorithm, env_id):
    env = VecNormalize(make_vec_env(env_id, seed=0))
    model = make_small_model(env, algorithm).learn(32)
    model.save("model")
    env.save("vecnormalize.pkl")
    (episode,) = pg.record(gym.make(env_id, max_episode_steps=20), "demo.npz", "model.zip", seed=5)
    assert_model_takes_actions(model, env, 5, episode.acts)


@pytest.mark.parametrize(
    "wrap_env",
    [
        VecNormalize,
        lambda env: VecFrameStack(env, 3),
        lambda env: VecNormalize(VecFrameStack(env, 3)),
        lambda env: VecFrameStack(VecNormalize(env), 3),
    ],
    ids=["normalize", "stack", "stack_then_normalize", "normalize_then_stack"],
)
def test_record_checkpoint_with_normalization_and_frame_stack(wrap_env):
    env = wrap_env(make_vec_env("Pendulum-v1", seed=0))
    model = make_small_model(env, learning_rate=0)
    model.policy.action_net.weight.data *= 100  # Makes the action sensitive to the observation.
    model.learn(32, CheckpointCallback(16, ".", save_vecnormalize=True))
    (episode,) = pg.record(gym.make("Pendulum-v1", max_episode_steps=9), "demo.npz", "rl_model_32_steps.zip", seed=5)
    assert_model_takes_actions(model, env, 5, episode.acts)
    np.testing.assert_array_equal(episode.obs[0], gym.make("Pendulum-v1").reset(seed=5)[0])


@pytest.mark.parametrize(("algorithm", "policy"), [(PPO, None), (PPO, pg.FourierPolicy), (DQN, None)])
def test_record_rejects_model_without_its_statistics(algorithm, policy):
    make_small_model(VecNormalize(make_vec_env("MountainCar-v0", seed=0)), algorithm, policy).learn(16).save("model")
    with pytest.raises(ValueError, match="statistics are missing"):
        pg.record("MountainCar-v0", "demo.npz", "model.zip")


def test_record_rejects_model_of_another_env():
    with pytest.raises(ValueError, match="that it was trained on"):
        pg.record("MountainCar-v0", "demo.npz", make_small_model(make_vec_env("Acrobot-v1")))


def test_record_trained_agent_matches_load_agent():
    pg.make_agent("MountainCar-v0", demos="none", seed=0).learn(1, pg.IntrinsicRewardCallback()).save("agent")
    for path in ("agent.zip", PROJECT_ROOT / "tests/released/MountainCar-v0_1"):
        (episode,) = pg.record("MountainCar-v0", "demo.npz", path, seed=3, overwrite=True)
        agent = pg.load_agent(path, 3)
        assert episode.acts.tolist() == [agent.predict(obs) for obs in episode.obs[:-1]]


def test_record_atari_skips_four_frames_and_plays_whole_games():
    main(["record", "ALE/Breakout-v5", "-o", "demo.npz", "--seed", "0", "--actions", *"1" * 999])
    (episode,), env = pg.load_demonstrations("demo.npz"), gym.make("ALE/Breakout-v5", frameskip=1)
    env.reset(seed=0)
    frame_count = next(count for count in range(1, 4000) if env.step(1)[2])
    assert len(episode) == pytest.approx(frame_count / 4, rel=0.1)
    assert episode.terminal


def test_record_cli_policy_function(run_cli):
    run_cli("record MountainCar-v0 --policy user_code:follow_velocity -o demo.npz --seed 0")
    (episode,) = pg.load_demonstrations("demo.npz")
    assert episode.terminal
    np.testing.assert_array_equal(episode.acts, np.where(episode.obs[:-1, 1] >= 0, 2, 0))


def test_record_cli_resets_policy_class(run_cli):
    run_cli(
        "record MountainCar-v0 --policy user_code:AlternatingPolicy -o demo.npz --episodes 2 --env-kwargs max_episode_steps:3"
    )
    assert [episode.acts.tolist() for episode in pg.load_demonstrations("demo.npz")] == [[1, 0, 1]] * 2


def test_record_and_inspect_cli_wrapper(run_cli, capsys):
    run_cli("record MountainCar-v0 --wrapper user_code.VelocityOnly --actions 2 2 -o demo.npz")
    run_cli("inspect demo.npz --env MountainCar-v0 --wrapper user_code.VelocityOnly")
    assert "Confirmed: the shapes" in capsys.readouterr().out
    assert pg.load_demonstrations("demo.npz")[0].obs[0].tolist() == [0]
    with pytest.raises(SystemExit, match=r"shape \(1,\).*--wrapper"):
        run_cli("inspect demo.npz --env MountainCar-v0")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--policy user_code.py:follow_velocity", "without the .py"),
        ("--policy user_code:gym", "neither a class nor a function"),
        ("--policy user_code:get_invalid_action", "Action 1 is 7"),
        ("--actions 0 --wrapper user_code.Missing", "user_code.Missing"),
        ("--actions 0 --obs-keys velocity", "train or inspect"),
        ("--model user_code.py", "not an SB3 model"),
    ],
)
def test_record_cli_error_is_one_line_and_writes_no_file(options, message, run_cli):
    with pytest.raises(SystemExit, match=message) as error:
        run_cli(f"record MountainCar-v0 {options} -o demo.npz")
    assert "\n" not in error.value.code
    assert not Path("demo.npz").exists()


@pytest.mark.parametrize(
    "content", [b"2 2 2", b"\xef\xbb\xbf2,2,2\r\n", "[2, 2.0, 2]\n".encode("utf-16"), b"2\n2\n\n2", b'"2","2",\n,,\n"2",,']
)
def test_action_list_file_encodings(content, run_cli):
    Path("actions.txt").write_bytes(content)
    run_cli("record Corridor-v0 --actions actions.txt -o demo.npz")
    assert pg.load_demonstrations("demo.npz")[0].acts.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("text", "space", "expected"),
    [
        ("0,1\n1,0", PAIR_SPACE, [[0, 1], [1, 0]]),
        ("0,1,1,0", PAIR_SPACE, [[0, 1], [1, 0]]),
        ("0.0,1 1,0", PAIR_SPACE, [[0, 1], [1, 0]]),
        ("[[0, 1], [1, 0]]", PAIR_SPACE, [[0, 1], [1, 0]]),
        ("0.0;1\n1;0", PAIR_SPACE, [[0, 1], [1, 0]]),
        ("0;1;1;0", PAIR_SPACE, [[0, 1], [1, 0]]),
        ("0.5,\n1,\n", SCALAR_SPACE, [[0.5], [1]]),
        ("[0 2 2\n 1 1 0]", DISCRETE_SPACE, [0, 2, 2, 1, 1, 0]),
    ],
)
def test_action_list_layouts(text, space, expected):
    assert read_actions(text, space).tolist() == expected


@pytest.mark.parametrize(
    ("text", "space", "message"),
    [
        ("1,1\n1,,1", SCALAR_SPACE, "Line 2"),
        (";1;1", SCALAR_SPACE, "empty cell"),
        ('1\r\n""\r\n0.5\r\n', SCALAR_SPACE, "Line 2 of --actions has an empty cell"),
        ("0.5,(0.25)\n1,1", PAIR_SPACE, "may be a negative number"),
        ("0.5,\n1,\n", PAIR_SPACE, "last column"),
        ("0,1\n0,1", SCALAR_SPACE, "decimal"),
        ("0,1;1\n-0,1;0,1", PAIR_SPACE, "decimal"),
        ("0.5,1,0\n1,0.5,0", PAIR_SPACE, "Row 1 of --actions has 3"),
        ("0.5,1,0 1,0.5,0", PAIR_SPACE, "Row 1 of --actions has 3"),
        ("[[0.5, 1, 0], [1, 0.5, 0]]", PAIR_SPACE, "Row 1 of --actions has 3"),
        ("0.5,1\n0.25\n1,1\n0.75", PAIR_SPACE, "Row 2 of --actions has 1"),
        ("0.5 1 0", PAIR_SPACE, "not a multiple"),
        ("0,2\n1,2\n2,1", DISCRETE_SPACE, "index column"),
        ("0,0.5,0.5\n1,0.5,0.5", PAIR_SPACE, "index column"),
        ("0,1\n0.5,0.5\n1.0,0.5", PAIR_SPACE, "header"),
    ],
)
def test_action_list_that_could_be_misread_is_rejected(text, space, message):
    with pytest.raises(ValueError, match=message):
        read_actions(text, space)
