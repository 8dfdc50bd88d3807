"""Estimation of which kinds of objects block the agent or end its episode."""

from typing import Any

import numpy as np
import scipy

from sb3_pgfdc.objects.encoder import ObjectEncoding
from sb3_pgfdc.objects.sprites import PATCH_RADIUS, SpriteEncoder

# Number of harmless contacts that the prior adds, for an object on the entered node and for one next to it.
CENTER_PRIOR, NEIGHBOR_PRIOR = 0.5, 5.0
MIN_HAZARD_RATE = 0.05
MAX_PATTERNS = 5000


def fit_noisy_or(causes: np.ndarray, event_counts: np.ndarray, total_counts: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """
    Fit the rates of the noisy-OR model ``P(event) = 1 - exp(-causes @ rates - base_rate)``.

    :param causes: Binary patterns, one per row
    :param event_counts: Number of events with each pattern
    :param total_counts: Number of trials with each pattern
    :param priors: For each cause, a number of additional trials without an event
    """
    inputs = np.column_stack([causes, np.ones(len(causes))])
    exposures = (total_counts - event_counts) @ inputs + np.append(priors, 1)
    inputs, event_counts = inputs[event_counts > 0], event_counts[event_counts > 0]

    # With the rates in units of 1 / sqrt(exposure), frequent and rare causes converge equally fast.
    def compute_loss(scaled_rates: np.ndarray) -> tuple[float, np.ndarray]:
        rates = scaled_rates / exposures**0.5
        probabilities = -np.expm1(-inputs @ rates)
        gradient = exposures - event_counts * (1 / probabilities - 1) @ inputs
        return exposures @ rates - event_counts @ np.log(probabilities), gradient / exposures**0.5

    bounds = scipy.optimize.Bounds(1e-4, np.inf)
    return (scipy.optimize.minimize(compute_loss, np.ones(len(exposures)), jac=True, bounds=bounds).x / exposures**0.5)[:-1]


class HazardEstimator:
    """
    Count the outcomes of steps by the objects on and around the entered node, and fit ``hazard_rates`` to them.

    :param encoder: A fitted encoder whose actions are moves on its lattice
    :ivar counts: For each pattern of 3x3 nodes: the numbers of moves, blocked moves, steps and fatal steps
    """

    def __init__(self, encoder: SpriteEncoder) -> None:
        self.encoder = encoder
        self.counts: dict[bytes, np.ndarray] = {}

    def add_episode(self, encoding: ObjectEncoding, targets: np.ndarray, actions: np.ndarray, is_fatal: bool) -> None:
        """
        Count the steps of an episode, except those onto the target, whose cost does not matter.

        :param encoding: Its observations, including the last one
        :param targets: The kind that the policy selects for each of them
        :param actions: Its actions, one-hot
        :param is_fatal: Whether it terminated without success
        """
        patches = self.encoder.get_patches(encoding).numpy(force=True)
        is_visible, has_moved = encoding.presence.any(1).tolist(), encoding.position.diff(dim=0).any(1).tolist()
        for step, (row, column) in enumerate((self.encoder.get_moves()[actions.argmax(1)] + PATCH_RADIUS).tolist()):
            if not is_visible[step] or max(abs(row - PATCH_RADIUS), abs(column - PATCH_RADIUS)) > 1:
                continue
            if patches[step, targets[step], row, column]:
                continue
            is_fatal_step = is_fatal and step == len(actions) - 1
            is_move = (row, column) != (PATCH_RADIUS, PATCH_RADIUS) and not is_fatal_step and is_visible[step + 1]
            pattern = patches[step, :, row - 1 : row + 2, column - 1 : column + 2].astype(bool).tobytes()
            if pattern in self.counts or len(self.counts) < MAX_PATTERNS:
                self.counts[pattern] = self.counts.get(pattern, 0) + np.array(
                    [is_move, is_move and not has_moved[step], 1, is_fatal_step], int
                )

    def update_encoder(self) -> None:
        """Set the encoder's ``hazard_rates`` to the sum of the rates of blocking and of fatal contact."""
        if not self.counts:
            return
        patterns = np.array([np.frombuffer(pattern, bool) for pattern in self.counts]).reshape(len(self.counts), -1, 3, 3)
        move_counts, blocked_counts, step_counts, fatal_counts = np.array(list(self.counts.values())).T
        priors = np.full(patterns.shape[1:], NEIGHBOR_PRIOR)
        priors[:, 1, 1] = CENTER_PRIOR
        rates = fit_noisy_or(patterns.reshape(len(patterns), -1), fatal_counts, step_counts, priors.ravel()).reshape(-1, 3, 3)
        rates[:, 1, 1] += fit_noisy_or(patterns[:, :, 1, 1], blocked_counts, move_counts, priors[:, 1, 1])
        rates *= rates > MIN_HAZARD_RATE
        self.encoder.set_buffers(hazard_rates=rates if rates.any() else [])

    def state_dict(self) -> dict[str, Any]:
        return {
            "patterns": [list(pattern) for pattern in self.counts],
            "counts": [row.tolist() for row in self.counts.values()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts = dict(zip(map(bytes, state["patterns"]), map(np.array, state["counts"]), strict=True))
