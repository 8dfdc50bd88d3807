"""The options and the error messages of the command line."""

import subprocess
from pathlib import Path

import gymnasium as gym
import pytest
import yaml
from gymnasium import spaces
from rl_zoo3 import ALGOS
from stable_baselines3 import PPO

import sb3_pgfdc as pg
from sb3_pgfdc.agent.choices import CONTINUOUS_ALGOS, DEFAULT_POLICIES, ON_POLICY_ALGOS
from tests.cli_utils import MINIMAL_RUN, SCRIPTED_ID, SEQUENCE_ID, load_evaluations, record_sequence_demo, run_cli
from tests.test_support import ACTION_SPACES, OBSERVATION_SPACES
from tests.utils import (
    CLI_EXECUTABLE,
    VECTOR_SPACE,
    RandomObservationEnv,
    collect_random_episode,
    load_intrinsic_state,
    run_python,
)

pytestmark = pytest.mark.usefixtures("short_pretraining")


def test_help_imports_no_slow_library():
    result = run_python("-X", "importtime", CLI_EXECUTABLE, "train", "--help")
    assert "--demos" in result.stdout
    assert [name for name in ("torch", "numba", "minigrid") if f" {name}\n" in result.stderr] == []


def test_custom_env_from_recording_to_a_solved_task(monkeypatch):
    """The demonstration's file name contains the special characters of YAML and of the shell."""
    monkeypatch.setattr(
        "sb3_pgfdc.wrappers.cloning_config.DEFAULT_CLONING_CONFIG", pg.CloningConfig(max_pretraining_updates=500)
    )
    Path("my_envs.py").write_text(
        "import gymnasium as gym\nfrom tests.utils import CorridorEnv\n"
        "gym.register('Mine-v0', CorridorEnv, max_episode_steps=99)"
    )
    demo_path, env_flags = "a 'b\": #c $(d) {e}.npz", ("--env-kwargs", "length:20")
    run_cli("record", "my_envs:Mine-v0", *env_flags, "--actions", *[2] * 20, "-o", demo_path)
    flags = "--demos", demo_path, "-n", 1000, "--seed", 0, "--eval-episodes", 5
    run_cli("train", "Mine-v0", "--gym-packages", "my_envs", *env_flags, *flags)

    assert load_evaluations()["successes"][-1].all()
    assert pg.load_agent("logs").metadata.config.demos == (str(Path(demo_path).absolute()),)
    (wrapper,) = yaml.safe_load(Path("logs/dqn/Mine-v0_1/Mine-v0/config.yml").read_text())["vec_env_wrapper"]
    assert pg.load_demonstrations(wrapper["sb3_pgfdc.VecPGfDCPlus"]["demos"])[0].acts.tolist() == [2] * 20
    assert Path("logs/dqn/Mine-v0_1/modules/my_envs.py").read_text() == Path("my_envs.py").read_text()


@pytest.mark.parametrize(
    ("flags", "timesteps"), [([], [16, 32, 48, 64]), (["--eval-freq", 40], [40, 64]), (["--eval-freq", 0], [64])]
)
def test_evaluation_schedule(flags, timesteps):
    run_cli("train", SCRIPTED_ID, "-n", 64, "-params", "n_envs:1", "n_steps:8", "batch_size:8", *flags)
    assert load_evaluations()["timesteps"].tolist() == timesteps
    assert load_evaluations()["results"].shape == (len(timesteps), 100)
    assert load_evaluations()["is_training"].sum() == (0 if flags else 3)


@pytest.mark.parametrize(
    ("reward", "expected"), [("rnd", {"rnd"}), ("ICM", {"icm"}), ("pgfdc", {"discriminator", "icm"}), ("none", set())]
)
def test_reward_option(reward, expected):
    run_cli("train", SEQUENCE_ID, "--demos", record_sequence_demo(), *MINIMAL_RUN, "--reward", reward, "--eval-freq", -1)
    assert load_intrinsic_state(PPO.load("logs/ppo/Sequence-v0_1/Sequence-v0.zip")).keys() - {"task"} == expected


