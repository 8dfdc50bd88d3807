"""
Counts and rewards of events.

An event is a tuple of an element of the discretized observation, its value, the action, and its different next value.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from sb3_pgfdc.common.jit import jit_compile
from sb3_pgfdc.common.transitions import Transitions

MAX_EVENTS = 8192
MAX_ACTIONS = 32
CODES_PER_ELEMENT = 256 * MAX_ACTIONS * 256
CHUNK_SIZE = 16_384

# Discretized observations, action ids and discretized next observations.
DiscreteTransitions = tuple[np.ndarray, np.ndarray, np.ndarray]


@register_jitable(inline="always")
def _encode_event(element: Any, value: int, action: int, next_value: int) -> int:
    return ((element * 256 + value) * MAX_ACTIONS + action) * 256 + next_value


@jit_compile
def _list_event_codes(obs: np.ndarray, actions: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
    rows, elements = np.nonzero(obs != next_obs)
    codes = np.empty(len(rows), np.int64)
    for index, (row, element) in enumerate(zip(rows, elements)):  # noqa: B905
        codes[index] = _encode_event(element, obs[row, element], actions[row], next_obs[row, element])
    return codes


@jit_compile
def compute_event_rewards(
    event_codes: np.ndarray,
    event_counts: np.ndarray,
    event_weights: np.ndarray,
    remaining_quotas: np.ndarray,
    transitions: DiscreteTransitions,
    is_eligible: np.ndarray,
) -> np.ndarray:
    """
    Count the events of one step, and compute their rewards.

    :param event_codes: Sorted codes of the known events
    :param event_counts: Occurrences of each event; incremented in place
    :param event_weights: Reward of each event
    :param remaining_quotas: How often each row can still be rewarded for each event; decremented in place
    :param transitions: One transition per row
    :param is_eligible: Whether each row can be rewarded
    :return: One reward per row
    """
    obs, actions, next_obs = transitions
    rewards = np.zeros(len(obs))
    for row in range(len(obs)):
        for element in range(obs.shape[1]):
            if obs[row, element] == next_obs[row, element]:
                continue
            code = _encode_event(element, obs[row, element], actions[row], next_obs[row, element])
            event = np.searchsorted(event_codes, code)
            if event < len(event_codes) and event_codes[event] == code:
                event_counts[event] += 1
                used_quota = min(remaining_quotas[row, event], 1.0) * is_eligible[row]
                rewards[row] += used_quota * event_weights[event]
                remaining_quotas[row, event] -= used_quota
    return rewards


def count_demo_events(
    demos: Transitions, discretize_transitions: Callable[[Transitions], DiscreteTransitions]
) -> tuple[np.ndarray, np.ndarray]:
    """
    Find the events of the demonstrations.

    :param demos: Transitions of all demonstrations
    :param discretize_transitions: Discretizes a batch of ``demos``
    :return: The sorted codes of at most ``MAX_EVENTS`` events, and the number of occurrences of each
    """
    chunks = (demos[start : start + CHUNK_SIZE] for start in range(0, len(demos), CHUNK_SIZE))
    chunk_codes, chunk_counts = zip(
        *(np.unique(_list_event_codes(*discretize_transitions(chunk)), return_counts=True) for chunk in chunks), strict=True
    )
    codes, inverse_indices = np.unique(np.concatenate(chunk_codes), return_inverse=True)
    counts = np.bincount(inverse_indices, np.concatenate(chunk_counts))
    # Events are ranked by frequency within their element, so that noisy elements cannot displace a rare event elsewhere.
    elements = codes // CODES_PER_ELEMENT
    ranks = np.empty(len(codes), int)
    ranks[np.lexsort((-counts, elements))] = np.arange(len(codes)) - np.searchsorted(elements, elements)
    kept_indices = np.sort(np.argsort(ranks, kind="stable")[:MAX_EVENTS])
    return codes[kept_indices], counts[kept_indices]
