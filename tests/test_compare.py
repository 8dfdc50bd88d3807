"""``sb3-pgfdc compare``. tests/test_benchmarks.py covers the workers, which it shares with the benchmark."""

import json
import sys
from argparse import ArgumentParser
from pathlib import Path

import gymnasium as gym
import pytest
from PIL import Image

import sb3_pgfdc as pg
from sb3_pgfdc.cli.compare import add_arguments, describe_policies, make_jobs
from sb3_pgfdc.cli.main import main

ENV_SOURCE = """
import gymnasium as gym
import numpy as np

from compared_constants import IS_SOLVABLE


class CodeEnv(gym.Env):
    '''Succeeds after `length` actions that are all 1.'''

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=0, reward=1.0, has_flag=True):
        self.length, self.reward, self.has_flag = length, reward, has_flag

    def reset(self, seed=None, options=None):
        self.step_count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.step_count += 1
        is_success = IS_SOLVABLE and (self.length == 0 or (action == 1 and self.step_count == self.length))
        terminated = bool(action != 1 or self.step_count >= self.length)
        info = {"is_success": bool(is_success)} if self.has_flag else {}
        return np.full(1, self.step_count / 50, np.float32), self.reward * is_success, terminated, False, info


gym.register("Compared-v0", CodeEnv, max_episode_steps=50)
"""
TINY_RUN = ("-n", "8", "--eval-freq", "0", "--eval-episodes", "2", "-params", "n_envs:1", "n_steps:8", "batch_size:8")


def unload_env():
    """Undo the import of the env, as the start of a new process would."""
    gym.registry.pop("Compared-v0", None)
    for name in ("compared_env", "compared_constants"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def env_module(isolated_cwd, tmp_path, monkeypatch):
    Path("compared_env.py").write_text(ENV_SOURCE)
    Path("compared_constants.py").write_text("IS_SOLVABLE = True")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    unload_env()


def run_compare(*arguments):
    """Return the rows of the table, by reward."""
    main(["compare", "compared_env:Compared-v0", "-o", "out", "--workers", "1", "--seeds", "1", *TINY_RUN, *arguments])
    return {line.split()[1]: line for line in Path("out/table.md").read_text().splitlines() if line.startswith("| ")}


def get_result_times():
    return {path: path.stat().st_mtime_ns for path in Path("out/results").rglob("*.json")}


def test_compare_writes_a_table_and_a_plot_and_repeats_no_run():
    """Only the reward that clones the demonstration enters a code of 20 actions."""
    pg.record(gym.make("compared_env:Compared-v0", length=20), "demo.npz", [1] * 20)
    arguments = ["--env-kwargs", "length:20", "--demos", "demo.npz", "--rewards", "PGfDC+", "none"]
    rows = run_compare(*arguments, "--seeds", "2")
    result_times = get_result_times()
    assert "| 100% (2 of 2 solved) |" in rows["pgfdc_plus"]
    assert sorted(json.loads(path.read_text())["seed"] for path in result_times) == [0, 0, 1, 1]
    assert Image.open("out/curves.png").format == "PNG"

    run_compare(*arguments)
    assert get_result_times() == result_times


@pytest.mark.parametrize(
    ("arguments", "expected_algo", "has_policy_note"),
    [
        (["--rewards", "none", "PGfDC+"], "sac", True),
        (["--rewards", "none", "icm"], "ppo", False),
        (["--rewards", "none", "PGfDC+", "--algo", "ppo"], "ppo", False),
    ],
)
def test_compare_uses_one_algorithm_and_step_count(arguments, expected_algo, has_policy_note):
    pg.record("Pendulum-v1", "demo.npz", [[1.0]] * 10, seed=0)
    parser = ArgumentParser()
    add_arguments(parser)
    jobs = make_jobs(parser.parse_args(["Pendulum-v1", "--demos", "demo.npz", "-o", "out", *arguments]), Path("out"))
    assert {job.algo for job in jobs} == {expected_algo}
    assert len({job.config["run"]["n_timesteps"] for job in jobs}) == 1
    assert ("pgfdc_plus uses RelationalPolicy" in (describe_policies(jobs) or "")) == has_policy_note


def test_compare_evaluates_in_the_env_of_train():
    """The evaluation's reward of 3 overrides the training's, and the wrapper clips it."""
    arguments = ["--env-kwargs", "reward:2", "--eval-env-kwargs", "reward:3"]
    arguments += ["--wrapper", "gymnasium.wrappers.ClipReward(min_reward=0, max_reward=2.5)"]
    assert "| 2.500 |" in run_compare("--rewards", "none", *arguments)["none"]


def test_compare_reruns_after_a_module_of_the_env_changes():
    assert "1 of 1 solved" in run_compare("--rewards", "none")["none"]
    Path("compared_constants.py").write_text("IS_SOLVABLE = False")
    unload_env()
    with pytest.warns(UserWarning, match=r"because compared_constants\.py changed"):
        assert "0 of 1 solved" in run_compare("--rewards", "none")["none"]


def test_compare_claims_no_success_without_evidence():
    rows = run_compare("--rewards", "none", "--env-kwargs", "has_flag:False", "reward:-1")
    assert "| not known (1 completed) | -1.000 |" in rows["none"]


def test_compare_shows_the_results_of_a_release():
    """Release b52626b stored the parsed arguments as the config."""
    result = {
        "method": "icm",
        "task": "Compared-v0",
        "seed": 0,
        "runner": "sb3_pgfdc.cli.compare.run_job",
        "algo": "ppo",
        "config": {"arguments": {"env": "compared_env:Compared-v0"}, "recipe": {"n_envs": 4}},
        "demos": None,
        "rivals": [],
        "return": 0.25,
        "success_rate": 0.5,
        "commit": "",
    }
    Path("out/results/Compared-v0").mkdir(parents=True)
    Path("out/results/Compared-v0/0-0123456789ab.json").write_text(json.dumps(result))
    assert run_compare("--rewards", "none")["Compared-v0"] == "| Compared-v0 | icm | 0 | 50% | 0.250 | unknown |"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--seeds", "0"], "--seeds must be at least 1, got 0"), (["--eval-freq", "-1"], "requires evaluations")],
)
def test_compare_rejects_invalid_arguments(arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_compare(*arguments)
