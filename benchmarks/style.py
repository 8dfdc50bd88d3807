"""PGfDC's style experiment: does the agent follow the demonstrated route?"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from stable_baselines3.common.vec_env import unwrap_vec_wrapper

from benchmarks.demonstrations import record_demonstration
from benchmarks.training import train_zoo_entry
from sb3_pgfdc import Discriminator, Episode, VecPGfDC
from sb3_pgfdc.agent.actor import ModelActor
from sb3_pgfdc.demos.episode import episodes_to_transitions
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.experiments.jobs import Job, Result

PLOTTED_POLICIES = ("Demonstrator", "PGfDC", "PPO")


def list_visited_cells(env_id: str, episode: Episode) -> list[list[int]]:
    """Replay an episode of GridWorld, and return the positions of the agent without consecutive duplicates."""
    env = make_env(env_id)
    env.reset()
    cells = [[1, 1]]
    for action in episode.acts:
        env.step(action)
        cell = [int(coordinate) for coordinate in env.get_wrapper_attr("agent_pos")]
        if cell != cells[-1]:
            cells.append(cell)
    return cells


def compute_mean_score(discriminator: Discriminator, episodes: list[Episode]) -> float:
    batch = episodes_to_transitions(episodes)
    return round(discriminator.compute_logits(batch.obs, batch.acts).sigmoid().mean().item(), 3)


def compute_cell_coverage(demo_cells: list[list[int]], cells: list[list[int]]) -> float:
    """Return the fraction of ``demo_cells`` that is in ``cells``, without the start and the goal, which all routes share."""
    return fmean(cell in cells for cell in demo_cells[1:-1])


def run_style_job(job: Job, directory: Path) -> Result:
    """
    Train PGfDC on each of ``config["routes"]``, and score it, the demonstration, a random policy and ``job.baselines``.

    ``"style"`` is the paper's measure, the run's own discriminator. That has seen only PGfDC's steps as negatives, so
    ``"coverage"`` measures the same without it.
    """
    env = make_env(job.task)
    env.action_space.seed(job.seed)

    def collect_episodes(policy: Callable[[Any], Any]) -> list[Episode]:
        return [collect_episode(env, policy, job.seed) for _ in range(max(job.eval_episodes // 5, 1))]

    baseline_episodes = {"Random policy": collect_episodes(lambda _: env.action_space.sample())}
    for baseline in job.baselines:
        model = train_zoo_entry(baseline, directory, evaluate=False).model
        baseline_episodes[baseline.method] = collect_episodes(ModelActor(model, env, job.seed))
    scores, coverages, routes = {}, {}, {}
    for route in job.config["routes"]:
        model = train_zoo_entry(replace(job, demos=route), directory, evaluate=False).model
        wrapper: Any = unwrap_vec_wrapper(model.env, VecPGfDC)  # type: ignore[arg-type]
        episodes = {
            "Demonstrator": [record_demonstration(route, job.task, job.seed)],
            "PGfDC": collect_episodes(ModelActor(model, env, job.seed)),
            **baseline_episodes,
        }
        paths = {name: [list_visited_cells(job.task, episode) for episode in episodes[name]] for name in episodes}
        scores[route] = {name: compute_mean_score(wrapper.rewards[0], episodes[name]) for name in episodes}
        coverages[route] = {
            name: round(fmean(compute_cell_coverage(paths["Demonstrator"][0], cells) for cells in paths[name]), 3)
            for name in paths
        }
        routes[route] = {name: paths[name][0] for name in PLOTTED_POLICIES}
    return {"style": scores, "coverage": coverages, "routes": routes}
