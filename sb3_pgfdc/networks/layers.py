"""Layers and network builders that rewards and policies share."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch as th
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch import nn

from sb3_pgfdc.networks.convolutions import ConvSpec, PatchConv, PixelConv
from sb3_pgfdc.networks.deduplication import DeduplicatingSequential

MAX_STANDARD_SCORE = 10
MAX_PATCH_CONV_CELLS = 256


class RunningStandardizer(nn.Module):
    """
    Standardizes inputs by their running mean and variance, which are saved with the module.

    :param input_dim: Number of elements of a flattened input
    :param share_variance: Whether all elements use the mean variance. This suits pixels, most of which are constant.
    """

    mean: th.Tensor
    var: th.Tensor
    count: th.Tensor

    def __init__(self, input_dim: int, share_variance: bool = False) -> None:
        super().__init__()
        self.share_variance = share_variance
        self.register_buffer("mean", th.zeros(input_dim))
        self.register_buffer("var", th.ones(input_dim))
        self.register_buffer("count", th.tensor(1e-4))

    def update(self, x: th.Tensor) -> None:
        """
        Update the statistics.

        :param x: Batch of inputs
        """
        statistics, x = RunningMeanStd(), x.reshape(-1, len(self.mean)).float()
        for name, buffer in self.named_buffers():
            setattr(statistics, name, buffer.numpy(force=True).astype(float))
        statistics.update_from_moments(x.mean(0).numpy(force=True), x.var(0, correction=0).numpy(force=True), len(x))
        for name, buffer in self.named_buffers():
            buffer.copy_(th.as_tensor(getattr(statistics, name)))

    def forward(self, x: th.Tensor) -> th.Tensor:
        variance = self.var.mean() if self.share_variance else self.var
        return ((x.flatten(1) - self.mean) * (variance + 1e-8).rsqrt()).clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


class RandomFourierFeatures(nn.Module):
    """
    Appends sinusoids of random projections to a vector, which help an MLP to distinguish nearby states.

    The frequency decreases with ``input_dim``, because visited states lie further apart in higher dimensions.

    :param input_dim: Size of the input vector
    :param n_features: Number of sinusoids
    :param frequency: Standard deviation of the frequencies for ``input_dim=2``, in radians per unit
    """

    directions: th.Tensor
    phases: th.Tensor

    def __init__(self, input_dim: int, n_features: int, frequency: float) -> None:
        super().__init__()
        self.output_dim = input_dim + n_features
        self.register_buffer("directions", th.randn(input_dim, n_features) * frequency * (2 / max(input_dim, 2)) ** 1.5)
        self.register_buffer("phases", th.rand(n_features) * 2 * math.pi)

    def forward(self, x: th.Tensor) -> th.Tensor:
        return th.cat([x, th.addmm(self.phases, x, self.directions).sin() * 0.3], 1)


def build_conv_net(
    shape: tuple[int, int, int], convs: Sequence[ConvSpec], activation: type[nn.Module] = nn.ReLU, deduplicate: bool = True
) -> tuple[nn.Sequential, int]:
    """
    Build a convolutional network for flattened channels-last inputs.

    :param shape: ``(height, width, channels)`` of the input
    :param convs: Hyperparameters of each layer
    :param activation: Monotonic activation after each layer
    :param deduplicate: Whether the network evaluates equal small grids once in training
    :return: The network and its number of output features
    """
    is_small = shape[0] * shape[1] <= MAX_PATCH_CONV_CELLS
    layers: list[nn.Module] = []
    for spec in convs:
        # A monotonic activation commutes with max pooling, and runs on a quarter of the values after it.
        layers += [PatchConv(shape, spec) if is_small else PixelConv(shape, spec), activation()]
        shape = spec.get_output_shape(shape)
    return (DeduplicatingSequential if is_small and deduplicate else nn.Sequential)(*layers), math.prod(shape)


def build_mlp(layer_sizes: Sequence[int], dropout: float = 0.0) -> nn.Sequential:
    """
    Build a multilayer perceptron with ReLU activations and a linear output.

    :param layer_sizes: Sizes of the input, the hidden layers and the output
    :param dropout: Dropout probability after each hidden layer
    """
    layers: list[nn.Module] = []
    for input_dim, output_dim in pairwise(layer_sizes):
        if layers:
            layers += [nn.ReLU(), nn.Dropout(dropout)] if dropout else [nn.ReLU()]
        layers.append(nn.Linear(input_dim, output_dim))
    return nn.Sequential(*layers)


def apply_crw_initialization(layers: Sequence[nn.Linear | nn.Conv2d]) -> None:
    """
    Initialize as the code of the CRW paper does: Kaiming normal, Xavier uniform in the output layer, and zero biases.

    :param layers: Layers in order from input to output
    """
    for layer in layers:
        (nn.init.xavier_uniform_ if layer is layers[-1] else nn.init.kaiming_normal_)(layer.weight)
        nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
