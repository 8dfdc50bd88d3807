"""``make_agent``, ``load_agent`` and the run config."""

import json
import pickle
import shutil
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
import yaml
from gymnasium import spaces
from matplotlib import pyplot
from PIL import Image
from sb3_contrib import MaskablePPO
from stable_baselines3 import DQN, PPO, HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize, unwrap_vec_wrapper

import sb3_pgfdc as pg
from sb3_pgfdc.agent.builder import build_model
from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.demos.recording.collection import collect_episode
from tests.cli_utils import (
    CUE_ID,
    SEQUENCE_ID,
    SOLUTION,
    CueEnv,
    SequenceEnv,
    get_table_row,
    record_sequence_demo,
    run_cli,
    run_zoo_script,
)
from tests.robots import CraneEnv, collect_scripted_episode
from tests.utils import PROJECT_ROOT, RandomObservationEnv

RUN_DIRECTORY = Path("logs/ppo/Sequence-v0_1")


@pytest.fixture(scope="module")
def shared_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sequence")
    with chdir(directory), redirect_stdout(StringIO()) as output:
        run_cli("train", SEQUENCE_ID, "--demos", record_sequence_demo(), "-n", 400, "--seed", 0, "--eval-episodes", 10)
    return directory, output.getvalue()


@pytest.fixture
def train_output(shared_run):
    """Copy a run that solves ``SequenceEnv`` into the working directory, and return what ``train`` printed."""
    shutil.copytree(shared_run[0], ".", dirs_exist_ok=True)
    return shared_run[1]


def test_evaluate_repeats_the_summary_of_train(train_output, capsys):
    summary = train_output[train_output.index("Solved: 10 of 10") :].splitlines()[:-1]
    assert get_table_row(train_output, "demonstration") == ["100%", "1.000", "6"]
    assert Image.open(summary[-1].removeprefix("Curve: ")).format == "PNG"

    run_cli("evaluate", RUN_DIRECTORY, "--episodes", 10, "--video", "agent.gif")

    assert capsys.readouterr().out.splitlines()[:-1] == summary
    assert Image.open("agent.gif").n_frames == 5 * 7


def test_evaluate_writes_mp4(train_output):
    import imageio.v2 as imageio

    run_cli("evaluate", RUN_DIRECTORY, "--episodes", 1, "--video", "agent.mp4")
    assert len(imageio.mimread("agent.mp4")) == 7


def test_zip_is_the_whole_agent(train_output):
    shutil.copy(RUN_DIRECTORY / "Sequence-v0.zip", "alone.zip")
    shutil.rmtree("logs")
    model = PPO.load("alone.zip")
    for policy in (pg.load_agent("alone.zip").predict, lambda obs: model.predict(obs, deterministic=True)[0]):
        assert collect_episode(SequenceEnv(), policy, 0).acts.tolist() == SOLUTION


def test_rl_zoo_scripts_read_a_run(train_output, capsys, monkeypatch):
    task = ["--env", "Sequence-v0", "-f", "logs"]
    run_zoo_script("enjoy", *task, "--no-render", "-n", 12)
    assert "Success rate: 100.00%" in capsys.readouterr().out
    run_zoo_script("record_video", *task, "-n", 5)
    assert len(list(RUN_DIRECTORY.rglob("*.mp4"))) == 1
    monkeypatch.setenv("MPLBACKEND", "agg")
    run_zoo_script("plots.plot_train", "-a", "ppo", "-e", "Sequence", "-f", "logs", "-w", 3)
    assert pyplot.gca().lines[0].get_ydata().max() == 1
    run_zoo_script("plots.all_plots", "-a", "ppo", "-e", "Sequence", "-f", "logs", "--no-display", "-o", "plots")
    assert pickle.loads(Path("plots.pkl").read_bytes())["Sequence"]["PPO-logs"]["last_evals"] == 1


def test_rl_zoo_train_repeats_a_run(train_output):
    """RL Zoo, given the config file that the run wrote, learns the same parameters as ``build_model``."""
    conf_file = yaml.safe_load((RUN_DIRECTORY / "Sequence-v0/args.yml").read_text())["conf_file"]
    run_zoo_script("train", "--env", "Sequence-v0", "--seed", 0, "-conf", conf_file, "--eval-freq", -1, "--verbose", 0)
    expected, actual = (PPO.load(f"logs/ppo/Sequence-v0_{index}/Sequence-v0.zip").policy for index in (1, 2))
    assert actual.parameters_to_vector() == pytest.approx(expected.parameters_to_vector())


def test_make_agent_builds_the_model_of_train(train_output):
    model = pg.make_agent(SEQUENCE_ID, "demo.npz", seed=0).learn(400, callback=pg.IntrinsicRewardCallback())
    model.save("agent")

    expected = PPO.load(RUN_DIRECTORY / "Sequence-v0.zip").policy.parameters_to_vector()
    assert type(model) is PPO
    assert model.policy.parameters_to_vector() == pytest.approx(expected)
    assert pg.load_agent("agent").metadata.deterministic is True


