"""The episodic reward of Never Give Up (Badia et al., arXiv 2002.06038)."""

from typing import ClassVar

import numpy as np
import torch as th

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.networks.neighbors import NearestNeighborMemory
from sb3_pgfdc.rewards.base import Task
from sb3_pgfdc.rewards.curiosity import InverseDynamicsReward

N_NEIGHBORS = 10
KERNEL_EPSILON, CLUSTER_DISTANCE, PSEUDO_COUNT_CONSTANT = 1e-4, 0.008, 0.001
# Number of latest steps in the episodic memory.
MEMORY_CAPACITY = 2**14
# Number of latest distances that the running mean covers.
DISTANCE_WINDOW = 10**5


class PseudoCounts(InverseDynamicsReward):
    """
    Scores ``1 / (sqrt(ΣK) + 0.001)``, summed over the 10 nearest neighbors of the next features in the episodic memory.

    The kernel is ``K = 1e-4 / (max(d² / m - 0.008, 0) + 1e-4)``, where m is the running mean of the squared distances d².
    See ``CuriosityReward`` for the parameters.
    """

    name = "pseudocounts"
    scores_rollouts = True
    state_keys: ClassVar = InverseDynamicsReward.state_keys | {
        "mean_squared_distance": "mean_square",
        "distance_count": "neighbours",
    }

    def setup(self, task: Task) -> None:
        self.mean_squared_distance, self.distance_count = 0.0, 0
        super().setup(task)

    def reset(self) -> None:
        self.episode_steps = np.zeros(self.task.n_envs, int)
        self.memory = NearestNeighborMemory(self.task.n_envs, self.features_dim, self.task.device)

    def _update_mean_distance(self, squared_distances: th.Tensor) -> None:
        distances = squared_distances[squared_distances.isfinite()]
        self.distance_count = max(min(self.distance_count + len(distances), DISTANCE_WINDOW), len(distances))
        deviation = distances.sum().item() - len(distances) * self.mean_squared_distance
        self.mean_squared_distance += deviation / self.distance_count

    def score(self, batch: Transitions) -> th.Tensor:
        return th.cat(
            [self._score_step(*step) for step in self.task.split_steps(*self._embed_transitions(batch), batch.dones)]
        )

    def _score_step(self, features: th.Tensor, next_features: th.Tensor, dones: np.ndarray) -> th.Tensor:
        row_count = min(int(self.episode_steps.max()) + 1, MEMORY_CAPACITY)
        indices = self.task.tensor(self.episode_steps[:, None] % MEMORY_CAPACITY)
        self.memory.write_features(indices, features[:, None], row_count)
        squared_distances = self.memory.find_squared_distances(next_features[:, None], N_NEIGHBORS, row_count)[:, 0]
        self.episode_steps = (self.episode_steps + 1) * ~dones
        if dones.any():
            self.memory.clear_memories(self.task.tensor(dones))

        self._update_mean_distance(squared_distances)
        normalized_distances = (squared_distances / (self.mean_squared_distance + 1e-12) - CLUSTER_DISTANCE).relu()
        kernel_values = KERNEL_EPSILON / (normalized_distances + KERNEL_EPSILON)
        return 1 / (kernel_values.sum(1).sqrt() + PSEUDO_COUNT_CONSTANT)
