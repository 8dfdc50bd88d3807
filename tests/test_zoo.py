"""The bundled configs, through RL Zoo's own scripts."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3 import PPO
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_pgfdc.common.resources import get_bundled_demo_paths, get_wrapper_kwargs, load_bundled_config
from sb3_pgfdc.envs.minigrid import TASKS
from tests.cli_utils import run_zoo_script
from tests.utils import PROJECT_ROOT, load_intrinsic_state, run_python

pytestmark = pytest.mark.usefixtures("short_pretraining")

CONFIG_DIRECTORY = PROJECT_ROOT / "hyperparams"
PAPER_CONFIGS = {"pgfdc.yml": "ppo", "pgfdc_no_demo.yml": "ppo", "ppo.yml": "ppo", "a2c.yml": "a2c", "pgfdc_trpo.yml": "trpo"}
SHORT_RUN = ["-n", 64, "--seed", 0, "-params", "n_envs:2", "n_steps:16"]


@pytest.mark.slow
def test_zoo_readme_command_in_the_project_root(tmp_path):
    command = ["-m", "rl_zoo3.train", "--algo", "ppo", "--env", "MiniGrid-KeyWorld", "-conf", "hyperparams/pgfdc.yml"]
    flags = ["-f", tmp_path, "-tb", tmp_path, "-P", "--vec-env", "subproc", "--eval-freq", -1, *SHORT_RUN, "n_steps:1100"]
    result = run_python(*command, *flags, cwd=PROJECT_ROOT)
    assert result.returncode == 0, result.stderr
    tags = EventAccumulator(str(tmp_path / "MiniGrid-KeyWorld/PPO_1")).Reload().Tags()["scalars"]
    assert {"discriminator/bonus", "discriminator/demo_score", "icm/bonus", "icm/forward_loss"} <= set(tags)


@pytest.mark.parametrize("file_name", ["pgfdc.yml", "pgfdc_plus.yml"])
def test_zoo_evaluation_resuming_enjoy_and_video(file_name, capsys):
    env_id = "MiniGrid-GridWorld"
    entry = load_bundled_config(file_name)[env_id]
    get_wrapper_kwargs(entry)["demos"] = shutil.copy(get_bundled_demo_paths()[env_id], "demo.npz")
    Path("config.yml").write_text(yaml.safe_dump({env_id: entry}))

    run_zoo_script("train", "--env", env_id, "-conf", "config.yml", "--eval-freq", 64, "--eval-episodes", 2, *SHORT_RUN)
    returns, lengths = (np.load(f"logs/ppo/{env_id}_1/evaluations.npz")[key] for key in ("results", "ep_lengths"))
    assert returns == pytest.approx(np.where(lengths < 192, 1 - 0.9 * lengths / 192, 0), abs=1e-5)

    run_zoo_script("train", "--env", env_id, "-conf", "config.yml", "-i", f"logs/ppo/{env_id}_1/{env_id}.zip", *SHORT_RUN)
    states = load_intrinsic_state(PPO.load(f"logs/ppo/{env_id}_2/{env_id}.zip")).values()
    assert {state["steps"] for state in states if "steps" in state} == {128}

    Path("demo.npz").unlink()
    run_zoo_script("enjoy", "--env", env_id, "-f", "logs", "--no-render", "-n", 200)
    assert "Episode Reward" in capsys.readouterr().out
    run_zoo_script("record_video", "--env", env_id, "-f", "logs", "-n", 5)
    assert len(list(Path("logs").rglob("*.mp4"))) == 1


@pytest.mark.parametrize("file_name", ["pgfdc.yml", "pgfdc_plus.yml"])
def test_zoo_optimize(file_name):
    flags = ["-optimize", "--n-trials", 1, "--no-optim-plots", "--eval-episodes", 1, "--n-evaluations", 1]
    run_zoo_script("train", "--env", "MiniGrid-GridWorld", "-conf", CONFIG_DIRECTORY / file_name, *flags, *SHORT_RUN)
    (report_path,) = Path("logs").rglob("report*.csv")
    assert report_path.read_text().count("COMPLETE") == 1


@pytest.mark.parametrize(("file_name", "algo"), PAPER_CONFIGS.items())
@pytest.mark.parametrize("task", TASKS)
def test_zoo_paper_config_trains(file_name, algo, task):
    flags = ["--algo", algo, "-conf", CONFIG_DIRECTORY / file_name, "--eval-freq", -1, *SHORT_RUN, "n_steps:32"]
    run_zoo_script("train", "--env", f"MiniGrid-{task}", *flags)
    assert Path(f"logs/{algo}/MiniGrid-{task}_1/MiniGrid-{task}.zip").exists()


@pytest.mark.parametrize("file_name", ["crw.yml", "rnd.yml", "ucb.yml", "epsilon_greedy.yml"])
def test_zoo_dqn_configs_share_hyperparams_and_log_the_running_reward(file_name, capsys):
    def load_hyperparams(name):
        entry = load_bundled_config(name)["MountainCar-v0"]
        return {key: value for key, value in entry.items() if key not in ("policy", "callback", "vec_env_wrapper")}

    assert load_hyperparams(file_name) == load_hyperparams("crw.yml")
    flags = ["-n", 160, "--log-interval", 1, "--env-kwargs", "max_episode_steps:10", "-params", "learning_starts:140"]
    run_zoo_script("train", "--env", "MountainCar-v0", "--algo", "dqn", "-conf", CONFIG_DIRECTORY / file_name, *flags)
    assert ["|", "running_reward", "|", "-10", "|"] in [line.split() for line in capsys.readouterr().out.splitlines()]


@pytest.mark.slow
def test_zoo_crw_on_atari():
    flags = ["-conf", CONFIG_DIRECTORY / "crw_atari.yml", "--eval-freq", -1, *SHORT_RUN, "n_steps:128", "n_epochs:1"]
    run_zoo_script("train", "--env", "ALE/MontezumaRevenge-v5", *flags)
    (model_path,) = Path("logs").rglob("*.zip")
    assert load_intrinsic_state(PPO.load(model_path))["crw"]["reward"]["running_loss"] > 0


@pytest.mark.parametrize("task", TASKS)
def test_zoo_recognizes_task_as_minigrid(task):
    """RL Zoo evaluates with sampled actions only if it does."""
    assert ExperimentManager.is_minigrid(f"MiniGrid-{task}")


def test_no_task_id_is_a_prefix_of_another():
    """RL Zoo's plots match run directories by substring."""
    assert not any(first != second and second.startswith(first) for first in TASKS for second in TASKS)
