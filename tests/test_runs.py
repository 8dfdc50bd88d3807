"""A run uses one env in training, evaluation and resuming, and is never lost."""

import shutil
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from stable_baselines3 import A2C, PPO, SAC

import sb3_pgfdc as pg
from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.run_directory import RunDirectory
from sb3_pgfdc.agent.training import TrainOptions, train_model
from sb3_pgfdc.demos.recording.collection import collect_episode
from tests.cli_utils import (
    CUE_ID,
    MINIMAL_RUN,
    SCRIPTED_ID,
    SEQUENCE_ID,
    SOLUTION,
    SequenceEnv,
    format_env_kwargs,
    get_table_row,
    load_evaluations,
    record_sequence_demo,
    run_cli,
    run_zoo_script,
)
from tests.utils import CorridorEnv, load_intrinsic_state

pytestmark = pytest.mark.usefixtures("short_pretraining")

SCALE_REWARD = "tests.cli_utils.ScaleReward"
ENV_MODULE_SOURCE = """
import gymnasium
from tests.cli_utils import ScriptedEnv
gymnasium.register("Local-v0", ScriptedEnv, max_episode_steps=9, kwargs=dict(rewards=[{reward}]))
"""


@pytest.mark.parametrize(
    ("flags", "expected_return"),
    [
        (["--env-kwargs", "rewards:(3,4)"], 7),
        (["-params", "env_kwargs:dict(rewards=(3,4))"], 7),
        (["--wrapper", f"{SCALE_REWARD}(factor=5)"], 5),
        (["--wrapper", SCALE_REWARD, "-params", f"env_wrapper:[{{'{SCALE_REWARD}': dict(factor=5)}}]"], 10),
    ],
)
def test_env_is_the_same_in_training_evaluation_resuming_and_enjoy(flags, expected_return, capsys):
    run_cli("train", SCRIPTED_ID, *MINIMAL_RUN, *flags)
    assert load_evaluations()["results"][-1].tolist() == [expected_return] * 2
    capsys.readouterr()

    run_cli("evaluate", "logs", "--episodes", 1)
    assert float(get_table_row(capsys.readouterr().out, "agent")[1]) == expected_return
    assert collect_episode(pg.load_agent("logs").make_env(), lambda _: 0, 0).rews.sum() == expected_return
    run_zoo_script("enjoy", "--env", "Scripted-v0", "-f", "logs", "--no-render", "-n", 3)
    assert f"Episode Reward: {expected_return:.2f}" in capsys.readouterr().out
    run_cli("train", "-i", "logs", "-f", "resumed", "--eval-episodes", 1)
    assert load_evaluations("resumed")["results"][-1].tolist() == [expected_return]


def test_eval_env_kwargs_apply_to_evaluation_only(capsys):
    run_cli("train", SCRIPTED_ID, *MINIMAL_RUN, "--eval-env-kwargs", "rewards:[7]")
    run_cli("evaluate", "logs", "--episodes", 1)
    assert load_evaluations()["results"][-1].tolist() == [7, 7]
    assert get_table_row(capsys.readouterr().out, "agent")[1] == "7.000"
    assert collect_episode(pg.load_agent("logs").make_env(), lambda _: 0, 0).rews.tolist() == [0, 0, 1]


def test_rl_zoo_run_keeps_wrapper_arguments_and_resumes(capsys):
    entry = dict(policy="MlpPolicy", n_timesteps=5, env_wrapper=[{SCALE_REWARD: {"factor": 3}}])
    Path("config.yml").write_text(yaml.safe_dump({"Scripted-v0": entry}))
    run_zoo_script("train", "--algo", "a2c", "--env", "Scripted-v0", "-conf", "config.yml", "--eval-freq", -1, "--seed", 0)

    run_cli("evaluate", "logs", "--episodes", 1)
    assert get_table_row(capsys.readouterr().out, "agent")[1] == "3.000"
    run_cli("train", "-i", "logs", "-f", "resumed", "--eval-episodes", 1)
    assert load_evaluations("resumed")["results"][-1].tolist() == [3]
    assert A2C.load("resumed/a2c/Scripted-v0_1/Scripted-v0.zip").num_timesteps == 10