class StochasticOnlyEnv(gym.Env):
    """The observation is constant and success requires both actions, so only a policy that samples can succeed."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.actions = set()
        return 0, {}

    def step(self, action):
        self.actions.add(int(action))
        return 0, float(len(self.actions) == 2), len(self.actions) == 2, False, {}


def test_make_agent_stores_the_better_action_mode(short_pretraining):
    def make_env():
        return gym.wrappers.TimeLimit(StochasticOnlyEnv(), 30)

    model = pg.make_agent(make_env, collect_episode(make_env(), [0, 1], 0), "ppo", seed=0)
    model.learn(200, callback=pg.IntrinsicRewardCallback()).save("agent")
    agent = pg.load_agent("agent.zip", seed=0)
    assert not agent.deterministic
    assert collect_episode(make_env(), agent.predict, 0).rews.sum() == 1


@pytest.mark.parametrize(
    ("env_id", "algorithm", "buffer_class"),
    [
        ("PointMaze_UMaze-v3", "SAC", HerReplayBuffer),
        ("MountainCarContinuous-v0", "PPO", None),
        ("MiniGrid-KeyWorld", "PPO", None),
    ],
)
def test_make_agent_selects_the_algorithm(env_id, algorithm, buffer_class):
    model = pg.make_agent(env_id)
    assert type(model).__name__ == algorithm
    assert getattr(model, "replay_buffer_class", None) is buffer_class


class InfoRewardGoalEnv(gym.Env):
    """The goal's tolerance is in ``info``."""

    observation_space = spaces.Dict({key: spaces.Box(-9, 9, (1,)) for key in ("observation", "achieved_goal", "desired_goal")})
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        return {key: np.float32([key == "desired_goal"]) for key in self.observation_space}, {}

    def step(self, action):
        return self.reset()[0], -1.0, False, False, {"tolerance": 0.1}

    def compute_reward(self, achieved_goal, desired_goal, infos):
        return -1.0 * (np.abs(achieved_goal - desired_goal)[:, 0] > [info["tolerance"] for info in infos])


def test_make_agent_gives_her_the_infos_that_the_reward_reads():
    gym.register("InfoRewardGoal-v0", InfoRewardGoalEnv, max_episode_steps=3, disable_env_checker=True)
    model = pg.make_agent("InfoRewardGoal-v0", seed=0).learn(24, callback=pg.IntrinsicRewardCallback())
    assert model.replay_buffer_class is HerReplayBuffer
    assert model.replay_buffer.infos[0, 0]["tolerance"] == 0.1


@pytest.mark.parametrize(("teacher", "has_teacher"), [("auto", True), ("none", False)])
def test_make_agent_teacher_option(teacher, has_teacher, short_pretraining):
    model = pg.make_agent("Crane-v0", collect_scripted_episode(CraneEnv()), "sac", seed=0, teacher=teacher)
    model.get_env().training_end_callbacks.clear()
    model.learn(200, callback=pg.IntrinsicRewardCallback())
    assert type(model.policy).__name__ == "RelationalPolicy"
    assert (model.policy.teacher is not None) == has_teacher


@pytest.mark.parametrize(("teacher", "has_labelers"), [("auto", True), ("none", False)])
def test_teacher_option_applies_to_action_labelers(teacher, has_labelers):
    model = pg.make_agent("MountainCar-v0", seed=0, teacher=teacher)
    assert bool(unwrap_vec_wrapper(model.get_env(), pg.VecPGfDCPlus).cloning.action_labelers) == has_labelers


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [(dict(env=RandomObservationEnv()), "lambda"), (dict(teacher="yes"), "'yes'"), (dict(success=print), "module:function")],
)
def test_make_agent_rejects_invalid_arguments(kwargs, message):
    with pytest.raises(ValueError, match=message):
        pg.make_agent(**{"env": CUE_ID} | kwargs)


def test_config_round_trips_python_values_through_json():
    config = RunConfig(
        "module:Name-v0",
        env_kwargs={"size": (1, 2), "costs": {3: float("inf")}, "name": "null", "rate": 1e-5},
        wrappers=({"module.Wrapper": {"shape": (4,)}},),
        hyperparams={"policy_kwargs": {"activation_fn": th.nn.ReLU}},
        demos=("a 'b\": #c\n.npz",),
    )
    assert RunConfig.from_dict(json.loads(json.dumps(config.to_dict()))) == config


