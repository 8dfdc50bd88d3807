"""An MLP policy with random Fourier features, for continuous observations."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule

from sb3_pgfdc.networks.layers import RandomFourierFeatures
from sb3_pgfdc.policies.features import FOURIER_FREQUENCY


class FourierFeatures(BaseFeaturesExtractor):
    """
    Appends 128 random Fourier features to a standardized observation.

    :param observation_space: Observation space
    """

    __module__ = "sb3_pgfdc"

    def __init__(self, observation_space: spaces.Space) -> None:
        fourier_features = RandomFourierFeatures(spaces.flatdim(observation_space), 128, FOURIER_FREQUENCY)
        super().__init__(observation_space, fourier_features.output_dim)
        self.waves = fourier_features  # The attribute name is a key in saved models.

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.waves(observations.flatten(1))


class FourierPolicy(ActorCriticPolicy):
    """
    SB3's ``MlpPolicy`` with ``FourierFeatures``. Use it with ``VecNormalize``.

    :param observation_space: Observation space
    :param action_space: Action space
    :param lr_schedule: Learning rate schedule
    :param kwargs: Other arguments of ``ActorCriticPolicy``
    """

    __module__ = "sb3_pgfdc"

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **kwargs: Any
    ) -> None:
        kwargs.setdefault("features_extractor_class", FourierFeatures)
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)
