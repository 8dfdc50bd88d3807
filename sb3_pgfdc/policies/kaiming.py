"""DQN policies with the weight initialization of the CRW paper's code."""

from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import nn

from sb3_pgfdc.networks.layers import apply_crw_initialization
from sb3_pgfdc.policies.ucb import UCBPolicy


class KaimingQPolicy(DQNPolicy):
    """DQN's ``MlpPolicy`` with Kaiming initialization in the hidden layers, Xavier in the output layer, and zero biases."""

    __module__ = "sb3_pgfdc"

    def make_q_net(self) -> QNetwork:
        network = super().make_q_net()
        apply_crw_initialization([layer for layer in network.q_net if isinstance(layer, nn.Linear)])
        return network


class KaimingUCBPolicy(KaimingQPolicy, UCBPolicy):
    """``UCBPolicy`` with the initialization of ``KaimingQPolicy``."""

    __module__ = "sb3_pgfdc"