def test_env_without_time_limit_gets_one_in_evaluation_too(monkeypatch):
    monkeypatch.setattr("sb3_pgfdc.agent.resolution.DEFAULT_MAX_EPISODE_STEPS", 7)
    gym.register("Endless-v0", CorridorEnv, kwargs=dict(length=50, lava=False))
    run_cli("train", "Endless-v0", "-n", 1, "--eval-episodes", 2, "--eval-env-kwargs", "goal_reward:2")
    assert set(load_evaluations()["ep_lengths"].ravel()) == {7}


class SubtractRunningMean(gym.ObservationWrapper):
    """Running statistics that do not use Gymnasium's classes."""

    def __init__(self, env):
        super().__init__(env)
        self.observation_space = gym.spaces.Box(-200, 200, (1,))
        self.total, self.count = np.zeros(1), 0

    def observation(self, obs):
        self.total, self.count = self.total + obs, self.count + 1
        return np.float32(obs - self.total / self.count)


@pytest.mark.parametrize("wrapper", ["gymnasium.wrappers.NormalizeObservation", f"{__name__}.SubtractRunningMean"])
def test_wrapper_statistics_are_restored(wrapper):
    """The cues 100 and 102 become about -1 and 1. A wrapper without the statistics turns its first observation into 0."""
    run_cli("train", CUE_ID, *MINIMAL_RUN, "--wrapper", wrapper, "-n", 64, "--eval-freq", -1)
    run_cli("train", "-i", "logs", "-n", 8, "-f", "resumed", "--eval-freq", -1)
    for directory in ("logs", "resumed"):
        env = pg.load_agent(directory).make_env()
        assert env.reset(seed=0)[0] == pytest.approx([2 * env.unwrapped.cue - 1], abs=0.4)
    # Each step resets the env, and so adds two observations. So does each start of training, with one.
    count = env.obs_rms.count if wrapper.startswith("gymnasium") else env.count - 1
    assert count == pytest.approx(2 * (64 + 8) + 2, abs=0.01)


def test_predict_warns_until_wrapper_statistics_are_restored():
    def make_env():
        return gym.wrappers.NormalizeObservation(gym.make(CUE_ID))

    pg.make_agent(make_env, algo="ppo", seed=0).learn(200, callback=pg.IntrinsicRewardCallback()).save("agent")
    agent = pg.load_agent("agent")
    with pytest.warns(UserWarning, match="NormalizeObservation"):
        agent.predict(make_env().reset(seed=0)[0])
    obs = agent.restore_wrapper_state(make_env()).reset(seed=0)[0]
    assert np.abs(obs) == pytest.approx([1], abs=0.4)
    with warnings.catch_warnings(action="error"):
        agent.predict(obs)


def test_run_that_fails_to_start_leaves_no_directory():
    with pytest.raises(SystemExit, match="no_such_option"):
        run_cli("train", SCRIPTED_ID, "-params", "no_such_option:1")
    assert list(Path("logs/ppo").iterdir()) == []


def test_vec_normalize_statistics_are_in_the_zip():
    run_cli("train", CUE_ID, "--algo", "ppo", *MINIMAL_RUN, "normalize:True", "-n", 64, "--eval-freq", -1)
    agent = pg.load_agent(shutil.copy("logs/ppo/Cue-v0_1/Cue-v0.zip", "alone.zip"))
    assert agent.preprocess_observation(np.float32([102])) == pytest.approx([1], abs=0.4)


@pytest.fixture
def start_new_process(monkeypatch):
    """Return a function that forgets the module ``local_envs``, as a new process in a directory would."""
    original_path = list(sys.path)

    def enter_directory(directory, reward):
        Path(directory).mkdir(exist_ok=True)
        monkeypatch.chdir(directory)
        Path("local_envs.py").write_text(ENV_MODULE_SOURCE.format(reward=reward))
        monkeypatch.setattr(sys, "path", list(original_path))
        sys.modules.pop("local_envs", None)
        gym.registry.pop("Local-v0", None)

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield enter_directory
    sys.modules.pop("local_envs", None)
    gym.registry.pop("Local-v0", None)


