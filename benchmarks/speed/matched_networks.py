"""Gives the baselines this package's network sizes and update counts, in torch's own layers, so that the work is equal."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn

from benchmarks.peers import RLeXplore
from sb3_pgfdc.networks.convolutions import ConvSpec
from sb3_pgfdc.networks.dynamics import EMBEDDING_CONVS
from sb3_pgfdc.networks.encoders import GRID_CONVS

# Both sides make one update of 128 transitions per 256 steps, which is this package's default.
BATCH_SIZE = 128
FEATURES_DIM = 32


def _build_mlp(*sizes: int) -> nn.Sequential:
    return nn.Sequential(*[layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())][:-1])


def _build_encoder(
    space: spaces.Space, convs: Sequence[ConvSpec], *sizes: int, activation: type[nn.Module] = nn.ReLU
) -> nn.Sequential:
    """``space`` is a channels-first grid, and ``sizes`` are those of the linear layers after the convolutions."""
    shape = space.shape or ()
    channel_count = shape[0]
    network = nn.Sequential()
    for conv in convs:
        network.extend([nn.Conv2d(channel_count, conv.filters, conv.kernel, conv.stride, conv.padding), activation()])
        if conv.pool:
            network.append(nn.MaxPool2d(2))
        channel_count = conv.filters
    network.append(nn.Flatten())
    return network.extend(_build_mlp(network(th.zeros(1, *shape)).shape[1], *sizes))


class PlainCNN(BaseFeaturesExtractor):
    """The convolutions of the PGfDC paper's policy."""

    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space, 64)
        self.network = _build_encoder(observation_space, GRID_CONVS)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.network(observations)


PLAIN_POLICY_KWARGS: dict[str, Any] = dict(
    policy="CnnPolicy", policy_kwargs=dict(features_extractor_class=PlainCNN, net_arch=[64], normalize_images=False)
)


class MatchedICMCallback(RLeXplore):
    """RLeXplore's ICM, with the networks of this package's."""

    def __init__(self) -> None:
        super().__init__("ICM", beta=1e-4, batch_size=BATCH_SIZE)

    def _init_callback(self) -> None:
        super()._init_callback()
        icm = self.reward
        action_size = spaces.flatdim(self.training_env.action_space)
        icm.encoder.trunk = _build_encoder(
            self.training_env.observation_space, EMBEDDING_CONVS, FEATURES_DIM, activation=nn.ELU
        )
        icm.im.trunk = _build_mlp(2 * FEATURES_DIM, 64, action_size)
        icm.fm.trunk = _build_mlp(FEATURES_DIM + action_size, 128, FEATURES_DIM)
        icm.encoder_opt, icm.im_opt, icm.fm_opt = (th.optim.Adam(net.parameters()) for net in (icm.encoder, icm.im, icm.fm))

    def _on_step(self) -> bool:
        return True  # ICM has no episodic memory.

    def compute_bonuses(self, samples: dict[str, Any]) -> th.Tensor:
        """Update on half of the rollout, as this package's ICM does. RLeXplore would use all of it."""
        bonuses = self.reward.compute(samples, sync=False)
        self.reward.update({key: column[: len(column) // 2] for key, column in samples.items()})
        return bonuses
