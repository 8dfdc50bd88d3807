"""Base class of the actor-critic policies for ``Discrete`` actions."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch.nn import functional as F


class DiscretePolicy(ActorCriticPolicy):
    """
    ``ActorCriticPolicy`` without the ``Categorical`` object, whose construction is slower than a small network.

    :param observation_space: Observation space
    :param action_space: A ``Discrete`` action space
    :param lr_schedule: Learning rate schedule
    :param kwargs: Other arguments of ``ActorCriticPolicy``
    """

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **kwargs: Any
    ) -> None:
        if not isinstance(action_space, spaces.Discrete):
            raise ValueError(f"{type(self).__name__} needs Discrete actions, got {action_space}. Use one of SB3's policies.")
        if kwargs.get("optimizer_class", th.optim.Adam) is th.optim.Adam and not kwargs.get("optimizer_kwargs"):
            kwargs["optimizer_kwargs"] = {"eps": 1e-5, "fused": True}
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)

    def compute_log_probs(self, obs: PyTorchObs) -> th.Tensor:
        """Return the log-probabilities of all actions for a batch ``obs``, without running the critic."""
        features = BasePolicy.extract_features(self, obs, self.pi_features_extractor)
        return self.action_net(self.mlp_extractor.forward_actor(features)).log_softmax(1)

    def compute_log_probs_and_values(self, obs: PyTorchObs) -> tuple[th.Tensor, th.Tensor]:
        """Return the log-probabilities of all actions and the state values for a batch ``obs``."""
        features = self.extract_features(obs)
        actor_features, critic_features = features if isinstance(features, tuple) else (features, features)
        logits = self.action_net(self.mlp_extractor.forward_actor(actor_features))
        return logits.log_softmax(1), self.value_net(self.mlp_extractor.forward_critic(critic_features))

    def forward(self, obs: th.Tensor, deterministic: bool = False) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        log_probs, values = self.compute_log_probs_and_values(obs)
        actions = log_probs.argmax(1, keepdim=True) if deterministic else log_probs.exp().multinomial(1)
        return actions.squeeze(1), values, log_probs.gather(1, actions).squeeze(1)

    def evaluate_actions(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        log_probs, values = self.compute_log_probs_and_values(obs)
        action_log_probs = log_probs.gather(1, actions.long().view(-1, 1)).squeeze(1)
        entropy = -(log_probs.exp() * log_probs).sum(1)
        return values, action_log_probs, entropy

    def compute_imitation_loss(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """Return the behavior cloning loss: the mean negative log-likelihood of ``actions`` given ``obs``."""
        return F.nll_loss(self.compute_log_probs(obs), actions)
