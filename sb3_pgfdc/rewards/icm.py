"""The intrinsic curiosity module (ICM), as used by PGfDC (Chen and Xu, sections 4.1.2 and 5.2.3)."""

from typing import Any

import torch as th

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.rewards.curiosity import InverseDynamicsReward


class ICM(InverseDynamicsReward):
    """
    Scores ``tanh(L_f / 2)`` (equation 13), where L_f is half the squared error of predicting the next features.

    :param weight: Multiplier of the score. ``None`` scales it to the task reward.
    :param beta: Weight of the forward loss in the training loss (equation 12)
    :param kwargs: Other arguments of ``CuriosityReward``
    """

    name = "icm"
    scores_rollouts = True

    def __init__(self, weight: float | None = None, *, beta: float = 0.01, **kwargs: Any) -> None:
        super().__init__(weight, **kwargs)
        self.forward_loss_weight = beta

    def score(self, batch: Transitions) -> th.Tensor:
        features, next_features = self._embed_transitions(batch)
        return th.tanh(self.net.compute_forward_loss(features, self._encode_actions(batch), next_features) / 2)
