"""Random network distillation (RND, Burda et al.), in the form that the CRW paper uses as a baseline."""

from typing import Any, ClassVar

import torch as th

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.networks.encoders import EncoderNetwork, build_state_network
from sb3_pgfdc.networks.optimization import take_gradient_step, training_mode
from sb3_pgfdc.rewards.base import Task
from sb3_pgfdc.rewards.curiosity import CuriosityReward


class RND(CuriosityReward):
    """
    Scores the summed squared error of predicting the output of a fixed random network for the next observation.

    :param weight: Multiplier of the score, which is then clipped to at most 1 as in the CRW paper. ``None`` scales the
        unclipped score to the task reward.
    :param scale_inputs: Whether to scale ``Box`` observations to about [-1, 1]. The CRW paper does not.
    :param kwargs: Other arguments of ``CuriosityReward``
    """

    name = "rnd"
    scores_rollouts = True
    state_keys: ClassVar = {"target": "target", "predictor": "predictor", "optimizer": "optimizer"}

    def __init__(self, weight: float | None = None, *, scale_inputs: bool = True, **kwargs: Any) -> None:
        defaults: dict[str, Any] = dict(features=64, learn_every=256, n_updates=2)
        super().__init__(weight, **defaults | kwargs)
        self.scale_inputs = scale_inputs

    def setup(self, task: Task) -> None:
        self.task = task
        self.target = self._build_network().requires_grad_(False)
        self.predictor = self._build_network()
        self.optimizer = th.optim.Adam(self.predictor.parameters(), self.learning_rate, fused=True)

    def _build_network(self) -> EncoderNetwork:
        encoder = self.encoder_factory.build_encoder(self.task.observation_space, scale=self.scale_inputs)
        return build_state_network(encoder, self.features_dim).to(self.task.device).eval()

    def compute_errors(self, batch: Transitions) -> th.Tensor:
        """
        Compute the unclipped prediction error of each row.

        :param batch: Transitions, of which only ``next_obs`` is used
        """
        next_obs = self.task.tensor(batch.next_obs)
        return (self.predictor(next_obs) - self.target(next_obs)).square().sum(1)

    def score(self, batch: Transitions) -> th.Tensor:
        return self.compute_errors(batch).clamp_max(th.inf if self.uses_auto_weight else 1)

    def learn(self, batch: Transitions) -> dict[str, float]:
        with training_mode(self.predictor):
            loss = self.compute_errors(batch).mean()
            take_gradient_step(self.optimizer, loss)
        return {"loss": loss.item()}
