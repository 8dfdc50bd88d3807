"""Self-supervised exploration via disagreement (Pathak et al., arXiv 1906.04161)."""

from typing import ClassVar

import torch as th
from torch import nn

from sb3_pgfdc.common.transitions import Transitions, concatenate_obs
from sb3_pgfdc.networks.dynamics import build_embedding
from sb3_pgfdc.networks.inputs import build_vector_encoder
from sb3_pgfdc.networks.layers import build_mlp
from sb3_pgfdc.networks.optimization import take_gradient_step
from sb3_pgfdc.rewards.base import Task
from sb3_pgfdc.rewards.curiosity import CuriosityReward

ENSEMBLE_SIZE = 4


class Disagreement(CuriosityReward):
    """
    Scores the variance of an ensemble of four forward models on fixed random features, averaged over the features.

    See ``CuriosityReward`` for the parameters.
    """

    name = "disagreement"
    scores_rollouts = True
    state_keys: ClassVar = {"action_encoder": "actions", "net": "net", "ensemble": "models", "optimizer": "optimizer"}

    def setup(self, task: Task) -> None:
        self.task = task
        self.action_encoder = build_vector_encoder(task.action_space).to(task.device)
        self.net = build_embedding(task.observation_space, self.encoder_factory, self.features_dim)
        self.net.to(task.device).eval().requires_grad_(False)
        layer_sizes = [self.features_dim + self.action_encoder.output_dim, 128, self.features_dim]
        self.ensemble = nn.ModuleList(build_mlp(layer_sizes) for _ in range(ENSEMBLE_SIZE)).to(task.device)
        self.optimizer = th.optim.Adam(self.ensemble.parameters(), self.learning_rate, fused=True)

    def _predict_next_features(self, features: th.Tensor, batch: Transitions) -> th.Tensor:
        inputs = th.cat([features, self.action_encoder(self.task.tensor(batch.acts))], 1)
        return th.stack([model(inputs) for model in self.ensemble])

    def score(self, batch: Transitions) -> th.Tensor:
        predictions = self._predict_next_features(self.net(self.task.tensor(batch.obs)), batch)
        # On the CPU, Tensor.var is several times slower along a short first axis.
        return (predictions - predictions.mean(0)).square().sum(0).mean(1) / (ENSEMBLE_SIZE - 1)

    def learn(self, batch: Transitions) -> dict[str, float]:
        features, next_features = self.net(self.task.tensor(concatenate_obs([batch.obs, batch.next_obs]))).chunk(2)
        errors = (self._predict_next_features(features, batch) - next_features).square().mean(2)
        # A Poisson bootstrap gives each model its own resample, so that the models disagree where data is scarce.
        bootstrap_weights = self.task.tensor(self.task.rng.poisson(size=errors.shape))
        loss = (bootstrap_weights * errors).mean()
        take_gradient_step(self.optimizer, loss)
        return {"loss": loss.item()}
