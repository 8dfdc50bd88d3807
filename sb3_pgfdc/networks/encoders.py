"""Encoders from any supported Gymnasium space to flat features. Every reward network starts with one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecTransposeImage
from torch import nn

from sb3_pgfdc.common.spaces import get_image_shape, get_leaf_spaces, get_subspaces, is_channels_first, is_large_image
from sb3_pgfdc.common.transitions import Obs, get_leaves, map_obs
from sb3_pgfdc.networks.convolutions import ConvSpec
from sb3_pgfdc.networks.deduplication import map_unique_rows
from sb3_pgfdc.networks.inputs import ImagePreprocessor, build_vector_encoder
from sb3_pgfdc.networks.layers import RandomFourierFeatures, build_conv_net, build_mlp

GRID_CONVS = (ConvSpec(16, 2, pool=True), ConvSpec(32, 2), ConvSpec(64, 2))
PIXEL_CONVS = (ConvSpec(16, 8, stride=4), ConvSpec(32, 4, stride=2), ConvSpec(32, 3))


class ImageEncoder(nn.Module):
    """A convolutional network for one image space. See ``ObservationEncoder`` for the parameters."""

    def __init__(self, space: spaces.Space, convs: Sequence[ConvSpec], activation: type[nn.Module]) -> None:
        super().__init__()
        shape = get_image_shape(space)
        assert shape is not None
        self.preprocessor = ImagePreprocessor(space)
        self.net, self.output_dim = build_conv_net(
            shape, PIXEL_CONVS if is_large_image(space) else convs, activation, deduplicate=False
        )

    def forward(self, images: th.Tensor) -> th.Tensor:
        return self.net(self.preprocessor(images))


class ObservationEncoder(nn.Module):
    """
    Applies convolutions to images, scales or one-hot encodes all other subspaces, and concatenates the results.

    :param space: Space of the inputs
    :param convs: Layers for small grids. Images of at least 36x36 always use ``PIXEL_CONVS``.
    :param activation: Activation after each convolution
    :param scale: Whether to scale ``Box`` vectors to about [-1, 1]
    """

    def __init__(
        self,
        space: spaces.Space,
        convs: Sequence[ConvSpec] = GRID_CONVS,
        activation: type[nn.Module] = nn.ReLU,
        scale: bool = True,
    ) -> None:
        super().__init__()
        self.leaf_encoders = [
            ImageEncoder(subspace, convs, activation) if get_image_shape(subspace) else build_vector_encoder(subspace, scale)
            for subspace in get_leaf_spaces(space)
        ]
        self.images = nn.ModuleList(encoder for encoder in self.leaf_encoders if isinstance(encoder, ImageEncoder))
        self.vectors = nn.ModuleList(encoder for encoder in self.leaf_encoders if not isinstance(encoder, ImageEncoder))
        self.output_dim = sum(encoder.output_dim for encoder in self.leaf_encoders)

    def forward(self, obs: Obs) -> th.Tensor:
        features = [encoder(values) for encoder, values in zip(self.leaf_encoders, get_leaves(obs), strict=True)]
        return features[0] if len(features) == 1 else th.cat(features, 1)


def _needs_transpose(space: spaces.Space) -> bool:
    return is_image_space(space) and not is_channels_first(space.shape or ())


class FeaturesExtractorEncoder(nn.Module):
    """
    Runs an SB3 features extractor with the preprocessing of a policy: channels first, scaled pixels and one-hot encoding.

    :param space: Space of the inputs
    :param extractor_class: Class of the features extractor
    :param extractor_kwargs: Keyword arguments of its constructor
    """

    def __init__(
        self, space: spaces.Space, extractor_class: type[BaseFeaturesExtractor], extractor_kwargs: dict[str, Any]
    ) -> None:
        super().__init__()
        self.needs_transpose = map_obs(_needs_transpose, get_subspaces(space))
        subspaces = map_obs(
            lambda subspace, transpose: VecTransposeImage.transpose_space(subspace) if transpose else subspace,
            get_subspaces(space),
            self.needs_transpose,
        )
        self.space = spaces.Dict(subspaces) if isinstance(subspaces, dict) else subspaces
        self.extractor = extractor_class(self.space, **extractor_kwargs)
        self.output_dim = self.extractor.features_dim

    def forward(self, obs: Obs) -> th.Tensor:
        obs = map_obs(lambda values, transpose: values.permute(0, 3, 1, 2) if transpose else values, obs, self.needs_transpose)
        return self.extractor(preprocess_obs(obs, self.space))


Encoder = ObservationEncoder | FeaturesExtractorEncoder


@dataclass(frozen=True)
class EncoderFactory:
    """
    Builds the encoders of a reward.

    :param extractor_class: The reward's ``features_extractor_class``. ``None`` selects ``ObservationEncoder``.
    :param extractor_kwargs: The reward's ``features_extractor_kwargs``
    """

    extractor_class: type[BaseFeaturesExtractor] | None = None
    extractor_kwargs: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        is_extractor = isinstance(self.extractor_class, type) and issubclass(self.extractor_class, BaseFeaturesExtractor)
        if self.extractor_class is not None and not is_extractor:
            raise ValueError(
                f"features_extractor_class must be a subclass of SB3's BaseFeaturesExtractor, got {self.extractor_class!r}."
            )

    def build_encoder(self, space: spaces.Space, **default_encoder_kwargs: Any) -> Encoder:
        """
        Build a new encoder.

        :param space: Space of the inputs
        :param default_encoder_kwargs: Arguments of ``ObservationEncoder``, used if ``extractor_class`` is ``None``
        """
        if self.extractor_class is None:
            return ObservationEncoder(space, **default_encoder_kwargs)
        return FeaturesExtractorEncoder(space, self.extractor_class, self.extractor_kwargs or {})


class EncoderNetwork(nn.Module):
    """
    An encoder followed by a sequence of layers.

    :param encoder: Maps observations to flat features
    :param layers: Applied to the features in order
    """

    def __init__(self, encoder: Encoder, *layers: nn.Module) -> None:
        super().__init__()
        self.encoder, self.layers = encoder, nn.Sequential(*layers)
        self.has_images = isinstance(encoder, ObservationEncoder) and bool(encoder.images)
        self.has_dropout = any(isinstance(layer, nn.Dropout) for layer in layers)

    def forward(self, obs: Obs) -> th.Tensor:
        # Images repeat within a batch, if only as the next observation of one row and the observation of another.
        if self.has_images and not (self.training and self.has_dropout):
            return map_unique_rows(self._apply_layers, obs)
        return self._apply_layers(obs)

    def _apply_layers(self, obs: Obs) -> th.Tensor:
        return self.layers(self.encoder(obs))

    def get_weight_layers(self) -> list[nn.Linear | nn.Conv2d]:
        """Return the layers to initialize, in order. A user's features extractor keeps its own initialization."""
        root = self.layers if isinstance(self.encoder, FeaturesExtractorEncoder) else self
        return [layer for layer in root.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]


def build_state_network(
    encoder: Encoder, features_dim: int, dropout: float = 0.0, use_fourier_features: bool = False
) -> EncoderNetwork:
    """
    Build the network of the CRW paper and its RND baseline: hidden layers of 256 and 128 with Kaiming initialization.

    :param encoder: Maps observations to flat features
    :param features_dim: Number of output features
    :param dropout: Dropout probability after each hidden layer
    :param use_fourier_features: Whether to append random Fourier features to vector observations
    """
    input_layers, input_dim = [], encoder.output_dim
    if use_fourier_features and isinstance(encoder, ObservationEncoder) and not encoder.images:
        fourier_features = RandomFourierFeatures(input_dim, 64, frequency=8)
        input_layers, input_dim = [fourier_features], fourier_features.output_dim
    network = EncoderNetwork(encoder, *input_layers, *build_mlp([input_dim, 256, 128, features_dim], dropout))
    for layer in network.get_weight_layers():
        nn.init.kaiming_normal_(layer.weight)
    return network