def test_build_model_resolves_dotted_class_names():
    hyperparams = dict(
        replay_buffer_class="stable_baselines3.common.buffers.NStepReplayBuffer",
        policy_kwargs=dict(net_arch=[8], activation_fn="torch.nn.Tanh", optimizer_class="torch.optim.SGD"),
        action_noise={"stable_baselines3.common.noise.NormalActionNoise": dict(mean=0.5, sigma=0)},
    )
    model = build_model(RunConfig("Pendulum-v1", algo="sac", hyperparams=hyperparams))
    assert type(model.replay_buffer) is NStepReplayBuffer
    assert type(model.actor.optimizer) is th.optim.SGD
    assert type(model.actor.latent_pi[1]) is th.nn.Tanh
    assert model.action_noise().tolist() == [0.5]


def test_linear_schedule_stops_at_zero():
    """A rollout that overshoots ``total_timesteps`` makes SB3's remaining progress negative."""
    schedule = build_model(RunConfig(CUE_ID, hyperparams={"learning_rate": "lin_0.5"})).lr_schedule
    assert [schedule(progress) for progress in (1, 0.5, -199)] == [0.5, 0.25, 0]


def test_policy_error_for_a_raw_observation_names_load_agent():
    pg.make_agent(env_id := "MiniGrid-Empty-5x5-v0", policy="route").save("agent")
    obs = gym.make(env_id).reset(seed=0)[0]
    with pytest.raises(ValueError, match="load_agent"):
        PPO.load("agent").predict(obs)
    assert pg.load_agent("agent").predict(obs) == PPO.load("agent").predict(obs["image"], deterministic=True)[0]


def test_evaluate_uses_the_statistics_of_an_rl_zoo_run(capsys):
    run_cli("evaluate", run_directory := PROJECT_ROOT / "tests/released/MountainCar-v0_1", "--episodes", 30)
    stored_return = np.load(run_directory / "evaluations.npz")["results"][-1].mean()
    assert stored_return > -180
    assert float(get_table_row(capsys.readouterr().out, "agent")[1]) == pytest.approx(stored_return, abs=10)
    with pytest.raises(ValueError, match="statistics are not beside it"):
        pg.load_agent(shutil.copy(run_directory / "MountainCar-v0.zip", "alone.zip"))


def save_other_statistics(step_count=0):
    env = VecNormalize(make_vec_env("MountainCar-v0", seed=1))
    env.reset()
    for _ in range(step_count):
        env.step([0])
    env.save("vec_normalize.pkl")


@pytest.mark.parametrize(
    "make_model",
    [
        lambda: DQN("MlpPolicy", "MountainCar-v0", buffer_size=100, seed=0).learn(16),
        lambda: pg.make_agent("MountainCar-v0", "none", seed=0),
    ],
    ids=["raw_off_policy", "make_agent"],
)
def test_load_agent_ignores_statistics_that_the_model_never_used(make_model):
    (model := make_model()).save("agent")
    save_other_statistics(step_count=100)
    agent, obs = pg.load_agent("agent.zip"), np.float32([-0.5, 0.01])
    assert agent.preprocess_observation(obs).tolist() == obs.tolist()
    assert agent.predict(obs) == model.predict(obs, deterministic=True)[0]


def test_load_agent_checks_a_shared_statistics_file():
    env = VecNormalize(make_vec_env("MountainCar-v0", seed=0))
    PPO("MlpPolicy", env, n_steps=16, batch_size=16, seed=0).learn(16).save("agent")
    obs = np.float32([-0.5, 0.01])

    env.save("vec_normalize.pkl")
    assert pg.load_agent("agent").preprocess_observation(obs) == pytest.approx(env.normalize_obs(obs))
    save_other_statistics(step_count=3)
    with pytest.raises(ValueError, match=r"vec_normalize\.pkl belongs to another model"):
        pg.load_agent("agent")
    save_other_statistics(step_count=30)
    with pytest.warns(UserWarning, match="not saved at the same step"):
        pg.load_agent("agent")


def test_action_masks_apply_in_evaluation_and_prediction(capsys):
    """The policy always prefers action 0, and the mask allows only the correct action."""
    model = MaskablePPO("MlpPolicy", CueEnv(), seed=0)
    model.policy.action_net.bias.data[:] = th.tensor([30.0, 0.0])
    model.save("masked")

    run_cli("evaluate", "masked.zip", "--env", CUE_ID, "--episodes", 20)

    assert "Solved: 20 of 20" in capsys.readouterr().out
    agent = pg.load_agent("masked")
    assert agent.predict(np.float32([102]), action_masks=np.array([False, True])) == 1
    with pytest.raises(ValueError, match="action_masks"):
        agent.predict(np.float32([102]))


def test_policy_of_loaded_agent_can_be_saved_and_trained():
    PPO("MlpPolicy", "CartPole-v1").save("model")
    policy = pg.load_agent("model.zip").policy
    policy.save("policy.pth")
    optimizer = type(policy).load("policy.pth").optimizer
    assert type(optimizer) is th.optim.Adam
    assert len(optimizer.param_groups[0]["params"]) == len(list(policy.parameters()))