def test_rl_zoo_logging_options():
    run_cli(
        "train", SCRIPTED_ID, *MINIMAL_RUN, "-f", "runs", "-tb", "boards", "-P", "-uuid", "--save-freq", -1, "--verbose", 1
    )
    assert len(list(Path("runs/ppo").glob("Scripted-v0_1_*-*/Scripted-v0.zip"))) == 1
    assert len(list(Path("boards/Scripted-v0/PPO_1").glob("events.*"))) == 1


@pytest.mark.slow
def test_optimize_option_and_training_on_a_trial():
    study_flags = "--storage", "study.log", "--study-name", "test", "--eval-episodes", 1, "-n", 8, "-params", "n_envs:1"
    run_cli("train", SCRIPTED_ID, "-optimize", "--n-trials", 1, "--no-optim-plots", "--n-evaluations", 1, *study_flags)
    (report_path,) = Path("logs").rglob("report*.csv")
    header, row = (line.split(",") for line in report_path.read_text().splitlines())
    trial = dict(zip(header, row, strict=False))

    run_cli("train", SCRIPTED_ID, "--trial-id", 0, "-f", "tuned", *study_flags, "n_steps:8", "batch_size:8")

    assert PPO.load("tuned/ppo/Scripted-v0_1/Scripted-v0.zip").ent_coef == float(trial["params_ent_coef"])


class AllActionsEnv(RandomObservationEnv):
    """Has masks in sb3-contrib's layout for each kind of discrete action space."""

    def action_masks(self):
        values_per_element = 2 if isinstance(self.action_space, spaces.MultiBinary) else 1
        return [True] * values_per_element * spaces.flatdim(self.action_space)


def train_on_random_env(name, algo, **env_kwargs):
    """Train briefly, check that the algorithm updated and that evaluation ran whole episodes, and return the model."""
    env_id = f"Random-{name.replace(' ', '-')}-v0"
    gym.register(env_id, AllActionsEnv, kwargs=env_kwargs | {"terminal_reward": 3})
    demo_path = pg.save_demonstrations("demo.npz", [collect_random_episode(RandomObservationEnv(**env_kwargs))])
    on_policy_values = ["n_steps:4", *([] if algo == "a2c" else ["batch_size:8"])]
    values = on_policy_values if algo in ON_POLICY_ALGOS else ["learning_starts:2", "batch_size:4", "buffer_size:100"]
    flags = "-n", 8, "--seed", 0, "--eval-episodes", 2, "--eval-freq", 0, "-params", "n_envs:2", *values
    run_cli("train", env_id, "--demos", demo_path, "--algo", algo, *flags)

    assert load_evaluations()["results"].tolist() == [[3, 3]]
    assert load_evaluations()["ep_lengths"].tolist() == [[5, 5]]
    model = ALGOS[algo].load(next(Path("logs").rglob("Random*.zip")))
    # RelationalPolicy spends its first steps on probe episodes.
    assert model._n_updates > 0 or isinstance(model.policy, pg.RelationalPolicy)
    return model


@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_train_supports_observation_space(name):
    train_on_random_env(name, "ppo", observation_space=OBSERVATION_SPACES[name])


@pytest.mark.parametrize("name", ACTION_SPACES)
def test_train_supports_action_space(name):
    train_on_random_env(f"{name} actions", "ppo", action_space=ACTION_SPACES[name])


