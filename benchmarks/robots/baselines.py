"""Runners for other methods that learn a continuous-control task from the same demonstration."""

import time
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.baselines import train_behavior_cloning
from benchmarks.robots.demonstrators import get_job_demonstrations
from benchmarks.robots.evaluation import StatelessAgent, evaluate_on_task
from benchmarks.robots.rlpd import make_rlpd
from benchmarks.robots.runs import TrainingCurveCallback
from benchmarks.robots.tasks import get_robot_task
from sb3_pgfdc.experiments.jobs import Job, Result


class ReplayAgent:
    """Executes ``actions`` open-loop, and then repeats the last one."""

    def __init__(self, actions: np.ndarray) -> None:
        self.actions = actions
        self.reset()

    def reset(self) -> None:
        self.step_index = -1

    def predict(self, obs: Any) -> np.ndarray:
        self.step_index = min(self.step_index + 1, len(self.actions) - 1)
        return self.actions[self.step_index]


class CpuTimeLimitCallback(BaseCallback):
    """Stops training ``limit_seconds`` of CPU time after it was created."""

    def __init__(self, limit_seconds: float) -> None:
        super().__init__()
        self.deadline = time.process_time() + limit_seconds

    def _on_step(self) -> bool:
        return time.process_time() < self.deadline


def run_replay_job(job: Job, directory: Path) -> Result:
    """Replay the demonstration's actions from each initial state."""
    with closing(get_robot_task(job.task).make_env()) as env:
        (demo,) = get_job_demonstrations(job, env)
        return evaluate_on_task(job, env, ReplayAgent(demo.acts)) | {"trained_steps": 0}


def run_behavior_cloning_job(job: Job, directory: Path) -> Result:
    """Train the default policy of imitation's ``BC`` for ``config["n_epochs"]`` epochs."""
    with closing(get_robot_task(job.task).make_env()) as env:
        (demo,) = get_job_demonstrations(job, env)
        start_time = time.process_time()
        policy = train_behavior_cloning(job, demo, env.observation_space, env.action_space, directory)
        training_seconds = round(time.process_time() - start_time, 1)
        return evaluate_on_task(job, env, StatelessAgent(policy)) | {"trained_steps": 0, "training_seconds": training_seconds}


def run_rlpd_job(job: Job, directory: Path) -> Result:
    """Train RLPD until ``config["n_timesteps"]`` or ``config["cpu_limit_seconds"]``. It gets the demonstration's rewards."""
    th.set_num_threads(1)
    with closing(get_robot_task(job.task).make_env()) as env:
        demos = get_job_demonstrations(job, env)
        curve_callback = TrainingCurveCallback.from_job(job)
        time_limit_callback = CpuTimeLimitCallback(job.config["cpu_limit_seconds"])
        model = make_rlpd(env, demos, job.seed, **job.config.get("hyperparams", {}))
        model.learn(job.config["n_timesteps"], [curve_callback, time_limit_callback])
        return curve_callback.get_result() | evaluate_on_task(job, env, StatelessAgent(model))