@pytest.mark.parametrize("second_directory", ["first", "second"])
@pytest.mark.parametrize(
    ("command", "expected_return"),
    [
        ("evaluate RUN --episodes 1", "3.000"),
        ("train -i RUN --eval-episodes 1", "3.000"),
        ("evaluate RUN --episodes 1 --env local_envs:Local-v0", "50.000"),
        ("train local_envs:Local-v0 -i RUN --eval-episodes 1", "50.000"),
    ],
)
def test_module_of_the_same_name_is_used_only_on_request(
    command, expected_return, second_directory, start_new_process, tmp_path, capsys
):
    start_new_process(tmp_path / "first", reward=3)
    run_cli("train", "local_envs:Local-v0", *MINIMAL_RUN, "--eval-freq", -1)
    start_new_process(tmp_path / second_directory, reward=50)
    run_directory = tmp_path / "first/logs/ppo/Local-v0_1"

    with pytest.warns(UserWarning, match="local_envs.py"):
        run_cli(*(run_directory if word == "RUN" else word for word in command.split()))

    assert get_table_row(capsys.readouterr().out, "agent")[1] == expected_return


def test_resume_keeps_the_algorithm_demonstrations_and_step_count(capsys):
    run_cli("train", SEQUENCE_ID, "--demos", record_sequence_demo(), "--algo", "a2c", "-n", 80, "--eval-freq", -1)
    Path("demo.npz").unlink()
    shutil.move("logs/a2c/Sequence-v0_1", "moved")
    capsys.readouterr()

    run_cli("train", "-i", "moved/Sequence-v0.zip", "--eval-episodes", 1, "--eval-freq", 0)

    assert "Training A2C with the reward pgfdc_plus and 1 demonstrated" in capsys.readouterr().out
    assert load_evaluations()["timesteps"].tolist() == [160]
    assert load_intrinsic_state(A2C.load("logs/a2c/Sequence-v0_1/Sequence-v0.zip"))["milestones"]["steps"] == 160
    with pytest.raises(SystemExit, match="trained with --algo a2c, got ppo"):
        run_cli("train", "-i", "moved", "--algo", "ppo")


def test_resume_applies_the_given_options():
    run_cli("train", SCRIPTED_ID, *MINIMAL_RUN, *format_env_kwargs(rewards=[2], terminates=False))
    run_cli("train", "-i", "logs", "-f", "resumed", "-n", 16, *format_env_kwargs(rewards=[5]), "-params", "gamma:0.5")
    model = PPO.load("resumed/ppo/Scripted-v0_1/Scripted-v0.zip")
    assert (model.num_timesteps, model.gamma, model.n_steps) == (24, 0.5, 8)
    assert pg.load_agent("resumed").metadata.config.env_kwargs == dict(rewards=[5], terminates=False)


def test_resume_requires_demonstrations_that_were_only_in_memory():
    pg.make_agent(SEQUENCE_ID, collect_episode(SequenceEnv(), SOLUTION, 0)).save("agent")
    with pytest.raises(SystemExit, match="--demos"):
        run_cli("train", "-i", "agent.zip")


def test_resume_infers_the_algorithm_of_a_plain_zip():
    SAC("MlpPolicy", "Pendulum-v1", policy_kwargs=dict(net_arch=[8])).learn(3).save("plain")
    run_cli("train", "Pendulum-v1", "-i", "plain.zip", "-n", 8, "--eval-freq", -1)
    assert SAC.load("logs/sac/Pendulum-v1_1/Pendulum-v1.zip").num_timesteps == 3 + 8


@pytest.mark.parametrize(("flags", "update_count"), [([], 0), (["--save-replay-buffer"], 2)])
def test_resume_waits_for_learning_starts_unless_the_replay_buffer_was_saved(flags, update_count):
    hyperparams = "-params", "n_envs:1", "learning_starts:10", "batch_size:2", "train_freq:1", "gradient_steps:1"
    run_cli("train", "Pendulum-v1", "--algo", "sac", "-n", 10, "--eval-freq", -1, *flags, *hyperparams)
    run_cli("train", "-i", "logs", "-n", 2, "--eval-freq", -1, "-f", "resumed")
    assert SAC.load("resumed/sac/Pendulum-v1_1/Pendulum-v1.zip")._n_updates == update_count


def test_run_directories_are_distinct_under_concurrency_and_glob_characters():
    config = RunConfig("Namespace/Name-v0", algo="ppo")
    with ThreadPoolExecutor(8) as pool:
        paths = list(pool.map(lambda _: RunDirectory.create_next("logs [old]", config).path, range(40)))
    assert set(paths) == {Path(f"logs [old]/ppo/Namespace-Name-v0_{number}") for number in range(1, 41)}


