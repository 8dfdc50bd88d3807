"""Potential-based shaping by the relations of a demonstration."""

import numpy as np

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.common.vectors import MAX_VECTOR_SIZE, flatten_batch, get_vector_bounds, is_vector_space
from sb3_pgfdc.rewards.base import Reward, Task
from sb3_pgfdc.rewards.relations.elements import PROBE_STEPS, ElementStatistics
from sb3_pgfdc.rewards.relations.finder import RelationFinder
from sb3_pgfdc.rewards.relations.relation import RelationSet

PROBE_COUNT = 24


class Relations(Reward):
    """
    Reward the change in the potential of the first demonstration's relations, such as gripper to object and object to goal.

    The relations are found after the first steps of ``PROBE_COUNT`` episodes, and the score is zero until then. The scores
    of an episode sum to the difference between its last and first potential, so no cycle gains reward.

    :param weight: Factor of the potential. The default suits a task reward of 1 for success.
    """

    name = "relations"
    needs_demos = True

    def __init__(self, weight: float = 0.3) -> None:
        if weight is None:
            raise ValueError("Relations has no automatic weight, got None. Pass about 0.3 times the reward for a success.")
        super().__init__(weight)

    def setup(self, task: Task) -> None:
        if not is_vector_space(task.observation_space):
            raise ValueError(
                f"Relations requires at most {MAX_VECTOR_SIZE} observation elements with floats and no image, "
                f"got {task.observation_space}. Use VecMilestones or VecPGfDCPlus."
            )
        self.task = task
        self.relation_set: RelationSet | None = None
        self.probes: list[np.ndarray] = []
        self.reset()

    def reset(self) -> None:
        self._first_obs: list[list[np.ndarray]] = [[] for _ in range(self.task.n_envs)]

    def score(self, batch: Transitions) -> np.ndarray:
        obs, next_obs = flatten_batch(batch.obs), flatten_batch(batch.next_obs)
        if self.relation_set is not None:
            return self.relation_set.compute_potential(next_obs) - self.relation_set.compute_potential(obs)
        for rows, row, next_row, done in zip(self._first_obs, obs, next_obs, batch.dones, strict=True):
            if len(rows) < PROBE_STEPS:
                rows.append(row)
                if done or len(rows) == PROBE_STEPS:
                    self.probes.append(np.array([rows[0], next_row]))
            if done:
                rows.clear()
        if len(self.probes) >= PROBE_COUNT:
            self.relation_set = self._find_relations()
        return np.zeros(len(batch))

    def get_remaining_score(self) -> np.ndarray:
        """Return zeros, because shaping needs no correction at the end of an episode."""
        return np.zeros(self.task.n_envs)

    def _find_relations(self) -> RelationSet:
        demos = self.task.demos
        assert demos is not None
        first_demo = demos[: int(demos.dones.argmax()) + 1]
        demo_obs = np.vstack([flatten_batch(first_demo.obs), flatten_batch(first_demo.next_obs)[-1:]])
        statistics = ElementStatistics(demo_obs, np.array(self.probes))
        return RelationFinder(statistics, *get_vector_bounds(self.task.observation_space)).rank_relation_sets(self.task.rng)[0]
