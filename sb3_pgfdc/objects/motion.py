"""Estimation of how the actions displace the agent."""

import numpy as np

# A discrete action is a move if it displaces the agent in this fraction of its uses, and that mostly in one direction.
# In a maze, the others are blocked.
MIN_MOVE_FRACTION, MIN_ALIGNMENT = 0.02, 0.6


def compute_explained_variance(actions: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """
    Return the variance of each column of ``changes`` that a linear function of the actions explains.

    :param actions: One row per step: a one-hot discrete action, or a continuous one in [-1, 1]
    :param changes: Change of each coordinate in that step
    """
    inputs = np.column_stack([actions, np.ones(len(actions))])
    return (inputs @ np.linalg.lstsq(inputs, changes)[0]).var(0)


def fit_displacements(actions: np.ndarray, changes: np.ndarray, is_discrete: bool) -> np.ndarray:
    """
    Return the displacement of an unblocked step, with one row for each column of ``actions``.

    :param actions: As for ``compute_explained_variance``
    :param changes: Change of each coordinate in each step
    :param is_discrete: Whether ``actions`` are one-hot
    """
    has_moved = changes.any(1)
    if not is_discrete:
        return np.linalg.lstsq(actions[has_moved], changes[has_moved])[0]
    displacements = np.zeros((actions.shape[1], changes.shape[1]))
    for displacement, is_taken in zip(displacements, actions.T > 0, strict=True):
        moves = changes[is_taken & has_moved]
        is_aligned = np.linalg.norm(moves.sum(0)) > MIN_ALIGNMENT * np.linalg.norm(moves, axis=1).sum()
        if is_aligned and len(moves) > MIN_MOVE_FRACTION * is_taken.sum():
            displacement[:] = np.median(moves, 0)
    return displacements * (np.abs(displacements) > 0.1 * np.abs(displacements).max())
