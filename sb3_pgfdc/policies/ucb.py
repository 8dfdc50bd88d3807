"""The upper confidence bound (UCB) baseline of the CRW paper."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import DQNPolicy


class UCBPolicy(DQNPolicy):
    """
    A DQN policy that selects ``argmax Q + confidence * sqrt(ln t / (N_a + 0.1))``, with one count ``N_a`` per action.

    Deterministic actions are greedy in Q.

    .. note::
        Pass ``IntrinsicRewardCallback`` to ``learn()``. It updates the counts, so evaluation leaves them unchanged.

    :param args: Arguments of ``DQNPolicy``
    :param confidence: Coefficient of the exploration term
    :param kwargs: Keyword arguments of ``DQNPolicy``
    """

    __module__ = "sb3_pgfdc"
    counts: th.Tensor

    def __init__(self, *args: Any, confidence: float = 2.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.confidence = confidence
        self.register_buffer("counts", th.zeros(int(self.action_space.n), dtype=th.int64))  # type: ignore[attr-defined]

    def count_actions(self, actions: np.ndarray) -> None:
        """
        Increment the action counts.

        :param actions: Actions of one training step
        """
        self.counts += th.as_tensor(np.bincount(actions, minlength=len(self.counts)), device=self.counts.device)

    def _predict(self, obs: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        q_values = self.q_net(obs)
        if not deterministic:
            q_values = q_values + self.confidence * (self.counts.sum().clamp_min(1).log() / (self.counts + 0.1)).sqrt()
        return q_values.argmax(dim=1)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "confidence": self.confidence}
