"""A features extractor for any observation space. It stores its own statistics, so a saved policy needs no other file."""

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_pgfdc.common.spaces import get_leaf_spaces, is_grid, is_large_image
from sb3_pgfdc.common.transitions import Obs, concatenate_obs, get_leaves, map_obs
from sb3_pgfdc.networks.grids import GRID_FEATURES_DIM, CategoricalGridEncoder, PixelPatchEncoder
from sb3_pgfdc.networks.layers import RandomFourierFeatures, RunningStandardizer

# In radians per standard deviation of the observation.
FOURIER_FREQUENCY = 4.25
MIN_UPDATE_ROWS = 64
MAX_PENDING_BYTES = 2**22


def _build_leaf_encoder(space: spaces.Space, n_fourier_features: int, center_on_agent: bool) -> tuple[nn.Sequential, int]:
    """Return the encoder of one subspace and its number of output features."""
    input_dim = spaces.flatdim(space)
    if not isinstance(space, spaces.Box):
        return nn.Sequential(nn.Flatten()), input_dim  # SB3's preprocessing has applied one-hot encoding.
    if is_grid(space):
        return nn.Sequential(CategoricalGridEncoder(space, center_on_agent)), GRID_FEATURES_DIM
    if is_large_image(space):
        return nn.Sequential(RunningStandardizer(input_dim, share_variance=True), PixelPatchEncoder(space)), GRID_FEATURES_DIM
    encoder = nn.Sequential(RunningStandardizer(input_dim))
    if n_fourier_features:
        encoder.append(RandomFourierFeatures(input_dim, n_fourier_features, FOURIER_FREQUENCY))
    return encoder, input_dim + n_fourier_features


class AdaptiveFeatures(BaseFeaturesExtractor):
    """A features extractor with observation statistics, which ``IntrinsicRewardCallback`` updates between rollouts."""

    def update(self, obs: Obs) -> None:
        """
        Update the statistics.

        :param obs: Batch of observations, as tensors
        """
        raise NotImplementedError


class AutoFeatures(AdaptiveFeatures):
    """
    Selects an encoder for each subspace: for continuous vectors, discrete values, categorical grids or pixels.

    .. note::
        The policy must be created with ``normalize_images=False``.

    :param observation_space: Observation space
    :param waves: Number of random Fourier features to append to each continuous vector
    :param center_on_agent: Whether to center a categorical grid on the agent's cell, if that can be detected
    """

    __module__ = "sb3_pgfdc"

    def __init__(self, observation_space: spaces.Space, waves: int = 0, center_on_agent: bool = True) -> None:
        encoders, output_dims = zip(
            *(_build_leaf_encoder(space, waves, center_on_agent) for space in get_leaf_spaces(observation_space)), strict=True
        )
        super().__init__(observation_space, sum(output_dims))
        self.readers = nn.ModuleList(encoders)  # The attribute name is a key in saved models.

    def update(self, obs: Obs) -> None:
        for encoder, values in zip(self.readers, get_leaves(obs), strict=True):
            if isinstance(input_layer := next(encoder.children()), RunningStandardizer | CategoricalGridEncoder):
                input_layer.update(values)

    def forward(self, observations: Obs) -> th.Tensor:
        features = [encoder(values) for encoder, values in zip(self.readers, get_leaves(observations), strict=True)]
        return features[0] if len(features) == 1 else th.cat(features, 1)


class ObservationStatisticsUpdater:
    """
    Buffers observations during a rollout, and updates every ``AdaptiveFeatures`` of a policy, target networks included.

    :param policy: Policy whose features extractors to update
    """

    def __init__(self, policy: BasePolicy) -> None:
        self.device = policy.device
        self.extractors = [module for module in policy.modules() if isinstance(module, AdaptiveFeatures)]
        self._pending_batches: list[Obs] = []
        self._pending_row_count = 0
        self._has_updated = False

    def add(self, obs: Obs) -> None:
        """
        Buffer observations for the next update, up to ``MAX_PENDING_BYTES``.

        :param obs: Batch of observations, as the policy receives them
        """
        if not self.extractors:
            return
        arrays = get_leaves(obs)
        if self._pending_row_count * sum(array[0].nbytes for array in arrays) < MAX_PENDING_BYTES:
            self._pending_batches.append(map_obs(np.copy, obs))
            self._pending_row_count += len(arrays[0])

    def update_extractors(self, obs: Obs) -> None:
        """
        Update the statistics immediately.

        :param obs: Batch of observations, as the policy receives them
        """
        for extractor in self.extractors:
            extractor.update(obs_as_tensor(obs, self.device))

    def update(self, latest_obs: Obs) -> None:
        """
        Update the statistics from the buffered observations, if there are enough or if this is the first call.

        :param latest_obs: Current observations. Before the first rollout there are no others.
        """
        if self._pending_row_count >= MIN_UPDATE_ROWS or not self._has_updated:
            self.update_extractors(concatenate_obs([*self._pending_batches, latest_obs]))
            self._pending_batches, self._pending_row_count, self._has_updated = [], 0, True
