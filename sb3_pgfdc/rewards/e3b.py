"""Exploration via elliptical episodic bonuses (E3B, Henaff et al.)."""

import numpy as np
import torch as th

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.rewards.curiosity import InverseDynamicsReward

RIDGE_COEFFICIENT = 0.1


class E3B(InverseDynamicsReward):
    """
    Scores ``φᵀ C⁻¹ φ`` for the next features φ, where C is ``0.1 I`` plus the sum of ``φ φᵀ`` over the episode so far.

    See ``CuriosityReward`` for the parameters.
    """

    name = "e3b"
    scores_rollouts = True

    def reset(self) -> None:
        shape = self.task.n_envs, self.features_dim, self.features_dim
        self.episode_starts = np.ones(self.task.n_envs, bool)
        self.inverse_covariances = th.zeros(shape, dtype=th.float64, device=self.task.device)

    def score(self, batch: Transitions) -> th.Tensor:
        features, next_features = (values.double() for values in self._embed_transitions(batch))
        return th.cat(
            [self._score_step(*step) for step in self.task.split_steps(features, next_features, batch.dones)]
        ).float()

    def _score_step(self, features: th.Tensor, next_features: th.Tensor, dones: np.ndarray) -> th.Tensor:
        if self.episode_starts.any():
            is_start = self.task.tensor(self.episode_starts)
            self.inverse_covariances[is_start] = th.eye(self.features_dim).to(self.inverse_covariances) / RIDGE_COEFFICIENT
            self._add_features(features * is_start[:, None])
        self.episode_starts = dones
        return self._add_features(next_features)

    def _add_features(self, features: th.Tensor) -> th.Tensor:
        """Apply the Sherman-Morrison update, and return ``φᵀ C⁻¹ φ`` for the covariance before the update."""
        projections = self.inverse_covariances @ features[:, :, None]
        bonuses = features[:, None] @ projections
        self.inverse_covariances.baddbmm_(projections, projections.mT / (1 + bonuses), alpha=-1)
        return bonuses.flatten()
