"""The ranking of relation sets during training."""

from collections import deque

import numpy as np

from sb3_pgfdc.learner.replay import EpisodeData
from sb3_pgfdc.rewards.relations.elements import ElementStatistics
from sb3_pgfdc.rewards.relations.finder import RelationFinder
from sb3_pgfdc.rewards.relations.relation import RelationSet

# Fewer probes are taken if each costs a whole episode.
PROBE_COUNT, UNTRUNCATED_PROBE_COUNT = 48, 16
MAX_SUCCESSES, MAX_FAILURES = 12, 30
# The ranking is updated whenever the number of episodes that succeed or change a flag has grown by half, up to this number.
LAST_UPDATE_COUNT = 128


class RelationEstimator:
    """
    Rank sets of relations by the first demonstration, then also by the other demonstrations and by training episodes.

    :param demos: Demonstrations, the successful ones first
    :param low: Lower bound of each element
    :param high: Upper bound of each element
    :param rng: Generator for sampling sets
    :ivar finder: ``None`` until ``find_relations`` has been called
    """

    def __init__(self, demos: list[EpisodeData], low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> None:
        self.demo_obs, self.bounds, self.rng = demos[0].obs, (low, high), rng
        self.probes: list[np.ndarray] = []
        self.successes = deque((demo.obs for demo in demos[1:] if demo.is_success), MAX_SUCCESSES)
        self.failures: deque[np.ndarray] = deque(maxlen=MAX_FAILURES)
        self.evidence_count, self.next_update_count = 0, 2
        self.finder: RelationFinder | None = None
        self.ranked_sets = [RelationSet([], len(low))]

    def add_probe(self, initial_obs: np.ndarray, later_obs: np.ndarray) -> None:
        self.probes.append(np.array([initial_obs, later_obs]))

    def has_enough_probes(self, is_truncated: bool) -> bool:
        return len(self.probes) >= (PROBE_COUNT if is_truncated else UNTRUNCATED_PROBE_COUNT)

    def find_relations(self, is_enabled: bool) -> ElementStatistics:
        """Analyze the probes. If ``is_enabled`` is false, the only set remains the empty one."""
        statistics = ElementStatistics(self.demo_obs, np.array(self.probes))
        self.finder = RelationFinder(statistics, *self.bounds)
        if is_enabled:
            self._rank_sets()
        else:
            self.next_update_count = LAST_UPDATE_COUNT + 1
        return statistics

    def add_episode(self, obs: np.ndarray, is_success: bool) -> None:
        assert self.finder is not None
        (self.successes if is_success else self.failures).append(obs)
        self.evidence_count += is_success or self.finder.changes_any_flag(obs)

    def update_ranking(self) -> bool:
        """Rank the sets again if that is due, and return whether it was."""
        is_due = self.next_update_count <= min(self.evidence_count, LAST_UPDATE_COUNT)
        if is_due:
            self.next_update_count += self.next_update_count // 2
            self._rank_sets()
        return is_due

    def _rank_sets(self) -> None:
        assert self.finder is not None
        self.finder.update_scores(self.successes, self.failures)
        self.ranked_sets = self.finder.rank_relation_sets(self.rng)
