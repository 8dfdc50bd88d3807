"""Enumeration of the differences that may be relations, with their log prior probabilities."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from sb3_pgfdc.rewards.relations.elements import ElementStatistics
from sb3_pgfdc.rewards.relations.relation import NO_ANCHOR

BASE_PRIOR = -1.5
# Of an element that moves to a fixed anchor and one that carries it there, the task most likely concerns the first.
PASSIVE_BONUS = 1.0
SAME_DISTRIBUTION_BONUS = 0.5
OUT_OF_BOUNDS_PENALTY, SMALL_RANGE_PENALTY = 8.0, 3.0
COINCIDENCE_PENALTY = 1.0
# A difference that the env observes as an element of its own most likely matters, and the anchor's other differences do not.
OBSERVED_BONUS, UNOBSERVED_PENALTY = 2.5, 2.0
# Penalties for a conversion of units, by its source: the space's bounds, the initial distributions, or a regression.
BOUNDS_PENALTY, MOMENTS_PENALTY, REGRESSION_PENALTY = 0.7, 1.5, 2.0


class Candidate(NamedTuple):
    """The difference ``obs[element] - gain * obs[anchor] - offset``."""

    element: int
    anchor: int
    gain: float
    offset: float
    log_prior: float


def list_candidates(statistics: ElementStatistics, low: np.ndarray, high: np.ndarray) -> Iterator[Candidate]:
    """
    Yield each randomized element that moves, and each difference between an element and an anchor.

    :param statistics: Properties of the elements
    :param low: Lower bound of each element
    :param high: Upper bound of each element
    """
    is_passive, is_moving, is_randomized = statistics.is_passive, statistics.is_moving, statistics.is_randomized
    for element in np.flatnonzero(is_randomized & statistics.is_distinct & is_moving).tolist():
        yield Candidate(element, NO_ANCHOR, 0.0, 0.0, BASE_PRIOR + 0.8 * PASSIVE_BONUS * is_passive[element])
    for anchor in np.flatnonzero(statistics.is_anchor).tolist():
        # An element that does not move may already be at an anchor that does not move either.
        can_be_still = ~is_moving[anchor] & (~is_randomized | (statistics.is_anchor & is_moving).any())
        is_eligible = statistics.is_distinct & ~statistics.is_binary & (is_moving | can_be_still)
        is_observed = statistics.find_observed_differences(anchor)
        attachments = [_fit_attachment(statistics, element, anchor) for element in range(len(low))]
        for element in np.flatnonzero(is_eligible).tolist():
            if element != anchor:
                log_prior = BASE_PRIOR + is_passive[element] * (-PASSIVE_BONUS if is_moving[anchor] else PASSIVE_BONUS)
                log_prior -= COINCIDENCE_PENALTY * (is_randomized[element] and not is_moving[element])
                log_prior += OBSERVED_BONUS if is_observed[element] else -UNOBSERVED_PENALTY * is_observed.any()
                conversions = _list_conversions(statistics, element, anchor, low, high, attachments)
                for gain, offset, penalty in islice(conversions, 1 if is_observed[element] else None):
                    yield Candidate(element, anchor, gain, offset, log_prior - penalty)


def _list_conversions(
    statistics: ElementStatistics,
    element: int,
    anchor: int,
    low: np.ndarray,
    high: np.ndarray,
    attachments: list[tuple[float, float] | None],
) -> Iterator[tuple[float, float, float]]:
    """Yield the gain, offset and penalty of each plausible map from the anchor's units to the element's, identity first."""
    initial_elements, initial_anchors = statistics.initial_obs[:, element], statistics.initial_obs[:, anchor]
    element_std, anchor_std = statistics.initial_std[[element, anchor]]
    is_randomized = statistics.is_randomized[element]

    def measure_mismatch(gain: float, offset: float) -> float:
        """Distance between the initial distributions of the element and the converted anchor."""
        if not is_randomized:
            return 1.0
        mean_difference = gain * initial_anchors.mean() + offset - initial_elements.mean()
        return abs(np.log(abs(gain) * anchor_std / element_std)) + abs(mean_difference / (gain * anchor_std))

    is_reachable = (initial_anchors >= low[element]) & (initial_anchors <= high[element])
    has_same_distribution = measure_mismatch(1, 0) < 0.8
    # An element with a far smaller range, such as a velocity, meets the anchor only by chance.
    is_too_small = not statistics.is_passive[element] and statistics.scale[element] < 0.1 * anchor_std
    penalty = OUT_OF_BOUNDS_PENALTY * (1 - is_reachable.mean()) + SMALL_RANGE_PENALTY * is_too_small
    yield 1.0, 0.0, penalty - SAME_DISTRIBUTION_BONUS * has_same_distribution

    widths = high[[element, anchor]] - low[[element, anchor]]
    is_bounded = bool(((widths > 0) & (widths < 1e5)).all())
    if is_bounded and (low[element], high[element]) != (low[anchor], high[anchor]):
        gain = widths[0] / widths[1]
        yield gain, low[element] - gain * low[anchor], BOUNDS_PENALTY
        yield -gain, high[element] + gain * low[anchor], BOUNDS_PENALTY + MOMENTS_PENALTY
    elif not is_bounded and is_randomized and measure_mismatch(1, 0) > 1.5:
        for gain in (element_std / anchor_std, -element_std / anchor_std):
            yield gain, initial_elements.mean() - gain * initial_anchors.mean(), MOMENTS_PENALTY + 0.5 * (gain < 0)

    if (fit := attachments[element]) and abs(fit[0] - 1) > 0.1:
        # Along a straight path every moving element fits, and then only the initial distributions tell them apart.
        is_ambiguous = sum(other is not None for other in attachments) > 1
        yield *fit, REGRESSION_PENALTY + is_ambiguous * (2 + 2 * measure_mismatch(*fit))


def _fit_attachment(statistics: ElementStatistics, element: int, anchor: int) -> tuple[float, float] | None:
    """Return the gain and the offset with which ``element`` follows ``anchor`` while that moves, if it does."""
    if not statistics.is_moving[anchor] or statistics.is_passive[element] or not statistics.is_distinct[element]:
        return None
    elements, anchors = statistics.demo_obs[statistics.onsets[anchor] :, [element, anchor]].T
    is_carried = np.diff(anchors, prepend=np.inf) != 0
    elements, anchors = elements[is_carried], anchors[is_carried]
    if len(anchors) <= 3:
        return None
    gain = np.cov(elements, anchors)[0, 1] / anchors.var(ddof=1)
    residuals = elements - gain * anchors
    return (gain, residuals.mean()) if residuals.std() < 0.005 * elements.std() else None
