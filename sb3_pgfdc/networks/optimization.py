"""Helpers for gradient updates."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch as th


def take_gradient_step(optimizer: th.optim.Optimizer, loss: th.Tensor) -> None:
    """
    Run one optimizer step.

    :param optimizer: Optimizer of the parameters to update
    :param loss: Scalar to minimize
    """
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@contextmanager
def training_mode(module: th.nn.Module) -> Iterator[None]:
    """
    Enable dropout and batch statistics within the block, and restore the previous mode afterwards.

    :param module: Module to switch to training mode
    """
    was_training = module.training
    module.train()
    try:
        yield
    finally:
        if not was_training:
            module.eval()
