"""A relation, and the stages and the potential that a set of relations defines."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

NO_ANCHOR = -1
PENDING_COST = 2.5


@dataclass(frozen=True)
class Relation:
    """
    The quantity ``obs[element] - gain * obs[anchor] - offset``, which the demonstration brings to zero and keeps there.

    :param element: Index of the element that moves
    :param anchor: Index of the element that it moves to, or ``NO_ANCHOR`` if ``element`` is itself a difference
    :param gain: Conversion from the anchor's units to the element's
    :param offset: Value of the difference when the relation is satisfied
    :param scale: Standard deviation of the difference over initial states
    :param start_step: Step of the demonstration at which the approach starts
    :param arrival_step: Step from which the relation is satisfied
    :param event_step: Step of the event at which it was found
    :param release_step: Last step at which it is satisfied
    :param is_passive: Whether ``element`` moves only through contact
    :param follows_contact: Whether the approach starts after the first contact
    :param completion: For a relation that is released at its event: the element that changes there, the value half way
        through that change, and its sign. ``None`` if there is no such element with a fixed initial value.
    :param score: Evidence, in nats, that the relation is no coincidence
    """

    element: int
    anchor: int
    gain: float
    offset: float = field(compare=False)
    scale: float = field(compare=False)
    start_step: int = field(compare=False)
    arrival_step: int = field(compare=False)
    event_step: int = field(compare=False)
    release_step: int = field(compare=False)
    is_passive: bool = field(compare=False)
    follows_contact: bool = field(compare=False)
    completion: tuple[int, float, float] | None = field(compare=False)
    score: float = field(compare=False)


@dataclass
class Stage:
    """Relations, by their index in the set, that the demonstration approaches at the same time."""

    start_step: int
    arrival_step: int
    follows_contact: bool
    indices: list[int]


class RelationSet:
    """
    Relations that together explain a demonstration.

    :param relations: The relations
    :param n_elements: Size of the flat observation
    :ivar key: Identifies the set by its relations' elements
    :ivar weights: Matrix that maps an observation to each relation's difference, in units of its ``scale``
    :ivar offsets: The relations' offsets, in the same units
    :ivar stages: Stages in the order of the demonstration
    """

    def __init__(self, relations: Sequence[Relation], n_elements: int) -> None:
        self.relations, self.key = list(relations), frozenset(relations)
        self.weights = np.zeros((len(relations), n_elements))
        for row, relation in zip(self.weights, relations, strict=True):
            row[relation.element] = 1 / relation.scale
            if relation.anchor != NO_ANCHOR:
                row[relation.anchor] = -relation.gain / relation.scale
        self.offsets = np.array([relation.offset / relation.scale for relation in relations])
        self.stages = _group_into_stages(self.relations)

    def compute_errors(self, obs: np.ndarray) -> np.ndarray:
        """Return the value of each relation, in units of its ``scale``, for flat observations."""
        return obs @ self.weights.T - self.offsets

    def compute_potential(self, obs: np.ndarray) -> np.ndarray:
        """
        Return the shaping potential of a batch of flat observations. It is at most 0.

        The logarithm keeps the gradient large close to the target, and earlier stages have more weight. A stage that
        the demonstration leaves costs nothing once it is completed, and until then the later ones have a constant cost.
        """
        errors, potential = self.compute_errors(obs), np.zeros(len(obs))
        is_open = np.ones(len(obs), bool)
        for rank, stage in enumerate(self.stages):
            distance = np.linalg.norm(errors[:, stage.indices], axis=1)
            cost, is_completed = np.where(is_open, np.log1p(3 * distance), PENDING_COST), np.zeros(len(obs), bool)
            if completion := self.relations[stage.indices[0]].completion:
                element, threshold, sign = completion
                is_completed = sign * (obs[:, element] - threshold) > 0
                is_open &= is_completed
            potential -= (1 - 0.5 * rank / len(self.stages)) * cost * ~is_completed
        return potential

    def format_relations(self, element_names: Sequence[str]) -> str:
        """Describe the stages, as in ``obs[0] to obs[2], then obs[2] to obs[4]``."""

        def format_relation(relation: Relation) -> str:
            target = f"{relation.offset:.2g}" if relation.anchor == NO_ANCHOR else element_names[relation.anchor]
            return f"{element_names[relation.element]} to {target}"

        stages = (sorted(format_relation(self.relations[index]) for index in stage.indices) for stage in self.stages)
        return ", then ".join(map(" and ".join, stages))


def _group_into_stages(relations: list[Relation]) -> list[Stage]:
    stages: list[Stage] = []
    for index, relation in sorted(enumerate(relations), key=lambda item: (item[1].follows_contact, item[1].start_step)):
        last = stages[-1] if stages and stages[-1].follows_contact == relation.follows_contact else None
        is_element_busy = last is not None and any(relations[other].element == relation.element for other in last.indices)
        if last is None or is_element_busy or relation.start_step > last.arrival_step + 2:
            stages.append(last := Stage(relation.start_step, relation.start_step, relation.follows_contact, []))
        last.indices.append(index)
        last.arrival_step = max(last.arrival_step, relation.arrival_step, relation.start_step)
    stages.sort(key=lambda stage: stage.start_step)
    if stages and not stages[0].follows_contact:
        stages[0].start_step = 0
    for previous, stage in pairwise(stages):
        stage.start_step = max(stage.start_step, previous.start_step + 1)
    return stages
