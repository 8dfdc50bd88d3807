"""Convolutions that are equivalent to ``nn.Conv2d`` and faster at the input sizes of MiniGrid and Atari."""

from dataclasses import dataclass

import torch as th
from torch import nn
from torch.nn import functional as F


@dataclass(frozen=True)
class ConvSpec:
    """
    Hyperparameters of a convolutional layer.

    :param filters: Number of output channels
    :param kernel: Side length of the kernel
    :param stride: Stride in both directions
    :param padding: Zero padding on each side
    :param pool: Whether 2x2 max pooling follows
    """

    filters: int
    kernel: int
    stride: int = 1
    padding: int = 0
    pool: bool = False

    def get_output_shape(self, shape: tuple[int, int, int]) -> tuple[int, int, int]:
        """Return the ``(height, width, channels)`` of the output for an input of ``shape``."""
        height, width = (((side + 2 * self.padding - self.kernel) // self.stride + 1) // (1 + self.pool) for side in shape[:2])
        return height, width, self.filters


class PatchConv(nn.Module):
    """
    A convolution of flattened grids as one gather and one matrix product (im2col).

    On a 7x7 grid, the per-call overhead dominates the run time of ``nn.Conv2d``.

    :param shape: ``(height, width, channels)`` of the input
    :param spec: Hyperparameters of the layer
    """

    gather_indices: th.Tensor

    def __init__(self, shape: tuple[int, int, int], spec: ConvSpec) -> None:
        super().__init__()
        height, width, channels = shape
        output_height, output_width, _ = spec.get_output_shape(shape)
        # All padding refers to one zero cell that forward() appends to the input.
        padding_index = cell_count = height * width
        cells = F.pad(th.arange(cell_count).view(height, width), (spec.padding,) * 4, value=padding_index)
        patches = cells.unfold(0, spec.kernel, spec.stride).unfold(1, spec.kernel, spec.stride).flatten(2)
        if spec.pool:  # Group the patches by their position in the pooling window.
            patches = th.stack([patches[i : 2 * output_height : 2, j : 2 * output_width : 2] for i in (0, 1) for j in (0, 1)])
        patches = patches.reshape(-1, spec.kernel**2)
        # A kernel position that covers only padding needs no weights.
        self.kernel_mask = (patches != padding_index).any(0)
        patches = patches[:, self.kernel_mask]
        self.padding_size = channels * bool((patches == padding_index).any())
        self.is_identity_gather = patches.flatten().tolist() == list(range(cell_count))
        self.pool = spec.pool
        # With few channels, gathering scalars is much faster than gathering one short block per cell.
        self.block_size = channels if channels >= 8 else 1
        self.linear = nn.Linear(patches.shape[1] * channels, spec.filters)
        blocks_per_cell = channels // self.block_size
        gather_indices = patches.reshape(-1, 1) * blocks_per_cell + th.arange(blocks_per_cell)
        self.register_buffer("gather_indices", gather_indices.flatten(), persistent=False)

    def forward(self, x: th.Tensor) -> th.Tensor:
        if not self.is_identity_gather:
            x = F.pad(x, (0, self.padding_size)) if self.padding_size else x
            x = (x.view(x.shape[0], -1, self.block_size) if self.block_size > 1 else x).index_select(1, self.gather_indices)
        output = self.linear(x.reshape(-1, self.linear.in_features))
        return output.view(x.shape[0], 4, -1).amax(1) if self.pool else output.view(x.shape[0], -1)


class PixelConv(nn.Module):
    """
    ``nn.Conv2d`` on flattened channels-last images, without a copy.

    :param shape: ``(height, width, channels)`` of the input
    :param spec: Hyperparameters of the layer
    """

    def __init__(self, shape: tuple[int, int, int], spec: ConvSpec) -> None:
        super().__init__()
        self.shape, self.pool = shape, spec.pool
        self.conv = nn.Conv2d(shape[2], spec.filters, spec.kernel, spec.stride, spec.padding)

    def forward(self, x: th.Tensor) -> th.Tensor:
        x = self.conv(x.view(-1, *self.shape).permute(0, 3, 1, 2))
        return (F.max_pool2d(x, 2) if self.pool else x).permute(0, 2, 3, 1).flatten(1)
