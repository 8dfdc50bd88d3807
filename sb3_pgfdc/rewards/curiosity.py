"""Base classes of the curiosity rewards that have networks."""

from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_pgfdc.common.transitions import Transitions, concatenate_obs
from sb3_pgfdc.networks.dynamics import DynamicsModel
from sb3_pgfdc.networks.encoders import EncoderFactory
from sb3_pgfdc.networks.optimization import take_gradient_step, training_mode
from sb3_pgfdc.rewards.base import Reward, Task, check_positive_integer


class CuriosityReward(Reward):
    """
    A reward that is computed from features of the observations.

    :param weight: Multiplier of the score. ``None`` scales it to the task reward.
    :param features: Size of the feature vector of an observation
    :param learning_rate: Learning rate of Adam
    :param features_extractor_class: SB3 features extractor that replaces the default encoder, as in a policy
    :param features_extractor_kwargs: Keyword arguments of ``features_extractor_class``
    :param learn_every: Number of environment steps between two rounds of updates
    :param n_updates: Number of gradient steps per round
    :param batch_size: Number of transitions per gradient step
    :param buffer_size: Number of latest transitions from which batches are sampled
    """

    curious = True
    auto_weight = 0.01

    def __init__(
        self,
        weight: float | None = None,
        *,
        features: int = 32,
        learning_rate: float = 1e-3,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        learn_every: int = 2048,
        n_updates: int = 8,
        batch_size: int = 128,
        buffer_size: int = 16_384,
    ) -> None:
        super().__init__(weight, learn_every, n_updates, batch_size, buffer_size)
        check_positive_integer("features", features)
        self.features_dim, self.learning_rate = int(features), learning_rate
        self.encoder_factory = EncoderFactory(features_extractor_class, features_extractor_kwargs)


class InverseDynamicsReward(CuriosityReward):
    """
    A reward whose features are trained to predict the action of a transition, and so ignore what actions cannot change.

    :ivar forward_loss_weight: Weight of the forward loss. The inverse loss has the weight ``1 - forward_loss_weight``.
    """

    state_keys: ClassVar = {"net": "net", "optimizer": "optimizer"}
    forward_loss_weight = 0.0

    def setup(self, task: Task) -> None:
        self.task = task
        self.net = DynamicsModel(task.observation_space, task.action_space, self.encoder_factory, self.features_dim)
        self.net.to(task.device).eval()
        self.optimizer = th.optim.Adam(self.net.parameters(), self.learning_rate, fused=True)
        self.reset()

    def _embed_transitions(self, batch: Transitions) -> tuple[th.Tensor, th.Tensor]:
        """Return the features of ``batch.obs`` and of ``batch.next_obs``."""
        features, next_features = self.net.embedding(self.task.tensor(concatenate_obs([batch.obs, batch.next_obs]))).chunk(2)
        return features, next_features

    def _encode_actions(self, batch: Transitions) -> th.Tensor:
        return self.net.action_encoder(self.task.tensor(batch.acts))

    def learn(self, batch: Transitions) -> dict[str, float]:
        with training_mode(self.net):
            features, next_features = self._embed_transitions(batch)
            actions = self._encode_actions(batch)
            losses = {"inverse_loss": self.net.compute_inverse_loss(features, actions, next_features)}
            if self.forward_loss_weight:
                losses["forward_loss"] = self.net.compute_forward_loss(features, actions, next_features).mean()
            beta = self.forward_loss_weight
            take_gradient_step(self.optimizer, (1 - beta) * losses["inverse_loss"] + beta * losses.get("forward_loss", 0))
        return {name: loss.item() for name, loss in losses.items()}
