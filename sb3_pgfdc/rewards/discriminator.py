"""The demonstration reward of PGfDC (Chen and Xu, sections 4.1.1 and 5.2.2)."""

import math
from typing import Any, ClassVar

import numpy as np
import torch as th
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn
from torch.nn import functional as F

from sb3_pgfdc.common.transitions import Obs, Transitions, concatenate_obs, index_obs
from sb3_pgfdc.networks.convolutions import ConvSpec
from sb3_pgfdc.networks.encoders import EncoderFactory, EncoderNetwork, ObservationEncoder
from sb3_pgfdc.networks.layers import build_mlp
from sb3_pgfdc.networks.optimization import take_gradient_step, training_mode
from sb3_pgfdc.rewards.base import Reward, Task

DISCRIMINATOR_CONVS = (ConvSpec(16, 2, pool=True), ConvSpec(32, 2, pool=True))
MIN_LOG_PROBABILITY = math.log(0.01)


class DiscriminatorNetwork(nn.Module):
    """
    Computes the logit of D(s, a).

    :param task: Provides the observation and action spaces
    :param encoder_factory: Builds the observation encoder
    """

    def __init__(self, task: Task, encoder_factory: EncoderFactory) -> None:
        super().__init__()
        state_encoder = encoder_factory.build_encoder(task.observation_space, convs=DISCRIMINATOR_CONVS)
        action_encoder = ObservationEncoder(task.action_space)
        self.states = EncoderNetwork(state_encoder, *build_mlp([state_encoder.output_dim, 16, 4]), nn.ReLU())
        self.actions = EncoderNetwork(action_encoder, *build_mlp([action_encoder.output_dim, 16, 8]), nn.ReLU())
        self.head = build_mlp([12, 4, 1])
        # With only four units, a random bias can leave every ReLU of a layer inactive.
        for layer in (self.states.layers[-2], self.head[0]):
            nn.init.constant_(layer.bias, 0.5)  # type: ignore[arg-type]

    def forward(self, obs: Obs, acts: th.Tensor) -> th.Tensor:
        return self.head(th.cat([self.states(obs), self.actions(acts)], 1)).flatten()


class Discriminator(Reward):
    """
    Scores ``log D(s, a)`` (equation 9), where D is trained to output 1 on demonstrations and 0 on the agent's transitions.

    :param weight: Multiplier of the score. ``None`` scales it to the task reward.
    :param nonnegative: Whether to score ``max(log D - log 0.01, 0)``. ``False`` gives the paper's ``log D``, which is
        always negative and therefore favors early termination.
    :param learning_rate: Learning rate of Adam
    :param features_extractor_class: SB3 features extractor that replaces the default encoder, as in a policy
    :param features_extractor_kwargs: Keyword arguments of ``features_extractor_class``
    :param learn_every: Number of environment steps between two rounds of updates
    :param n_updates: Number of gradient steps per round
    :param batch_size: Number of the agent's transitions per gradient step
    :param buffer_size: Number of latest transitions from which batches are sampled
    """

    name = "discriminator"
    scores_rollouts = True
    state_keys: ClassVar = {"net": "net", "optimizer": "optimizer"}
    needs_demos = True
    # The score is dense, so one cap for a very long episode would make the bonus per step too small to learn from.
    bonus_cap_horizons = 4

    def __init__(
        self,
        weight: float | None = None,
        *,
        nonnegative: bool = True,
        learning_rate: float = 1e-3,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        learn_every: int = 2048,
        n_updates: int = 8,
        batch_size: int = 128,
        buffer_size: int = 16_384,
    ) -> None:
        super().__init__(weight, learn_every, n_updates, batch_size, buffer_size)
        self.nonnegative, self.learning_rate = nonnegative, learning_rate
        self.encoder_factory = EncoderFactory(features_extractor_class, features_extractor_kwargs)

    def setup(self, task: Task) -> None:
        self.task = task
        self.net = DiscriminatorNetwork(task, self.encoder_factory).to(task.device).eval()
        self.optimizer = th.optim.Adam(self.net.parameters(), self.learning_rate, fused=True)

    def compute_logits(self, obs: Obs, acts: np.ndarray) -> th.Tensor:
        """
        Compute the logit of D for each row.

        :param obs: Batch of observations
        :param acts: Batch of actions
        """
        return self.net(self.task.tensor(obs), self.task.tensor(acts))

    def score(self, batch: Transitions) -> th.Tensor:
        log_probabilities = F.logsigmoid(self.compute_logits(batch.obs, batch.acts))
        return (log_probabilities - MIN_LOG_PROBABILITY).relu() if self.nonnegative else log_probabilities

    def learn(self, batch: Transitions) -> dict[str, float]:
        demos = self.task.demos
        assert demos is not None
        # Demonstrations that fit in one batch are used in full, which removes the sampling noise.
        indices = self.task.rng.integers(len(demos), size=len(batch)) if len(demos) > len(batch) else np.arange(len(demos))
        obs = concatenate_obs([index_obs(demos.obs, indices), batch.obs])
        with training_mode(self.net):
            logits = self.compute_logits(obs, np.concatenate([demos.acts[indices], batch.acts]))
            demo_logits, agent_logits = logits[: len(indices)], logits[len(indices) :]
            loss = -F.logsigmoid(demo_logits).mean() - F.logsigmoid(-agent_logits).mean()
            take_gradient_step(self.optimizer, loss)
        return {
            "loss": loss.item(),
            "demo_score": demo_logits.sigmoid().mean().item(),
            "agent_score": agent_logits.sigmoid().mean().item(),
        }
