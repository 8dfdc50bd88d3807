"""Records or loads the demonstrations of a continuous-control job."""

from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks.demonstrations import FIRST_DEMO_SEED
from benchmarks.robots.evaluation import run_episode
from benchmarks.robots.policies import Policy, load_expert_policy, make_scripted_policy
from benchmarks.robots.shuffle import ShuffleElements
from benchmarks.robots.tasks import get_robot_task, is_flag_set
from sb3_pgfdc import Episode, load_demonstrations
from sb3_pgfdc.common.transitions import index_obs
from sb3_pgfdc.demos.episode import make_episode
from sb3_pgfdc.experiments.jobs import Job

# Keyed by Job.demos.
DEMO_COUNTS = {"script": 1, "one": 1, "ten": 10}
MAX_ATTEMPTS_PER_DEMO = 50


def _record_successful_episode(env: gym.Env, make_policy: Callable[[gym.Env], Policy], seed: int) -> Episode | None:
    """Return ``None`` if the episode fails at its last step, or is successful from its first."""
    policy = make_policy(env)
    rollout = run_episode(env, lambda obs: np.clip(policy(obs), -1, 1).astype(np.float32), seed)
    if is_flag_set(rollout.infos[0]) or not is_flag_set(rollout.infos[-1]):
        return None
    return make_episode(rollout.observations, rollout.actions, rollout.rewards, rollout.terminated)


def record_demonstrations(
    env: gym.Env, seed: int, count: int = 1, make_policy: Callable[[gym.Env], Policy] = make_scripted_policy
) -> list[Episode]:
    """
    Record the first ``count`` successful episodes, from ``reset(seed=FIRST_DEMO_SEED + seed)`` and the following seeds.

    :param env: Environment that reports a success flag
    :param seed: Seed of the job
    :param count: Number of episodes
    :param make_policy: Creates the policy for one episode of an environment
    """
    if isinstance(env, ShuffleElements):
        return [_shuffle_episode(env, episode) for episode in record_demonstrations(env.env, seed, count, make_policy)]
    episodes = []
    attempt_count = MAX_ATTEMPTS_PER_DEMO * count
    for attempt in range(attempt_count):
        if episode := _record_successful_episode(env, make_policy, FIRST_DEMO_SEED + seed + attempt):
            episodes.append(episode)
        if len(episodes) == count:
            return episodes
    raise RuntimeError(f"The demonstrator succeeded in {len(episodes)} of {attempt_count} episodes, expected {count}.")


def _shuffle_episode(env: ShuffleElements, episode: Episode) -> Episode:
    observations = [env.shuffle_observation(index_obs(episode.obs, index)) for index in range(len(episode) + 1)]
    return make_episode(observations, [env.shuffle_action(action) for action in episode.acts], episode.rews, episode.terminal)


def get_job_demonstrations(job: Job, env: gym.Env) -> list[Episode]:
    """Return the demonstrations of ``job``, with their rewards. A person's recording is the file numbered ``job.seed``."""
    task = get_robot_task(job.task)
    count = DEMO_COUNTS[str(job.demos)]
    if task.recording_file:
        paths = [Path(job.directories["robot_data"], task.recording_file.format(seed=job.seed + i)) for i in range(count)]
        return load_demonstrations(paths)
    if task.expert_file:
        expert = load_expert_policy(Path(job.directories["robot_data"], task.expert_file))
        return record_demonstrations(env, job.seed, count, lambda _: expert)
    return record_demonstrations(env, job.seed, count)
