"""A dense measure of how much of the demonstration's effect an episode reproduces."""

import numpy as np

from sb3_pgfdc.rewards.relations.elements import ElementStatistics
from sb3_pgfdc.rewards.relations.relation import RelationSet


def compute_progress(obs: np.ndarray, statistics: ElementStatistics, relation_set: RelationSet) -> float:
    """
    Return a value in [0, 1] that ranks failed episodes. It is 0 if nothing measurable happens in the demonstration.

    It averages the fraction of its initial error that each final relation has lost, and, for each other element that the
    demonstration manipulates, the agreement of its largest and its final displacement with the demonstrated ones.

    :param obs: Flat observations of an episode
    :param statistics: Properties of the elements, with the demonstration
    :param relation_set: The demonstration's relations
    """
    demo_obs, relations = statistics.demo_obs, relation_set.relations
    is_final = np.array([relation.release_step == len(demo_obs) - 1 for relation in relations], bool)
    initial_errors, final_errors = np.abs(relation_set.compute_errors(obs[[0, -1]]))[:, is_final]
    relation_scores = 1 - final_errors / np.maximum(initial_errors, 1)

    is_measured = statistics.is_manipulated.copy()
    is_measured[[relation.element for relation in relations]] = False
    demo_motion, motion = ((array - array[0])[:, is_measured] for array in (demo_obs, obs))
    peaks = np.take_along_axis(demo_motion, np.abs(demo_motion).argmax(0)[None], 0)[0]
    peak_scores = (motion / peaks).max(0).clip(max=1)
    final_scores = (1 - np.abs((motion[-1] - demo_motion[-1]) / peaks)).clip(0)
    scores = np.append(relation_scores.clip(0), (peak_scores + final_scores) / 2)
    return float(scores.mean()) if len(scores) else 0.0