@pytest.mark.parametrize(
    ("fault", "exit_code"), [("nan", "NaN"), *((int(number), "130") for number in (signal.SIGTERM, signal.SIGHUP))]
)
def test_interrupted_run_saves_its_model(fault, exit_code, request):
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, previous_handler))
    with pytest.raises(SystemExit, match=exit_code):
        run_cli("train", SEQUENCE_ID, *MINIMAL_RUN, "-n", 1000, "--eval-freq", -1, *format_env_kwargs(fault=fault))
    assert pg.load_agent("logs").num_timesteps == 19


def test_sighup_stays_ignored_under_nohup(request):
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, previous_handler))
    run_cli("train", SEQUENCE_ID, *MINIMAL_RUN, "-n", 24, "--eval-freq", -1, *format_env_kwargs(fault=int(signal.SIGHUP)))
    assert pg.load_agent("logs").num_timesteps == 24


class SavedStepsRecorder(pg.RunningRewardCallback):
    """Record the step count of the model that a SIGKILL at the start of each rollout would leave."""

    def _on_training_start(self):
        self.saved_steps = []

    def _on_rollout_start(self):
        self.saved_steps.append(pg.load_agent("logs").num_timesteps if any(Path("logs").rglob("*.zip")) else None)


@pytest.mark.parametrize(
    ("options", "autosave_seconds", "expected"),
    [
        (dict(eval_freq=16), 1e9, [None, None, 16, 16]),
        (dict(eval_freq=-1, save_freq=12), 1e9, [None, None, 12, 24]),
        (dict(eval_freq=-1), -1, [0, 8, 16, 24]),
    ],
)
def test_run_directory_has_a_recent_model_during_training(options, autosave_seconds, expected, monkeypatch):
    monkeypatch.setattr("sb3_pgfdc.agent.monitor.AUTOSAVE_INTERVAL_SECONDS", autosave_seconds)
    config = RunConfig(SCRIPTED_ID, n_timesteps=32, seed=0, hyperparams=dict(n_envs=1, n_steps=8, batch_size=8))
    train_model(config, TrainOptions(eval_episodes=1, **options), [recorder := SavedStepsRecorder()])
    assert recorder.saved_steps == expected


def test_load_agent_falls_back_to_the_latest_checkpoint():
    run_cli("train", SCRIPTED_ID, *MINIMAL_RUN, "-n", 24, "--save-freq", 10, "--eval-freq", -1)
    Path("logs/ppo/Scripted-v0_1/Scripted-v0.zip").unlink()
    assert pg.load_agent("logs").num_timesteps == 20


def test_failed_write_keeps_the_previous_model(monkeypatch):
    def save_until_disk_is_full(model, path):
        if model.num_timesteps > 8:
            Path(path).write_bytes(b"PK")
            raise OSError("No space left on device")
        original_save(model, path)

    original_save = PPO.save
    monkeypatch.setattr(PPO, "save", save_until_disk_is_full)
    with pytest.raises(SystemExit, match="No space left"):
        run_cli("train", SCRIPTED_ID, *MINIMAL_RUN, "-n", 16, "--eval-freq", 8)
    assert pg.load_agent("logs").num_timesteps == 8


def test_large_seed_does_not_overflow_in_evaluation():
    run_cli("train", SEQUENCE_ID, *MINIMAL_RUN, "--seed", 2**32 - 10)
    assert load_evaluations()["results"].shape == (1, 2)


def test_no_evaluation_env_is_created_without_evaluation(monkeypatch):
    monkeypatch.setattr(SequenceEnv, "instance_count", 0)
    run_cli("train", SEQUENCE_ID, *MINIMAL_RUN, "--eval-freq", -1)
    assert SequenceEnv.instance_count == 2  # One to resolve the config, and one to train.
    assert not any(Path("logs").rglob("evaluations.npz"))


@pytest.mark.slow
def test_subprocess_envs_report_their_wrapper_statistics():
    flags = "--vec-env", "subproc", "--wrapper", "gymnasium.wrappers.NormalizeObservation", "--eval-freq", -1
    run_cli("train", "CartPole-v1", *MINIMAL_RUN, *flags)
    assert pg.load_agent("logs").make_env().obs_rms.count >= 9