@pytest.mark.parametrize("observation_type", ["vector", "dict"])
@pytest.mark.parametrize("algo", [algo for algo in DEFAULT_POLICIES if algo != "maskable_ppo"])  # See test_action_masks.py.
def test_train_supports_algorithm(algo, observation_type):
    dict_space = spaces.Dict(grid=spaces.Box(0, 255, (5, 5, 3), "uint8"), vector=VECTOR_SPACE)
    env_kwargs = dict(
        action_space=VECTOR_SPACE if algo in CONTINUOUS_ALGOS else None,
        observation_space=dict_space if observation_type == "dict" else VECTOR_SPACE,
    )
    if (algo, observation_type) == ("crossq", "dict"):
        with pytest.raises(SystemExit, match="cannot read a Dict"):
            train_on_random_env("crossq dict", algo, **env_kwargs)
        return
    model = train_on_random_env(f"{algo} {observation_type}", algo, **env_kwargs)
    assert ("NormalActionNoise" in repr(model.action_noise)) == (algo in ("td3", "ddpg"))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train", "The env is missing"),
        ("train MiniGrid-Keyworld", "Did you mean MiniGrid-KeyWorld"),
        ("train CartPole-v1 --reward pgfdc", "--demos FILE"),
        ("train CartPole-v1 --reward joy", "Choose from"),
        ("train CartPole-v1 --wrapper no.Such", "no.Such"),
        ("train CartPole-v1 --success no:such", "no:such"),
        ("train CartPole-v1 --eval-episodes 0", "at least 1"),
        ("train CartPole-v1 -n 0", "at least 1"),
        ("train CartPole-v1 -params policy:MlpPolicy", "'MlpPolicy'"),
        ("train CartPole-v1 -params gamma:lambda:0", "cannot be stored"),
        ("train CartPole-v1 -params vec_env_wrapper:'stable_baselines3.common.vec_env.VecExtractDictObs'", "--wrapper"),
        ("train CartPole-v1 -i missing.zip", "missing.zip"),
        ("train Blackjack-v1", "Tuple"),
        ("train Pendulum-v1 --algo dqn", "Discrete"),
        ("evaluate missing", "no run at missing"),
        ("evaluate .", "contains 0 runs"),
        ("evaluate . --video agent.avi", ".gif or .mp4"),
        ("compare CartPole-v1 -o out --seeds 0", "at least 1"),
        ("compare CartPole-v1 -o out --rewards none joy", "Choose from"),
        ("train CartPole-v1 --demos missing.npz", "missing.npz"),
        ("train CartPole-v1 --demos MountainCar-v0", "(4,)"),
        ("train no_module:Mine-v0", "no_module"),
        ("train MountainCar-v0 --algo ppo3", "Choose from"),
        ("train MountainCar-v0 --algo sac", "Box"),
        ("train MountainCar-v0 --algo ars", "ARS"),
        ("train MountainCar-v0 --stpes 5", "--stpes"),
        ("train MountainCar-v0 -n many", "many"),
        ("train MountainCar-v0 -conf mine.yml", "would replace the preset"),
        ("train MountainCar-v0 --env-kwargs size", "size:8"),
        ("record MountainCar-v0 --solver -o new.npz", "for MiniGrid"),
        ("record MountainCar-v0 --actions left -o new.npz", "0 2 2 1"),
        ("record MountainCar-v0 --model missing.zip -o new.npz", "missing.zip"),
        ("record MountainCar-v0 --actions 0 -o .", "is a directory"),
        ("inspect MountainCar-v0 --env CartPole-v1", "(4,)"),
    ],
)
def test_invalid_input_gives_one_line_and_no_run_directory(command, message):
    with pytest.raises(SystemExit) as exit_info:
        run_cli(*command.split())
    assert message in exit_info.value.code
    assert "\n" not in exit_info.value.code
    assert not Path("logs").exists()


@pytest.mark.parametrize("arguments", [[], ["record", "CartPole-v1"], ["inspect", "missing.npz"], ["inspect", "a", "--gfi"]])
def test_installed_command_exits_without_a_traceback(arguments):
    result = subprocess.run([CLI_EXECUTABLE, *arguments], capture_output=True, text=True)
    assert result.returncode != 0
    assert len(result.stderr.splitlines()) == 1
