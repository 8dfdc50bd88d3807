"""Contrastive random walk (CRW, arXiv 2204.10976)."""

from typing import Any, ClassVar

import torch as th

from sb3_pgfdc.common.transitions import Transitions, concatenate_obs
from sb3_pgfdc.networks.encoders import build_state_network
from sb3_pgfdc.networks.layers import apply_crw_initialization
from sb3_pgfdc.networks.optimization import take_gradient_step, training_mode
from sb3_pgfdc.rewards.base import Task
from sb3_pgfdc.rewards.curiosity import CuriosityReward


def compute_walk_loss(features: th.Tensor, next_features: th.Tensor, temperature: float) -> th.Tensor:
    """
    Compute the cycle-consistency loss ``-sum_i log (A A^T)_ii``, where A is the transition matrix of the walk.

    :param features: Features of the observations, of shape ``(batch, n)``
    :param next_features: Features of the next observations, of the same shape
    :param temperature: Softmax temperature
    :return: One loss per row
    """
    scaled = features / temperature
    with th.no_grad():
        lowest, highest = next_features.aminmax(dim=1, keepdim=True)
        max_logits = th.maximum(scaled * lowest, scaled * highest)
    # Column i is row i of A before normalization. Normalizing the sums instead saves several passes over the matrices.
    weights = (next_features[:, :, None] @ scaled[:, None]).sub_(max_logits[:, None]).exp_()
    # The diagonal of A A^T holds the squared norms of the rows of A.
    return (weights.sum(1).square() / (weights * weights).sum(1)).log().sum(1)


class CRW(CuriosityReward):
    """
    Scores the loss of a random walk from the features of a state to those of the next state and back, clipped to [0, 1].

    :param weight: Multiplier of the score. ``None`` scales it to the task reward.
    :param temperature: Softmax temperature of the walk
    :param restart_threshold: The encoder is reinitialized when the running mean of its summed loss falls below this value
    :param dropout: Dropout probability in the encoder
    :param scale_inputs: Whether to scale vectors to about [-1, 1] and append random Fourier features. The paper does not,
        and its loss is then high for any observation near zero, novel or not.
    :param paper_encoder: Whether to follow the authors' code: zero biases, Xavier initialization in the output layer,
        dropout while scoring, and no reset of the optimizer or the running loss at a restart
    :param kwargs: Other arguments of ``CuriosityReward``
    """

    name = "crw"
    scores_rollouts = True
    state_keys: ClassVar = {
        "net": "net",
        "optimizer": "optimizer",
        "running_loss": "running_loss",
        "restart_count": "restarts",
    }

    def __init__(
        self,
        weight: float | None = None,
        *,
        temperature: float = 1.0,
        restart_threshold: float = 5e-3,
        dropout: float = 0.3,
        scale_inputs: bool = True,
        paper_encoder: bool = False,
        **kwargs: Any,
    ) -> None:
        defaults: dict[str, Any] = dict(features=64, learning_rate=3e-5, learn_every=16, n_updates=1, buffer_size=100_000)
        super().__init__(weight, **defaults | kwargs)
        if not temperature > 0:
            raise ValueError(f"temperature must be above 0, got {temperature!r}.")
        self.temperature, self.restart_threshold, self.dropout = temperature, restart_threshold, dropout
        self.scale_inputs, self.paper_encoder = scale_inputs, paper_encoder
        # Dropout while scoring draws from the generator that the policy uses, so the order of the draws must stay.
        self.scores_rollouts &= not paper_encoder

    def setup(self, task: Task) -> None:
        self.task, self.restart_count = task, 0
        self._build_network()

    def _build_network(self) -> None:
        encoder = self.encoder_factory.build_encoder(self.task.observation_space, scale=self.scale_inputs)
        self.net = build_state_network(encoder, self.features_dim, self.dropout, use_fourier_features=self.scale_inputs)
        self.net.to(self.task.device).train(self.paper_encoder)
        if self.paper_encoder:
            apply_crw_initialization(self.net.get_weight_layers())
        self.optimizer = th.optim.Adam(self.net.parameters(), self.learning_rate, fused=True)
        self.running_loss: float | None = None

    def _compute_losses(self, batch: Transitions) -> th.Tensor:
        features, next_features = self.net(self.task.tensor(concatenate_obs([batch.obs, batch.next_obs]))).chunk(2)
        return compute_walk_loss(features, next_features, self.temperature)

    def score(self, batch: Transitions) -> th.Tensor:
        return self._compute_losses(batch).clamp(0, 1)

    def learn(self, batch: Transitions) -> dict[str, float]:
        with training_mode(self.net):
            loss = self._compute_losses(batch).sum()
            take_gradient_step(self.optimizer, loss)
        summed_loss = loss.item()
        self.running_loss = summed_loss if self.running_loss is None else 0.9 * self.running_loss + 0.1 * summed_loss
        if self.running_loss < self.restart_threshold:
            self.restart_count += 1
            if self.paper_encoder:
                apply_crw_initialization(self.net.get_weight_layers())
            else:
                self._build_network()
        return {"loss": summed_loss / len(batch), "restarts": self.restart_count}
