"""
Handles recordings from Gymnasium's vector environments, which by default reset on the step after an episode ends.

That step is not a transition. Its observation is the final one of the previous episode, its action is ignored, its reward
is 0, and it leads to the initial observation of the next episode.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from sb3_pgfdc.common.transitions import get_leaves, index_obs, map_obs
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.demos.formats import names
from sb3_pgfdc.demos.formats.columns import StepColumns

# Ordinary steps needed to tell a reset from a step.
MIN_REFERENCE_STEPS = 10
# A change of the observation is a reset if it exceeds nearly all ordinary changes by this factor.
RESET_DISTANCE_FACTOR = 2
# The observations of at most this many rows, and this many elements of each part, are compared.
MAX_ROWS = 5000
MAX_FEATURES = 256


def _shows_reset_in_rewards(rewards: np.ndarray, first_rows: np.ndarray) -> bool:
    """Check whether the reward is zero only at ``first_rows``, apart from the last steps of episodes."""
    other_rewards = np.delete(rewards, [*first_rows, *(first_rows - 1), len(rewards) - 1])
    return len(other_rewards) >= MIN_REFERENCE_STEPS and bool(other_rewards.all())


def _shows_reset_in_observations(columns: StepColumns, first_rows: np.ndarray) -> bool:
    """Check whether the observation is reset after each of ``first_rows``, rather than before it."""
    parts = [array[:MAX_ROWS].reshape(min(len(array), MAX_ROWS), -1) for array in get_leaves(columns.obs) if array.size]
    features = np.hstack([part[:, :: -(-part.shape[1] // MAX_FEATURES)] for part in parts]).astype(float)
    first_rows = first_rows[first_rows + 1 < len(features)]
    if not len(first_rows):
        return False

    # With a fixed initial state, every episode would begin with the observation of row 0.
    is_initial = (features == features[0]).all(1)
    is_conclusive = len(first_rows) > 1 or features.shape[1] > MIN_REFERENCE_STEPS
    if is_conclusive and is_initial[first_rows + 1].all() and not is_initial[first_rows].any():
        return True

    distances = np.linalg.norm(np.diff(features, axis=0) / np.maximum(np.ptp(features, axis=0), 1e-12), axis=1)
    reference_distances = np.delete(distances, [*first_rows, *(first_rows - 1)])
    if len(reference_distances) < MIN_REFERENCE_STEPS:
        return False
    is_reset = distances > RESET_DISTANCE_FACTOR * np.quantile(reference_distances, 0.99)
    return is_reset[first_rows].mean() >= 0.5 and is_reset[first_rows - 1].mean() < 0.1


def has_autoreset_steps(columns: StepColumns, end_indices: np.ndarray) -> bool:
    """
    Check whether each episode after the first begins with an autoreset step.

    :param columns: Steps in recorded order, whose next observations (if any) show no discontinuity
    :param end_indices: One past the last step of each episode
    """
    first_rows, dones = end_indices[:-1], columns.get_flags(*names.DONE)
    if columns.final_obs_count or not len(first_rows) or not dones[first_rows - 1].all() or dones[first_rows].any():
        return False
    if columns.rews is not None and columns.rews.size == len(columns):
        rewards = columns.rews.ravel()
        if rewards[first_rows].any():
            return False
        if _shows_reset_in_rewards(rewards, first_rows):
            return True
    return _shows_reset_in_observations(columns, first_rows)


def remove_autoreset_steps(episodes: list[Episode]) -> list[Episode]:
    """
    Remove the first step of each episode after the first, and make its observation the final one of the previous episode.

    :param episodes: Consecutive episodes for which ``has_autoreset_steps`` is true
    """
    completed = [
        replace(
            episode,
            obs=map_obs(lambda own, following: np.concatenate([own[:-1], following[:1]]), episode.obs, next_episode.obs),
            has_final_obs=True,
        )
        for episode, next_episode in pairwise(episodes)
    ]
    first_episode, *later_episodes = *completed, episodes[-1]
    rows = slice(1, None)
    return [first_episode] + [
        replace(
            episode,
            obs=index_obs(episode.obs, rows),
            acts=episode.acts[rows],
            rews=None if episode.rews is None else episode.rews[rows],
        )
        for episode in later_episodes
        if len(episode) > 1  # The recording may stop at an autoreset step.
    ]
