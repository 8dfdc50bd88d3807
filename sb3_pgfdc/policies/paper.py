"""The policy network of PGfDC (Chen and Xu, section 5.2.1)."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_pgfdc.common.spaces import get_image_shape, is_channels_first
from sb3_pgfdc.networks.encoders import GRID_CONVS
from sb3_pgfdc.networks.layers import build_conv_net
from sb3_pgfdc.policies.discrete import DiscretePolicy


class GridCNN(BaseFeaturesExtractor):
    """
    Three 2x2 convolutions with 16, 32 and 64 filters, and max pooling after the first.

    :param observation_space: A grid of at least 7x7 cells, with the channel axis first or last
    """

    __module__ = "sb3_pgfdc"

    def __init__(self, observation_space: spaces.Box) -> None:
        shape = get_image_shape(observation_space)
        if shape is None:
            raise ValueError(f"PaperPolicy needs a grid of at least 7x7, got {observation_space}. Use MlpPolicy.")
        net, features_dim = build_conv_net(shape, GRID_CONVS)
        super().__init__(observation_space, features_dim)
        self.net = net
        self.is_channels_first = is_channels_first(observation_space.shape)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.net((observations.permute(0, 2, 3, 1) if self.is_channels_first else observations).flatten(1))


class PaperPolicy(DiscretePolicy):
    """
    ``GridCNN`` on unscaled category ids, followed by one tanh layer of 64 units each for the actor and the critic.

    :param observation_space: A grid of at least 7x7 cells
    :param action_space: A ``Discrete`` action space
    :param lr_schedule: Learning rate schedule
    :param kwargs: Other arguments of ``ActorCriticPolicy``
    """

    __module__ = "sb3_pgfdc"

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **kwargs: Any
    ) -> None:
        defaults = dict(features_extractor_class=GridCNN, net_arch=[64], activation_fn=nn.Tanh, normalize_images=False)
        super().__init__(observation_space, action_space, lr_schedule, **defaults | kwargs)
        # With SB3's initialization, the noise of the value estimates would dominate a bonus of 0.001 in the advantages.
        with th.no_grad():
            self.value_net.weight.mul_(0.01)
