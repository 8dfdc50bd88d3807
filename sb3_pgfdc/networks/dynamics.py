"""The embedding, inverse model and forward model of the intrinsic curiosity module (Pathak et al.)."""

import torch as th
from gymnasium import spaces
from torch import nn
from torch.nn import functional as F

from sb3_pgfdc.networks.convolutions import ConvSpec
from sb3_pgfdc.networks.encoders import EncoderFactory, EncoderNetwork, ObservationEncoder
from sb3_pgfdc.networks.inputs import OneHotEncoder, build_vector_encoder
from sb3_pgfdc.networks.layers import build_mlp

EMBEDDING_CONVS = (ConvSpec(16, 3, stride=2, padding=1),) * 4


def build_embedding(space: spaces.Space, encoder_factory: EncoderFactory, features_dim: int) -> EncoderNetwork:
    """
    Build the network that maps observations to features.

    :param space: Observation space
    :param encoder_factory: Builds the first layers
    :param features_dim: Number of output features
    """
    encoder = encoder_factory.build_encoder(space, convs=EMBEDDING_CONVS, activation=nn.ELU)
    hidden_sizes = [64] if isinstance(encoder, ObservationEncoder) and encoder.vectors else []
    return EncoderNetwork(encoder, *build_mlp([encoder.output_dim, *hidden_sizes, features_dim]))


class DynamicsModel(nn.Module):
    """
    An embedding with an inverse and a forward dynamics model in its feature space.

    :param observation_space: Observation space
    :param action_space: Action space
    :param encoder_factory: Builds the first layers of the embedding
    :param features_dim: Size of the embedding
    """

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, encoder_factory: EncoderFactory, features_dim: int
    ) -> None:
        super().__init__()
        self.embedding = build_embedding(observation_space, encoder_factory, features_dim)
        self.action_encoder = build_vector_encoder(action_space)
        self.has_binary_actions = isinstance(action_space, spaces.MultiBinary)
        self.inverse_model = build_mlp([2 * features_dim, 64, self.action_encoder.output_dim])
        self.forward_model = build_mlp([features_dim + self.action_encoder.output_dim, 128, features_dim])

    def compute_forward_loss(self, features: th.Tensor, actions: th.Tensor, next_features: th.Tensor) -> th.Tensor:
        """Return half the squared error of predicting ``next_features``, per row. ``actions`` are encoded."""
        return (self.forward_model(th.cat([features, actions], 1)) - next_features).square().sum(1) / 2

    def compute_inverse_loss(self, features: th.Tensor, actions: th.Tensor, next_features: th.Tensor) -> th.Tensor:
        """Return the mean cross-entropy of predicting the encoded ``actions``, or the mean squared error for a ``Box``."""
        prediction = self.inverse_model(th.cat([features, next_features], 1))
        if isinstance(self.action_encoder, OneHotEncoder):
            sizes = self.action_encoder.category_counts
            return th.stack(list(map(F.cross_entropy, prediction.split(sizes, 1), actions.split(sizes, 1), strict=True))).sum()
        return (F.binary_cross_entropy_with_logits if self.has_binary_actions else F.mse_loss)(prediction, actions)
