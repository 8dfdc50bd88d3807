"""The reference trajectory that the tracking controller follows."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import torch as th

from sb3_pgfdc.rewards.relations.elements import ElementStatistics
from sb3_pgfdc.rewards.relations.relation import NO_ANCHOR, Relation, RelationSet


@dataclass(frozen=True, eq=False)
class Reference:
    """
    A demonstration in the coordinates of its relations. A phase is the index of one of its steps.

    The field names are stored in saved models.

    :param actions: Demonstrated action of each phase, in [-1, 1]
    :param is_actuated: For each element, whether actions affect it directly. These elements form the state.
    :param state_scale: Scale of each element of the state
    :param states: Demonstrated state of each phase and after the last, in units of ``state_scale``
    :param relation_weights: Maps an observation to the relations' values
    :param relation_values: Demonstrated values of the relations
    :param response_weights: Maps a change of the state to the change of the relations, given that objects are held
    :param is_active: For each phase and relation, whether the relation is tracked
    :param is_held: For each phase and relation, whether it was completed and is a precondition of the current stage
    :param stage_ends: For each phase, the last phase to which the controller may skip
    :param stage_starts: For each relation, the first phase of its stage
    """

    actions: np.ndarray
    is_actuated: np.ndarray
    state_scale: np.ndarray
    states: np.ndarray
    relation_weights: np.ndarray
    relation_values: np.ndarray
    response_weights: np.ndarray
    is_active: np.ndarray
    is_held: np.ndarray
    stage_ends: np.ndarray
    stage_starts: np.ndarray

    @classmethod
    def from_relations(
        cls, relation_set: RelationSet, statistics: ElementStatistics, actions: np.ndarray, tracks_carriers: bool
    ) -> Self:
        """
        Build the reference of the demonstration in ``statistics``.

        :param relation_set: Relations to track
        :param statistics: Properties of the elements
        :param actions: Demonstrated actions, in [-1, 1]
        :param tracks_carriers: Whether to also track an object's carrier along the axes on which the object always starts
            at the same value, such as its height
        """
        is_actuated, scale = ~statistics.is_passive & statistics.is_distinct, statistics.scale
        if tracks_carriers and is_actuated.any():
            relation_set = _add_carrier_relations(relation_set, statistics, is_actuated)
        relations, stages, n_steps = relation_set.relations, relation_set.stages, len(actions)
        is_active, is_held = np.zeros((2, n_steps, len(relations)), bool)
        stage_ends, stage_starts = np.arange(n_steps), np.zeros(len(relations), int)
        for stage, next_stage in zip(stages, [*stages[1:], None], strict=False):
            start, end = min(stage.start_step, n_steps - 1), n_steps if next_stage is None else next_stage.start_step
            last_release = max(relations[index].release_step for index in stage.indices)
            stage_ends[start:] = np.maximum(np.arange(start, n_steps), min(end, last_release, n_steps - 1))
            for index in stage.indices:
                stop = relations[index].release_step + 1
                is_active[start:stop, index], stage_starts[index] = True, start
                if next_stage is not None and next_stage.follows_contact and not stage.follows_contact:
                    is_held[max(end, stage.arrival_step) : stop, index] = True

        response_weights = relation_set.weights.copy()
        for row, relation in zip(response_weights, relations, strict=True):
            if relation.is_passive and is_actuated.any():
                carrier, gain = _find_carrier(relation, relations, statistics, is_actuated)
                row[:] = 0
                row[carrier] = gain / relation.scale
        relation_values = statistics.demo_obs @ relation_set.weights.T
        is_final = np.array(
            [index in stages[-1].indices and r.release_step == n_steps for index, r in enumerate(relations)], bool
        )
        relation_values[-1, is_final] = relation_set.offsets[is_final]
        for index, relation in enumerate(relations):
            if relation.release_step == relation.event_step < n_steps:
                relation_values[relation.event_step :, index] = relation_set.offsets[index]
        # At the first contact the demonstration is only just close enough, so the target is the value that it then holds.
        relation_values[:-1] = np.where(is_held, relation_set.offsets, relation_values[:-1])
        return cls(
            actions=actions,
            is_actuated=is_actuated,
            state_scale=scale[is_actuated],
            states=(statistics.demo_obs / scale)[:, is_actuated],
            relation_weights=relation_set.weights,
            relation_values=relation_values,
            response_weights=(response_weights * scale)[:, is_actuated],
            is_active=is_active,
            is_held=is_held,
            stage_ends=stage_ends,
            stage_starts=stage_starts,
        )

    def retarget_path(self, relation_set: RelationSet, demo_obs: np.ndarray) -> Self:
        """
        Return a reference that translates the demonstrated path by the anchors' initial deviations.

        Feedback on the distance to an anchor opposes every motion of an anchor that is being held, such as a door's handle.
        The result is for observations that ``freeze_passive_elements`` has converted.

        :param relation_set: The relations of this reference
        :param demo_obs: Observations of the demonstration
        """
        weights, is_active = np.zeros_like(self.relation_weights), np.zeros_like(self.is_active)
        weights[:, self.is_actuated] = self.response_weights / self.state_scale
        for index, relation in enumerate(relation_set.relations):
            if relation.anchor != NO_ANCHOR:
                weights[index, relation.anchor] = self.relation_weights[index, relation.anchor]
            # A translation lasts until a later relation moves the same element.
            start, has_same_element = self.stage_starts[index], self.response_weights @ self.response_weights[index] != 0
            later_starts = self.stage_starts[has_same_element & (self.stage_starts > start)]
            is_active[start : later_starts.min(initial=len(is_active)), index] = True
        values = self.freeze_passive_elements(demo_obs, demo_obs[0]) @ weights.T
        is_held = np.zeros_like(is_active)
        return replace(self, relation_weights=weights, relation_values=values, is_active=is_active, is_held=is_held)

    def freeze_passive_elements(self, obs: np.ndarray, initial_obs: np.ndarray) -> np.ndarray:
        """Replace all but the state by its initial value, in one flat observation or a batch."""
        return np.where(self.is_actuated, obs, initial_obs)

    def get_states(self, obs: np.ndarray) -> np.ndarray:
        """Extract the state from one flat observation or a batch."""
        return obs[..., self.is_actuated] / self.state_scale

    def state_dict(self) -> dict[str, Any]:
        return {field.name: th.tensor(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_state_dict(cls, state: dict[str, Any]) -> Self:
        return cls(**{name: tensor.numpy() for name, tensor in state.items()})


def _add_carrier_relations(relation_set: RelationSet, statistics: ElementStatistics, is_actuated: np.ndarray) -> RelationSet:
    relations, stages = list(relation_set.relations), relation_set.stages
    if stages and not stages[0].follows_contact:
        template = relations[stages[0].indices[0]]
        for relation in relation_set.relations:
            if relation.is_passive and not any(other.anchor == relation.element for other in relations):
                carrier = _find_carrier(relation, relations, statistics, is_actuated)[0]
                offset = np.subtract(*statistics.demo_obs[template.event_step, [carrier, relation.element]])
                if not any(other.element == carrier for other in relations):
                    relations.append(replace(template, element=carrier, anchor=relation.element, gain=1.0, offset=offset))
    return RelationSet(relations, len(is_actuated))


def _find_carrier(
    relation: Relation, relations: list[Relation], statistics: ElementStatistics, is_actuated: np.ndarray
) -> tuple[int, float]:
    """Return the actuated element with which the passive ``relation.element`` moves, and the ratio of their changes."""
    for other in relations:
        if other.anchor == relation.element and not other.is_passive:
            return other.element, 1 / other.gain
    obs_after_contact, tolerance = statistics.demo_obs[statistics.first_contact_step :], 0.01 * relation.scale
    differences = obs_after_contact - obs_after_contact[:, [relation.element]]
    costs = np.log(differences.std(0) + tolerance) + 0.5 * np.log(np.abs(differences).mean(0) + tolerance)
    return int(np.where(is_actuated, costs, np.inf).argmin()), 1.0
