"""Scoring of candidate relations by a demonstration and by later episodes, and selection of consistent sets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sb3_pgfdc.rewards.relations.candidates import list_candidates
from sb3_pgfdc.rewards.relations.elements import FINAL_EVENT, ElementStatistics, find_onset
from sb3_pgfdc.rewards.relations.relation import NO_ANCHOR, Relation, RelationSet

MAX_CANDIDATES = 2000
MAX_RELATIONS = 12
# Minimum scores. An anchor most likely matters to the task, so a weak explanation of it is accepted.
MIN_PAIR_SCORE, MIN_SINGLE_SCORE = -0.7, 0.3
# A relation holds while it stays within this fraction of its range.
HOLD_TOLERANCE = 0.12
# Spread of a true relation over successful episodes, relative to its spread over initial states.
SUCCESS_SPREAD = 0.25
EXTRAPOLATION_STEPS = 3
MOBILITY_SCORE = 1.5
# Sets are sampled by perturbing the scores with logistic noise of this scale.
SAMPLE_COUNT, SAMPLE_NOISE = 24, 0.6


class RelationFinder:
    """
    Find the differences that vary between initial states and that a demonstration brings to zero at one of its events.

    A candidate's score approximates the log-likelihood ratio of a true relation against a coincidence.

    :param statistics: Properties of the elements, with the demonstration
    :param low: Lower bound of each element
    :param high: Upper bound of each element
    """

    def __init__(self, statistics: ElementStatistics, low: np.ndarray, high: np.ndarray) -> None:
        self.statistics = statistics
        self._set_candidates(np.array(list(list_candidates(statistics, low, high)), float).reshape(-1, 5))
        event_values = self._evaluate_candidates(statistics.demo_obs[[step for step, _ in statistics.events]])
        plausibility = self.log_priors - np.log(np.abs(event_values).min(0) / self.initial_std + 0.03)
        self._set_candidates(self._table[np.argsort(-plausibility, kind="stable")[:MAX_CANDIDATES]])
        self.demo_values = self._evaluate_candidates(statistics.demo_obs)
        self.hold_intervals = [self._find_hold_intervals(step) for step, _ in statistics.events]
        self.demo_scores = np.array([self._score_event(index) for index in range(len(statistics.events))])
        self.scores = self.demo_scores

    def _set_candidates(self, table: np.ndarray) -> None:
        self._table = table
        self.elements, self.anchors = table[:, :2].T.astype(int)
        self.gains, self.offsets, self.log_priors = table[:, 2:].T
        self.is_single = self.anchors == NO_ANCHOR
        self.initial_values = self._evaluate_candidates(self.statistics.initial_obs)
        self.initial_std = self.initial_values.std(0) + 1e-12

    def _evaluate_candidates(self, obs: np.ndarray) -> np.ndarray:
        return obs[:, self.elements] - self.gains * obs[:, self.anchors] - self.offsets

    def _find_hold_intervals(self, event_step: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the first and last step of the interval around ``event_step`` in which each candidate is constant."""
        values, steps = self.demo_values, np.arange(len(self.demo_values))[:, None]
        is_far = np.abs(values - values[event_step]) > HOLD_TOLERANCE * np.maximum(
            2 * self.initial_std, np.ptp(values, axis=0)
        )
        first_steps = np.where(is_far & (steps < event_step), steps, -1).max(0) + 1
        last_steps = np.where(is_far & (steps > event_step), steps, len(steps)).min(0) - 1
        return first_steps, last_steps

    def _score_event(self, event_index: int) -> np.ndarray:
        statistics, values = self.statistics, self.demo_values
        event_step, (first_steps, last_steps) = statistics.events[event_index][0], self.hold_intervals[event_index]

        # Closeness to zero, relative to what chance would give and to how far the demonstration came.
        anchor_spread = 2 * statistics.initial_std[self.anchors] * np.abs(self.gains)
        chance_distance = np.where(self.is_single, np.sqrt(np.square(self.initial_values).mean(0)), anchor_spread) + 1e-12
        distance = np.abs(values[event_step]) + 0.015 * chance_distance
        peak_distance = np.abs(values[: event_step + 1]).max(0) + 0.015 * chance_distance
        closeness = 0.7 * np.log(chance_distance / distance) + 0.3 * np.log(peak_distance / distance)

        # Attachment: the difference stays constant while the anchor moves.
        steps = np.arange(len(values))[:, None]
        is_held = (steps >= event_step) & (steps <= last_steps)
        anchor_range, value_range = (
            array.max(0, where=is_held, initial=-np.inf) - array.min(0, where=is_held, initial=np.inf)
            for array in (statistics.demo_obs[:, self.anchors] * self.gains, values)
        )
        attachment = np.log((anchor_range + 1e-12) / (value_range + 0.02 * self.initial_std)).clip(0, 4)

        # A single element has no anchor, so it counts how much of the whole state's path it stays constant for.
        path = np.cumsum(
            np.linalg.norm(np.diff(statistics.demo_obs, axis=0, prepend=statistics.demo_obs[:1]) / statistics.scale, axis=1)
        )
        persistence = 1.5 * self.is_single * (path[last_steps] - path[first_steps]) / (path[-1] + 1e-12)

        is_abandoned = (last_steps < len(values) - 1) & (attachment <= 1)
        has_moving_anchor = ~self.is_single & statistics.is_moving[self.anchors]
        is_mistimed = has_moving_anchor & (np.abs(statistics.onsets[self.anchors] - event_step) > max(3, 0.1 * event_step))
        penalties = is_abandoned * (1 + 2 * statistics.is_passive[self.elements]) + 1.5 * is_mistimed
        scores = self.log_priors + closeness + attachment + persistence - penalties
        return np.where(self.initial_std > 0.02 * np.ptp(values, axis=0), scores, -np.inf)

    def update_scores(self, successes: Sequence[np.ndarray], failures: Sequence[np.ndarray]) -> None:
        """
        Add the evidence of episodes from other initial states, in which a true relation has the demonstrated value.

        :param successes: Flat observations of each successful episode
        :param failures: The same for failed episodes. What they also satisfy at their end does not explain success, but
            they do show the state in which a flag changes.
        """
        self.scores = self.demo_scores + self._score_mobility([*successes, *failures], len(successes))
        for scores, (event_step, trigger) in zip(self.scores, self.statistics.events, strict=True):
            is_final = trigger == FINAL_EVENT
            episodes = [*successes, *(obs for obs in failures if self._changes_flag(obs, trigger))]
            if not episodes:
                continue
            event_obs = [obs[-1 if is_final else find_onset(obs[:, trigger])] for obs in episodes]
            chance = np.maximum(self._compute_likelihoods(self.statistics.initial_obs, event_step).mean(0), 1)
            if is_final and failures:
                failure_likelihood = self._compute_likelihoods(np.array([obs[-1] for obs in failures]), event_step).mean(0)
                chance = np.maximum(chance, failure_likelihood ** np.where(self.is_single, 1, 0.5))
            log_ratios = np.log(0.1 + 0.9 * self._compute_likelihoods(np.array(event_obs), event_step) / chance)
            # Episodes of one policy are not independent, so their evidence grows with the square root of their number.
            scores += log_ratios.sum(0) / len(episodes) ** 0.5 * (1 if is_final else 0.7)

    def _score_mobility(self, episodes: list[np.ndarray], success_count: int) -> np.ndarray:
        """Of the anchors that the demonstration left still, only those that other episodes move can be objects."""
        statistics = self.statistics
        has_moved = (
            sum((np.ptp(obs, axis=0) > 0.3 * statistics.initial_std for obs in episodes), np.zeros(len(statistics.scale))) > 0
        )
        scores = np.where(has_moved, MOBILITY_SCORE, -MOBILITY_SCORE * min(success_count, 2))
        return (scores * (statistics.is_anchor & ~statistics.is_moving))[self.elements]

    def changes_any_flag(self, obs: np.ndarray) -> bool:
        """Return whether a flag that marks one of the demonstration's events changes in the episode ``obs``."""
        return any(self._changes_flag(obs, trigger) for _, trigger in self.statistics.events)

    def _changes_flag(self, obs: np.ndarray, trigger: int) -> bool:
        return trigger != FINAL_EVENT and bool(self.statistics.is_binary[trigger] and np.ptp(obs[:, trigger]) > 0)

    def _compute_likelihoods(self, obs: np.ndarray, event_step: int) -> np.ndarray:
        deviations = (self._evaluate_candidates(obs) - self.demo_values[event_step]) / (SUCCESS_SPREAD * self.initial_std)
        return np.exp(-0.5 * np.square(deviations)) / SUCCESS_SPREAD

    def rank_relation_sets(self, rng: np.random.Generator) -> list[RelationSet]:
        """Return at least one set, which may be empty, with the largest total evidence first."""
        noises = rng.logistic(0, SAMPLE_NOISE, (SAMPLE_COUNT, len(self.elements)))
        noises[0] = 0
        relation_sets = {(relation_set := self._select_greedily(noise)).key: relation_set for noise in noises}

        def sum_evidence(relation_set: RelationSet) -> float:
            return sum(
                r.score - (MIN_SINGLE_SCORE if r.anchor == NO_ANCHOR else MIN_PAIR_SCORE) for r in relation_set.relations
            )

        ranked_sets = sorted(relation_sets.values(), key=sum_evidence, reverse=True)
        # Beside pairs, a single element near zero is often a coincidence that no perturbation of its score removes.
        pairs = [r for r in ranked_sets[0].relations if r.anchor != NO_ANCHOR or r.is_passive]
        if 0 < len(pairs) < len(ranked_sets[0].relations):
            paired_set = RelationSet(pairs, len(self.statistics.scale))
            ranked_sets[1:] = [paired_set, *(other for other in ranked_sets[1:] if other.key != paired_set.key)]
        return ranked_sets

    def _select_greedily(self, noise: np.ndarray) -> RelationSet:
        scores, n_elements = self.scores.max(0) + noise, len(self.statistics.scale)
        is_eligible = scores > np.where(self.is_single, MIN_SINGLE_SCORE, MIN_PAIR_SCORE)
        selected: dict[int, Relation] = {}
        for index in [index for index in np.argsort(-scores) if is_eligible[index]][: 10 * MAX_RELATIONS]:
            relation = self._make_relation(index)
            if len(selected) < MAX_RELATIONS and self._is_compatible(index, relation, selected):
                selected[index] = relation
        return RelationSet(_order_visits(list(selected.values())), n_elements)

    def _is_compatible(self, index: int, relation: Relation, selected: dict[int, Relation]) -> bool:
        """A relation must explain a new part of the initial state, and be satisfiable together with the others."""
        if relation.anchor != NO_ANCHOR and any(other.anchor == relation.anchor for other in selected.values()):
            return False
        # An object that stayed still in the demonstration can be moved only if another element goes to it.
        is_still_object = self.statistics.is_anchor[relation.element] and not self.statistics.is_moving[relation.element]
        if is_still_object and not any(other.anchor == relation.element for other in selected.values()):
            return False
        initial_values = self.initial_values[:, [*selected, index]]
        if not _is_last_column_independent(initial_values - initial_values.mean(0), tolerance=0.1):
            return False
        concurrent = [
            other
            for other in selected.values()
            if other.arrival_step <= relation.release_step and relation.arrival_step <= other.release_step
            if not self._are_visited_in_turn(relation, other)
        ]
        if any(other.element == relation.element for other in concurrent):
            return False
        is_movable = ~self.statistics.is_anchor | self.statistics.is_moving
        is_movable[[other.element for other in (*concurrent, relation)]] = True
        weights = RelationSet([*concurrent, relation], len(is_movable)).weights * self.statistics.scale
        return _is_last_column_independent(weights[:, is_movable].T, tolerance=0.02)

    def _are_visited_in_turn(self, *relations: Relation) -> bool:
        """Fixed anchors are visited in turn if a flag marks the first visit, even if a coordinate is the same at both."""
        first, second = sorted(relations, key=lambda relation: relation.event_step)
        has_fixed_anchors = not any(r.anchor == NO_ANCHOR or self.statistics.is_moving[r.anchor] for r in relations)
        is_flagged = first.completion is not None and self.statistics.is_binary[first.completion[0]]
        return has_fixed_anchors and is_flagged and first.event_step < second.event_step

    def _make_relation(self, index: int) -> Relation:
        statistics, event_index = self.statistics, int(self.scores[:, index].argmax())
        element, anchor = int(self.elements[index]), int(self.anchors[index])
        values, contact_step = self.demo_values[:, index], statistics.first_contact_step
        event_step, trigger = statistics.events[event_index]
        target = values[event_step]
        arrival_step, release_step = (int(steps[index]) for steps in self.hold_intervals[event_index])
        distances = np.abs(values[: arrival_step + 1] - target)
        start_step = int(np.flatnonzero(distances >= 0.93 * distances.max())[-1])
        if trigger == FINAL_EVENT or (statistics.is_binary[trigger] and not statistics.is_moving[anchor]):
            # A success or a flag occurs at the edge of the target region, so the approach is continued towards 0.
            extrapolated = target + EXTRAPOLATION_STEPS * (target - values[event_step - 1])
            target = np.clip(extrapolated, min(target, 0), max(target, 0))
        is_passive = bool(statistics.is_passive[element])
        has_fixed_anchor = anchor != NO_ANCHOR and not statistics.is_moving[anchor]
        follows_contact = is_passive or (has_fixed_anchor and 0 < contact_step - 3 <= max(start_step, arrival_step - 6))
        is_temporary = release_step < len(values) - 1 or (has_fixed_anchor and statistics.is_binary[trigger])
        return Relation(
            element=element,
            anchor=anchor,
            gain=float(self.gains[index]),
            offset=float(self.offsets[index] + target),
            scale=float(self.initial_std[index]),
            start_step=max(start_step, contact_step) if follows_contact else start_step,
            arrival_step=arrival_step,
            event_step=event_step,
            release_step=release_step,
            is_passive=is_passive,
            follows_contact=bool(follows_contact),
            completion=self._get_completion(trigger) if is_temporary else None,
            score=float(self.scores[event_index, index]),
        )

    def _get_completion(self, trigger: int) -> tuple[int, float, float] | None:
        first, last = self.statistics.demo_obs[[0, -1], trigger]
        if trigger == FINAL_EVENT or self.statistics.is_randomized[trigger] or first == last:
            return None
        return trigger, float(first + last) / 2, float(np.sign(last - first))


def _order_visits(relations: list[Relation]) -> list[Relation]:
    """An element that visits several anchors starts each approach at the event of the previous one."""
    ordered = []
    for relation in relations:
        visit_steps = [other.event_step for other in relations if other.element == relation.element]
        if len(visit_steps) > 1:
            relation = replace(
                relation,
                start_step=max((step for step in visit_steps if step < relation.event_step), default=relation.start_step),
                release_step=relation.release_step if relation.event_step == max(visit_steps) else relation.event_step,
                follows_contact=relation.is_passive,
            )
        ordered.append(relation)
    return ordered


def _is_last_column_independent(matrix: np.ndarray, tolerance: float) -> bool:
    columns = matrix / (np.linalg.norm(matrix, axis=0) + 1e-12)
    others, last = columns[:, :-1], columns[:, -1]
    return bool(np.linalg.norm(last - others @ np.linalg.lstsq(others, last)[0]) > tolerance)
