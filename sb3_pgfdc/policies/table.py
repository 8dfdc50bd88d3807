"""Tabular Q-learning as a DQN policy."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn

# Optimistic initialization: an untried action has the value of a success in most tasks.
INITIAL_Q_VALUE = 1.0


class TablePolicy(DQNPolicy):
    """
    Stores one Q-value per state and action, because the index of a discrete state implies no similarity to other states.

    :param observation_space: A ``Discrete`` observation space
    :param args: Other arguments of ``DQNPolicy``
    :param kwargs: Other keyword arguments of ``DQNPolicy``
    """

    __module__ = "sb3_pgfdc"

    def __init__(self, observation_space: spaces.Space, *args: Any, **kwargs: Any) -> None:
        if not isinstance(observation_space, spaces.Discrete):
            raise ValueError(f"TablePolicy needs a Discrete observation, got {observation_space}. Use AutoDQNPolicy.")
        # Momentum overshoots, and the maximum in the Q-learning target would propagate the overestimate.
        defaults: dict[str, Any] = dict(net_arch=[], optimizer_kwargs={"betas": (0.0, 0.999), "fused": True})
        super().__init__(observation_space, *args, **defaults | kwargs)

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        q_table = nn.Linear(network.features_dim, spaces.flatdim(self.action_space), bias=False)
        nn.init.constant_(q_table.weight, INITIAL_Q_VALUE)
        network.q_net = nn.Sequential(q_table).to(self.device)
        return network
