"""Runners for the baselines of the discrete tasks: the demonstrator, a random policy, and imitation's GAIL and BC."""

import io
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from imitation.algorithms.adversarial.gail import GAIL
from imitation.algorithms.bc import BC
from imitation.data.types import Trajectory
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from rl_zoo3.utils import get_class_by_name
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.utils import set_random_seed

from benchmarks.demonstrations import record_demonstration
from sb3_pgfdc import Episode
from sb3_pgfdc.agent.evaluation import get_evaluation_seed
from sb3_pgfdc.common.sb3_compat import parse_schedules
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.experiments.jobs import Job, Result

PPO_KEYS = ("learning_rate", "n_steps", "batch_size", "n_epochs", "gamma", "gae_lambda", "ent_coef", "target_kl")
EVAL_ENV_COUNT = 10


def _compute_return(episode: Episode) -> float:
    assert episode.rews is not None
    return float(episode.rews.sum())


def run_demonstrator_job(job: Job, directory: Path) -> Result:
    return {"return": round(_compute_return(record_demonstration(str(job.demos), job.task, job.seed)), 4)}


def run_random_policy_job(job: Job, directory: Path) -> Result:
    env = make_env(job.task)
    env.action_space.seed(job.seed)
    seeds = [get_evaluation_seed(job.seed) + index for index in range(job.eval_episodes)]
    episodes = [collect_episode(env, lambda _: env.action_space.sample(), seed) for seed in seeds]
    return {"return": round(fmean(map(_compute_return, episodes)), 4)}


def make_ppo(entry: dict[str, Any], env_factory: Callable[[], gym.Env], seed: int, **kwargs: Any) -> PPO:
    """Create the PPO of an RL Zoo entry, without its wrappers and callbacks. ``kwargs`` override its arguments."""
    th.set_num_threads(1)
    hyperparams = parse_schedules({key: entry[key] for key in PPO_KEYS if key in entry})
    hyperparams |= {"policy": get_class_by_name(entry["policy"]), **kwargs}
    return PPO(env=make_vec_env(env_factory, entry["n_envs"], seed), seed=seed, device="cpu", **hyperparams)


def _evaluate_model(model: PPO, job: Job) -> Result:
    venv = make_vec_env(lambda: make_env(job.task), min(EVAL_ENV_COUNT, job.eval_episodes), get_evaluation_seed(job.seed))
    mean_return, _ = evaluate_policy(model, venv, job.eval_episodes, deterministic=False)
    return {"return": round(float(np.mean(mean_return)), 4)}


def convert_to_trajectory(episode: Episode, observation_space: gym.Space) -> Trajectory:
    """Convert to imitation's type, with the channel axis where ``observation_space`` has it."""
    obs = episode.obs if episode.obs.shape[1:] == observation_space.shape else episode.obs.transpose(0, 3, 1, 2)
    return Trajectory(obs, episode.acts, None, episode.terminal)


def make_gail(model: PPO, episode: Episode, log_directory: str, batch_size: int = 128) -> GAIL:
    """``episode`` is repeated, because GAIL rejects demonstrations that are shorter than its batch."""
    venv = model.get_env()
    assert venv is not None
    return GAIL(
        demonstrations=[convert_to_trajectory(episode, venv.observation_space)] * (batch_size // len(episode) + 1),
        demo_batch_size=batch_size,
        venv=venv,
        gen_algo=model,
        reward_net=BasicRewardNet(venv.observation_space, venv.action_space),
        n_disc_updates_per_round=max(1, model.n_steps * model.n_envs // 256),
        allow_variable_horizon=True,
        custom_logger=logger.configure(log_directory, []),
        log_dir=log_directory,
    )


def run_gail_job(job: Job, directory: Path) -> Result:
    """The learning rate must be constant: GAIL calls ``learn()`` once per rollout, so a schedule would always be at 0."""
    model = make_ppo(job.config, lambda: make_env(job.task), job.seed)
    trainer = make_gail(model, record_demonstration(str(job.demos), job.task, job.seed), str(directory))
    with redirect_stderr(io.StringIO()):  # Hides GAIL's progress bar.
        trainer.train(job.config["n_timesteps"])
    return _evaluate_model(model, job)


def train_behavior_cloning(
    job: Job,
    episode: Episode,
    observation_space: gym.Space,
    action_space: gym.Space,
    directory: Path,
    policy: ActorCriticPolicy | None = None,
) -> ActorCriticPolicy:
    """Run imitation's ``BC`` on full batches for ``job.config["n_epochs"]``. ``policy=None`` selects its default policy."""
    th.set_num_threads(1)
    set_random_seed(job.seed)
    trainer = BC(
        observation_space=observation_space,
        action_space=action_space,
        rng=np.random.default_rng(job.seed),
        policy=policy,
        demonstrations=[convert_to_trajectory(episode, observation_space)],
        batch_size=len(episode),
        device="cpu",
        custom_logger=logger.configure(str(directory), []),
    )
    trainer.train(n_epochs=job.config["n_epochs"], progress_bar=False)
    return trainer.policy


def run_behavior_cloning_job(job: Job, directory: Path) -> Result:
    """Clone the demonstration with the policy of ``job.config``."""
    model = make_ppo(job.config, lambda: make_env(job.task), job.seed)
    episode = record_demonstration(str(job.demos), job.task, job.seed)
    train_behavior_cloning(job, episode, model.observation_space, model.action_space, directory, model.policy)
    return _evaluate_model(model, job)
