"""Runs a job whose config is an entry of an RL Zoo config."""

from copy import deepcopy
from itertools import accumulate
from pathlib import Path

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.demonstrations import record_demonstration, save_observations_and_actions
from sb3_pgfdc import CRW
from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.evaluation import EVALUATION_SEED, evaluate_agent
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.agent.training import TrainingRun, TrainOptions, train_model
from sb3_pgfdc.common.resources import get_wrapper_kwargs
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.experiments.jobs import Job, Result
from sb3_pgfdc.training.callbacks import update_running_reward
from sb3_pgfdc.training.trainer import get_trainers

EPISODE_CURVE_POINT_COUNT = 50
CURVE_EVAL_EPISODES = 10
RETURN_WINDOW_EPISODES = 20
# The keys of Job.config that are not part of the RL Zoo entry.
EVALUATION_KEYS = ("eval_episodes", "eval_points", "routes")


class EpisodeRecorderCallback(BaseCallback):
    """Records the task's return and the recent mean bonus at the end of each training episode."""

    def __init__(self) -> None:
        super().__init__()
        self.returns: list[float] = []
        self.bonuses: list[float] = []

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if "episode" in info:
                trainers = get_trainers(self.training_env)
                self.returns.append(float(info["episode"]["r"]))
                self.bonuses.append(sum(bonus.mean for trainer in trainers for bonus in trainer.bonus_combiner.bonus_means))
        return True

    def compute_best_mean_return(self) -> float | None:
        """Return the highest mean return of ``RETURN_WINDOW_EPISODES`` consecutive episodes."""
        if not self.returns:
            return None
        window_size = min(RETURN_WINDOW_EPISODES, len(self.returns))
        return round(float(np.lib.stride_tricks.sliding_window_view(self.returns, window_size).mean(1).max()), 4)

    def compute_curves(self) -> dict[str, list[float]]:
        """Return the running reward and the bonus at evenly spaced episodes."""
        running_rewards = np.array(list(accumulate(self.returns, update_running_reward)))
        episodes = np.unique(np.linspace(0, len(self.returns), EPISODE_CURVE_POINT_COUNT + 1)[1:].astype(int).clip(1))
        return {
            "episode": episodes.tolist(),
            "running_reward": running_rewards[episodes - 1].round(2).tolist(),
            "bonus": [float(f"{self.bonuses[episode - 1]:.3g}") for episode in episodes],
        }


class EvaluationCurveCallback(BaseCallback):
    """
    Evaluates the policy at evenly spaced steps.

    Training episodes would overestimate its return, because successful ones end while failed ones are still running.

    :param env_id: Id of the evaluation environments
    :param interval_count: Number of intervals between the evaluations
    """

    def __init__(self, env_id: str, interval_count: int) -> None:
        super().__init__()
        self.envs = [make_env(env_id) for _ in range(CURVE_EVAL_EPISODES)]
        self.interval_count = interval_count
        self.curve: dict[str, list[float]] = {"steps": [], "return": []}

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps * self.interval_count >= len(self.curve["steps"]) * self.locals["total_timesteps"]:
            self._add_point()

    def _on_training_end(self) -> None:
        self._add_point()

    def _add_point(self) -> None:
        steps = self.model.num_timesteps
        evaluation = evaluate_agent(
            TrainedAgent.from_model(self.model), self.envs, CURVE_EVAL_EPISODES, EVALUATION_SEED + steps
        )
        self.curve["steps"].append(steps)
        self.curve["return"].append(round(evaluation.mean_return, 3))


def train_zoo_entry(job: Job, directory: Path, *callbacks: BaseCallback, evaluate: bool = True) -> TrainingRun:
    """Train on ``job.config``. Actions are sampled on MiniGrid, where deterministic ones get stuck in loops."""
    entry = {key: deepcopy(value) for key, value in job.config.items() if key not in EVALUATION_KEYS}
    if job.demos is not None:
        demo = record_demonstration(job.demos, job.task, job.seed)
        get_wrapper_kwargs(entry)["demos"] = str(save_observations_and_actions(demo, directory / "demo.npz"))
    options = TrainOptions(
        log_directory=directory,
        eval_freq=0 if evaluate else -1,
        eval_episodes=job.eval_episodes,
        deterministic=not job.task.startswith("MiniGrid"),
        device="cpu",
        num_threads=1,
    )
    return train_model(RunConfig.from_zoo_entry(job.task, job.algo, entry, seed=job.seed), options, callbacks)


def run_zoo_entry_job(job: Job, directory: Path) -> Result:
    """Train on ``job.config``, and return the final evaluation and the curves."""
    recorder = EpisodeRecorderCallback()
    curve_callbacks = [EvaluationCurveCallback(job.task, job.config["eval_points"])] if "eval_points" in job.config else []
    # The Atari experiment measures the bonus, and an evaluation would add a third to its cost.
    run = train_zoo_entry(job, directory, recorder, *curve_callbacks, evaluate=not job.task.startswith("ALE/"))
    result: Result = {}
    if recorder.returns:
        result["by_episode"] = recorder.compute_curves()
    if curve_callbacks:
        result["evaluations"] = curve_callbacks[0].curve
    if run.evaluations:
        result["return"] = round(run.evaluations[max(run.evaluations)].mean_return, 4)
    for trainer in get_trainers(run.model.env):
        for reward in trainer.rewards.values():
            if isinstance(reward, CRW):
                result["restarts"] = reward.restart_count
    return result
