"""The demonstrations of the discrete tasks. ``python -m benchmarks.demonstrations`` records those in demos/ again."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.montezuma import record_first_room
from sb3_pgfdc import Episode, save_demonstrations
from sb3_pgfdc.common.resources import get_bundled_demo_paths
from sb3_pgfdc.demos.recording.collection import collect_episode
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.envs.minigrid.solver import solve_episode

FIRST_DEMO_SEED = 1000
RANDOM_DEMO_STEPS = 100
LEFT, RIGHT, FORWARD = range(3)
GRID_WORLD_ROUTES = {
    "route along the walls": [FORWARD] * 11 + [RIGHT] + [FORWARD] * 11,
    "other route along the walls": [RIGHT] + [FORWARD] * 11 + [LEFT] + [FORWARD] * 11,
    # It turns where the far wall becomes visible. One step earlier, a memoryless policy could not identify the position.
    "route through the middle": [RIGHT] + [FORWARD] * 6 + [LEFT] + [FORWARD] * 11 + [RIGHT] + [FORWARD] * 5,
}


def compute_mountain_car_action(obs: np.ndarray) -> int:
    """Accelerate in the direction of the velocity."""
    return 2 if obs[1] >= 0 else 0


def compute_optimal_policy(env: gym.Env, gamma: float = 0.99, iteration_count: int = 100) -> Callable[[int], int]:
    """Run value iteration on the transition table ``P`` of one of Gymnasium's toy text environments."""
    transition_table = env.get_wrapper_attr("P")
    best_actions, values = np.zeros(len(transition_table), int), np.zeros(len(transition_table))

    def compute_q_value(outcomes: list[tuple[float, int, float, bool]]) -> float:
        return sum(
            probability * (reward + gamma * values[next_state] * (not terminated))
            for probability, next_state, reward, terminated in outcomes
        )

    for _ in range(iteration_count):
        for state, outcomes_by_action in transition_table.items():
            q_values = list(map(compute_q_value, outcomes_by_action.values()))
            best_actions[state], values[state] = np.argmax(q_values), max(q_values)
    return best_actions.__getitem__


def insert_redundant_turns(actions: list[int], rng: np.random.Generator) -> list[int]:
    """Make ``actions`` three times as long, by inserting pairs of opposite turns at random indices."""
    pair_counts = np.bincount(rng.integers(len(actions), size=len(actions)), minlength=len(actions))
    extended_actions = []
    for action, pair_count in zip(actions, pair_counts, strict=True):
        for _ in range(pair_count):
            extended_actions += rng.permutation([LEFT, RIGHT]).tolist()
        extended_actions.append(action)
    return extended_actions


def record_demonstration(demonstrator: str, task: str, seed: int, wrappers: Sequence[str] = ()) -> Episode:
    """
    Record the episode from ``reset(seed=FIRST_DEMO_SEED + seed)``, so that no initial state is selected by hand.

    :param demonstrator: ``"solver"``, ``"clumsy"`` (the solver with redundant turns), ``"random"``, a key of
        ``GRID_WORLD_ROUTES``, or the id of another MiniGrid task to solve instead of ``task``
    :param task: Environment id
    :param seed: Seed of the job
    :param wrappers: Dotted names of Gymnasium wrappers
    """
    reset_seed = FIRST_DEMO_SEED + seed
    if task == "ALE/MontezumaRevenge-v5":
        return record_first_room(task, reset_seed)
    env = make_env(demonstrator if demonstrator.startswith("MiniGrid") else task, wrappers)
    policy: Any
    if demonstrator == "random":
        env.action_space.seed(reset_seed)
        policy = [env.action_space.sample() for _ in range(RANDOM_DEMO_STEPS)]
    elif task == "MountainCar-v0":
        policy = compute_mountain_car_action
    elif env.has_wrapper_attr("P"):
        policy = compute_optimal_policy(env)
    else:
        policy = GRID_WORLD_ROUTES.get(demonstrator) or solve_episode(env, reset_seed)
    if demonstrator == "clumsy":
        policy = insert_redundant_turns(policy, np.random.default_rng(reset_seed))
    return collect_episode(env, policy, reset_seed)


def save_observations_and_actions(episode: Episode, path: Path) -> Path:
    """Write a demonstration file without rewards, flags or metadata."""
    obs = episode.obs
    arrays: dict[str, Any] = {f"obs.{key}": value for key, value in obs.items()} if isinstance(obs, dict) else {"obs": obs}
    np.savez(path, acts=episode.acts, **arrays)
    return path


if __name__ == "__main__":
    for env_id, demo_path in get_bundled_demo_paths().items():
        print(save_demonstrations(demo_path, [record_demonstration("solver", env_id, 0)], overwrite=True))
