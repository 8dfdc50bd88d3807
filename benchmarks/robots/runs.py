"""Runners that train on a continuous-control task with ``sb3-pgfdc train``, and evaluate what it saved."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

import sb3_pgfdc
from benchmarks.command import describe_teacher, train_with_arguments
from benchmarks.demonstrations import save_observations_and_actions
from benchmarks.robots.demonstrators import get_job_demonstrations
from benchmarks.robots.evaluation import OnnxAgent, evaluate_on_task
from benchmarks.robots.tasks import get_robot_task
from sb3_pgfdc import load_agent, save_demonstrations
from sb3_pgfdc.agent.evaluation import make_network_agent
from sb3_pgfdc.experiments.jobs import Job, Result

CURVE_POINT_COUNT = 50
CURVE_WINDOW_EPISODES = 20


class TrainingCurveCallback(BaseCallback):
    """
    Records the success rate of the last ``CURVE_WINDOW_EPISODES`` training episodes, including those of a teacher.

    Episodes that have not happened yet count as failures, so that one early success does not read as 100%.

    :param is_success: Reads success from the ``info`` of an episode's last step
    :param interval: Steps between the points of the curve
    """

    def __init__(self, is_success: Callable[[dict[str, Any]], bool], interval: int) -> None:
        super().__init__()
        self.is_success = is_success
        self.interval = interval
        self.start_time = time.process_time()
        self.successes: deque[bool] = deque(maxlen=CURVE_WINDOW_EPISODES)
        self.curve: dict[str, list[float]] = {"steps": [], "training_success": [], "cpu_seconds": []}

    @classmethod
    def from_job(cls, job: Job) -> TrainingCurveCallback:
        return cls(get_robot_task(job.task).is_success, max(job.config["n_timesteps"] // CURVE_POINT_COUNT, 1))

    def _on_step(self) -> bool:
        steps = zip(self.locals["infos"], self.locals["dones"], strict=True)
        self.successes.extend(self.is_success(info) for info, done in steps if done)
        if self.num_timesteps >= (len(self.curve["steps"]) + 1) * self.interval:
            self.curve["steps"].append(self.num_timesteps)
            self.curve["training_success"].append(sum(self.successes) / CURVE_WINDOW_EPISODES)
            self.curve["cpu_seconds"].append(round(time.process_time() - self.start_time, 1))
        return True

    def get_result(self) -> Result:
        """Return the curve, the step count, and the CPU time since this callback was created."""
        training_seconds = round(time.process_time() - self.start_time, 1)
        return {"training": self.curve, "trained_steps": self.num_timesteps, "training_seconds": training_seconds}


def _train_agent(job: Job, demo_paths: Sequence[Path], directory: Path) -> tuple[Path, Result]:
    """Train with only the steps, the seed and the task's own arguments. Return the run's directory and its statistics."""
    task = get_robot_task(job.task)
    arguments = [task.env_id, "--demos", *map(str, demo_paths), "--eval-freq", "0", "--eval-episodes", "1"]
    for key, value in task.env_kwargs.items():
        arguments += ["--env-kwargs", f"{key}:{value!r}"]
    for wrapper in task.wrappers:
        arguments += ["--wrapper", wrapper]
    callback = TrainingCurveCallback.from_job(job)
    run = train_with_arguments(job, arguments, directory, [callback])
    return run.directory, callback.get_result() | describe_teacher(run)


def run_network_job(job: Job, directory: Path) -> Result:
    """
    Train from observations and actions, and evaluate the exported network alone.

    An agent whose teacher acts cannot be exported. Its ``"success"`` is 0, ``"agent_success"`` holds the teacher's rate,
    and ``"network_success"`` the network's.
    """
    with closing(get_robot_task(job.task).make_env()) as env:
        demos = get_job_demonstrations(job, env)
        paths = [save_observations_and_actions(demo, directory / f"demo_{index}.npz") for index, demo in enumerate(demos)]
        run_directory, result = _train_agent(job, paths, directory)
        if result["guided"]:
            agent = load_agent(run_directory, job.seed)
            rates = [evaluate_on_task(job, env, actor)["success"] for actor in (agent, make_network_agent(agent))]
            return result | {"success": 0.0, "agent_success": rates[0], "network_success": rates[1]}
        sb3_pgfdc.export_agent(run_directory, directory / "agent.onnx")
        return result | evaluate_on_task(job, env, OnnxAgent(directory / "agent.onnx"))


def run_agent_job(job: Job, directory: Path) -> Result:
    """Train from demonstrations without rewards, and evaluate the saved agent, in which a teacher may act."""
    with closing(get_robot_task(job.task).make_env()) as env:
        demos = [replace(demo, rews=None) for demo in get_job_demonstrations(job, env)]
        run_directory, result = _train_agent(job, [save_demonstrations(directory / "demo.npz", demos)], directory)
        return result | evaluate_on_task(job, env, load_agent(run_directory, job.seed))
