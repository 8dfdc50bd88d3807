"""A runner that trains with ``sb3-pgfdc train``, and evaluates the exported network independently of the package."""

from functools import partial
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym

from benchmarks.command import train_with_arguments
from benchmarks.demonstrations import FIRST_DEMO_SEED, save_observations_and_actions
from benchmarks.discrete import tasks
from benchmarks.robots.evaluation import OnnxAgent, run_episode
from benchmarks.robots.runs import TrainingCurveCallback
from benchmarks.robots.tasks import is_flag_set
from sb3_pgfdc import Episode, export_agent
from sb3_pgfdc.agent.evaluation import get_evaluation_seed
from sb3_pgfdc.demos.episode import make_episode
from sb3_pgfdc.experiments.jobs import Job, Result


def record_demonstration(env_id: str, seed: int) -> Episode:
    """Record the first successful episode of the task's script, from ``reset(seed=FIRST_DEMO_SEED + seed)`` on."""
    env, demonstrator = gym.make(env_id), tasks.TASKS[env_id][-1]
    if demonstrator is None:
        raise ValueError(f"{env_id} has no demonstrator. Use a method without `demos`.")
    rollouts = (run_episode(env, partial(demonstrator, env.unwrapped), index) for index in count(FIRST_DEMO_SEED + seed))
    rollout = next(rollout for rollout in rollouts if is_flag_set(rollout.infos[-1]))
    return make_episode(rollout.observations, rollout.actions, rollout.rewards, rollout.terminated)


def evaluate_file(job: Job, path: Path) -> Result:
    """Return the success rate, return and length of the ONNX file ``path``, over episodes from unseen seeds."""
    env, agent, rollouts = gym.make(job.task), OnnxAgent(path), []

    def predict_action(obs: Any) -> Any:
        masks = {"action_masks": env.get_wrapper_attr("action_masks")()} if "action_masks" in agent.inputs else {}
        return agent.predict({"observation": obs} | masks)

    for index in range(job.eval_episodes):
        agent.reset()
        rollout = run_episode(env, predict_action, get_evaluation_seed(job.seed) + index)
        rollouts.append((is_flag_set(rollout.infos[-1]), sum(rollout.rewards), len(rollout.actions)))
    successes, returns, lengths = zip(*rollouts, strict=True)
    return {"success": round(fmean(successes), 3), "return": round(fmean(returns), 3), "steps": round(fmean(lengths), 1)}


def run_network_job(job: Job, directory: Path) -> Result:
    """Train from the observations and actions of one demonstration, or from none, and evaluate the exported network."""
    demos = job.demos and save_observations_and_actions(record_demonstration(job.task, job.seed), directory / "demo.npz")
    arguments = [f"{tasks.__name__}:{job.task}", "--demos", str(demos or "none"), "--eval-freq", "0"]
    arguments += ["--eval-episodes", str(job.eval_episodes)]
    callback = TrainingCurveCallback.from_job(job)
    run = train_with_arguments(job, arguments, directory, [callback])
    uses_objects = getattr(run.model.policy.features_extractor, "uses_objects", False)
    result = callback.get_result() | ({"prior": "objects"} if uses_objects else {})
    return result | evaluate_file(job, export_agent(run.directory, directory / "agent.onnx"))
