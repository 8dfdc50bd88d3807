"""Evaluation of a network on each distinct row of a batch once. A minibatch of grids contains many duplicates."""

from collections.abc import Callable

import torch as th
from torch import nn

from sb3_pgfdc.common.hashing import find_unique_rows
from sb3_pgfdc.common.transitions import Obs, get_leaves, map_obs

# In a smaller batch, the search for duplicates takes longer than their evaluation.
MIN_DEDUPLICATED_ROWS = 64


def map_unique_rows(function: Callable[[Obs], th.Tensor], inputs: Obs) -> th.Tensor:
    """
    Return ``function(inputs)``, with the same gradients. On the CPU, ``function`` receives only the distinct rows.

    :param function: A deterministic function whose output rows depend only on the corresponding input rows
    :param inputs: Tensor, or dict of tensors
    """
    tensors = get_leaves(inputs)
    is_exporting = th.jit.is_tracing() or th.compiler.is_compiling()
    has_plain_tensors = all(type(tensor) is th.Tensor and tensor.is_cpu and not tensor.requires_grad for tensor in tensors)
    if is_exporting or not has_plain_tensors or len(tensors[0]) < MIN_DEDUPLICATED_ROWS:
        return function(inputs)
    unique_indices, inverse_indices = map(th.from_numpy, find_unique_rows(map_obs(th.Tensor.numpy, inputs)))
    return function(map_obs(lambda tensor: tensor.index_select(0, unique_indices), inputs)).index_select(0, inverse_indices)


class DeduplicatingSequential(nn.Sequential):
    """Applies ``map_unique_rows`` in training mode."""

    def forward(self, x: th.Tensor) -> th.Tensor:
        return map_unique_rows(super().forward, x) if self.training else super().forward(x)
