"""State entropy maximization with random encoders (RE3, Seo et al.)."""

from typing import ClassVar

import torch as th

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.networks.dynamics import build_embedding
from sb3_pgfdc.networks.neighbors import NearestNeighborMemory, find_squared_distances
from sb3_pgfdc.rewards.base import Task
from sb3_pgfdc.rewards.curiosity import CuriosityReward

NEIGHBOR_RANK = 5
# Number of queries per search, which keeps the matrix of their distances in the processor's cache.
CHUNK_ROWS = 128


class _PersistentMemory(NearestNeighborMemory):
    """A memory that spans episodes, and is therefore stored with the model."""

    def state_dict(self) -> dict[str, th.Tensor]:
        return {"rows": self.features, "squares": self.squared_norms}

    def load_state_dict(self, state: dict[str, th.Tensor]) -> None:
        self.features = state["rows"].to(self.features.device, copy=True)
        self.squared_norms = state["squares"].to(self.features.device, copy=True)


class RE3(CuriosityReward):
    """
    Scores ``log(1 + d)``, where d is the distance to the 5th nearest of the latest ``buffer_size`` fixed random features.

    See ``CuriosityReward`` for the parameters.
    """

    name = "re3"
    scores_rollouts = True
    state_keys: ClassVar = {"net": "net", "memory": "memory", "total_added": "added"}

    def setup(self, task: Task) -> None:
        self.task, self.total_added = task, 0
        self.net = build_embedding(task.observation_space, self.encoder_factory, self.features_dim).to(task.device).eval()
        self.memory = _PersistentMemory(1, self.features_dim, task.device)

    def score(self, batch: Transitions) -> th.Tensor:
        n_envs = self.task.n_envs
        chunks = self.net(self.task.tensor(batch.next_obs)).split(n_envs * max(min(CHUNK_ROWS, self.buffer_size) // n_envs, 1))
        squared_distances = th.cat([self._search_and_store(chunk[None])[0].amax(1) for chunk in chunks])
        return squared_distances.masked_fill(squared_distances.isinf(), 0).sqrt().log1p()

    def _search_and_store(self, features: th.Tensor) -> th.Tensor:
        """Return the squared distances from ``features``, which are of consecutive steps, to those stored before each step."""
        row_count, new_count = min(self.total_added, self.buffer_size), features.shape[1]
        indices = th.arange(self.total_added, self.total_added + new_count, device=features.device) % self.buffer_size
        self.total_added += new_count
        self.memory.reserve_rows(min(self.total_added, self.buffer_size))
        if new_count == self.task.n_envs:
            squared_distances = self.memory.find_squared_distances(features, NEIGHBOR_RANK, row_count)
        else:
            # The rows at `indices` are replaced from step to step, so their old and new features are searched separately.
            old_features, old_norms = self.memory.pop_features(indices)
            steps = th.arange(new_count, device=features.device) // self.task.n_envs
            is_replaced = steps < steps[:, None]
            old_offsets, new_offsets = (
                th.where(is_replaced, th.inf, old_norms),
                th.where(is_replaced, features.square().sum(2), th.inf),
            )
            candidates = [
                self.memory.find_squared_distances(features, NEIGHBOR_RANK, row_count),
                find_squared_distances(
                    features, th.cat([old_features, features], 1), th.cat([old_offsets, new_offsets], 1)[None], NEIGHBOR_RANK
                ),
            ]
            squared_distances = th.cat(candidates, 2).topk(NEIGHBOR_RANK, largest=False, sorted=False).values
        self.memory.write_features(indices[None], features, min(self.total_added, self.buffer_size))
        return squared_distances
