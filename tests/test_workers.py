"""Slow envs run in worker processes, with the same results as in one process."""

import multiprocessing
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_pgfdc.agent.workers import WorkerVecEnv, make_base_vec_env, measure_parallel_step_seconds, select_vec_env
from tests.cli_utils import load_evaluations, run_cli
from tests.utils import PROJECT_ROOT, run_python


class DelayedEnv(gym.Env):
    """A random walk whose observations and rewards are float64, although its space is float32."""

    observation_space, action_space = spaces.Box(-99, 99, (1,)), spaces.Discrete(2)

    def __init__(self, step_delay=0.0, noise_source="own", extra_info=None):
        self.step_delay, self.noise_source, self.info = step_delay, noise_source, extra_info or {}

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        Path(f"{os.getpid()}.pid").touch()
        self.position = self.np_random.normal(size=1)
        return self.position, {}

    def step(self, action):
        time.sleep(self.step_delay)
        if self.noise_source == "error":
            raise RuntimeError("the simulator crashed")
        generator = np.random if self.noise_source == "global" else self.np_random
        self.position = self.position + action - 0.5 + generator.normal()
        return self.position, self.position[0] / 3, bool(abs(self.position[0]) > 2), False, dict(self.info)


gym.register("Delayed-v0", f"{__name__}:DelayedEnv", max_episode_steps=5)


@pytest.mark.parametrize(
    ("env_kwargs", "is_parallel"),
    [({}, True), (dict(noise_source="global"), False), (dict(extra_info={"function": lambda: 0}), False)],
)
def test_step_measurement_excludes_envs_that_workers_would_change(env_kwargs, is_parallel):
    assert (measure_parallel_step_seconds(lambda: DelayedEnv(0.01, **env_kwargs)) >= 0.01) == is_parallel


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("auto", 0.05, 4, 5000), "subproc_or_dummy"),
        (("auto", 0.05, 1, 5000), "dummy"),
        (("auto", 0.05, 4, 100), "dummy"),
        (("auto", 0.0, 4, 10**9), "dummy"),
        (("dummy", 0.05, 4, 5000), "dummy"),
    ],
)
def test_vec_env_selection(arguments, expected):
    assert select_vec_env(*arguments) == expected


@pytest.mark.slow
def test_automatic_workers_repeat_the_run_of_one_process(monkeypatch, capsys):
    monkeypatch.setattr("sb3_pgfdc.agent.workers.MIN_TOTAL_SECONDS", 0)
    flags = "Delayed-v0", "--env-kwargs", "step_delay:0.001", "-n", 64, "--seed", 0, "--eval-episodes", 5, "--n-eval-envs", 3
    flags += "-params", "n_envs:2", "n_steps:8", "batch_size:16"
    run_cli("train", *flags, "-f", "serial", "--vec-env", "dummy")
    assert len(list(Path().glob("*.pid"))) == 1
    run_cli("train", *flags, "-f", "parallel")
    assert len(list(Path().glob("*.pid"))) == 1 + 2 + 3

    serial, parallel = (PPO.load(f"{name}/ppo/Delayed-v0_1/Delayed-v0.zip").policy for name in ("serial", "parallel"))
    assert parallel.parameters_to_vector().tolist() == serial.parameters_to_vector().tolist()
    assert load_evaluations("parallel")["results"].tolist() == load_evaluations("serial")["results"].tolist()
    capsys.readouterr()
    run_cli("evaluate", "serial", "--episodes", 2, "--vec-env", "dummy")
    expected_output = capsys.readouterr().out
    run_cli("evaluate", "serial", "--episodes", 2)
    assert capsys.readouterr().out == expected_output
    assert len(list(Path().glob("*.pid"))) == 1 + 2 + 3 + 2
    assert multiprocessing.active_children() == []


@pytest.mark.slow
def test_workers_fall_back_to_one_process():
    def make_env(parent_id=os.getpid()):  # noqa: B008
        assert os.getpid() == parent_id
        return DelayedEnv()

    with pytest.warns(UserWarning, match="run in one process"):
        assert type(make_base_vec_env([DelayedEnv, make_env], "subproc_or_dummy")) is DummyVecEnv
    assert multiprocessing.active_children() == []


@pytest.mark.slow
def test_workers_close_after_one_has_crashed():
    venv = WorkerVecEnv([DelayedEnv, lambda: DelayedEnv(noise_source="error")])
    venv.reset()
    with pytest.raises(ChildProcessError, match="--vec-env dummy"):
        venv.step(np.zeros(2, int))
    venv.close()
    assert multiprocessing.active_children() == []


@pytest.mark.slow
def test_workers_do_not_run_a_script_without_main_guard_again():
    Path("script.py").write_text(
        f"import sys\nsys.path.append({str(PROJECT_ROOT)!r})\nimport gymnasium as gym\n"
        "from sb3_pgfdc.agent.workers import WorkerVecEnv\n"
        "class Wrapper(gym.Wrapper): pass\n"
        "print('started', flush=True)\n"
        "print(WorkerVecEnv([lambda: Wrapper(gym.make('CartPole-v1'))] * 2).reset().shape)\n"
    )
    assert run_python("script.py").stdout.splitlines() == ["started", "(2, 4)"]
