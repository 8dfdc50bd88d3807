"""Rewarding impact-driven exploration (RIDE, Raileanu and Rocktäschel, arXiv 2002.12292)."""

from typing import Any

import torch as th

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.rewards.curiosity import InverseDynamicsReward

# Pseudo-count statistics in the checkpoints of earlier releases. Exact episodic counts have no state to restore.
OBSOLETE_STATE_KEYS = ("mean_square", "neighbours")


class RIDE(InverseDynamicsReward):
    """
    Scores ``|φ(s') - φ(s)| / sqrt(N(s'))``, where N counts the visits to an observation in the episode, including this one.

    Continuous values and pixels are discretized for counting. See ``CuriosityReward`` for the parameters.
    """

    name = "ride"
    scores_rollouts = True
    forward_loss_weight = 0.2

    def reset(self) -> None:
        self.task.visit_tracker.reset()

    def score(self, batch: Transitions) -> th.Tensor:
        self.task.visit_tracker.update(batch)
        features, next_features = self._embed_transitions(batch)
        visit_counts = self.task.tensor(self.task.visit_tracker.visit_counts)
        return (next_features - features).norm(dim=1) / visit_counts.sqrt()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({key: value for key, value in state.items() if key not in OBSOLETE_STATE_KEYS})
