"""Stores the state of rewards and hooks in the model's own zip, as plain bytes, so that stock SB3 can load it."""

import io
from typing import Any

import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pgfdc.training.trainer import Trainer

STATE_ATTRIBUTE = "intrinsic_state"
FORMAT_VERSION = 1


class LazyTrainingState:
    """
    Attribute of a model in training. When SB3 saves the model, it is pickled as the bytes of the current state.

    :param trainers: Trainers of the model
    :param previous_state: State that the model had before. Entries that no trainer replaces are kept for later runs.
    """

    __slots__ = ("previous_state", "trainers")  # SB3 would also write a __dict__ to the zip, as text.

    def __init__(self, trainers: list[Trainer], previous_state: dict[str, Any]) -> None:
        self.trainers, self.previous_state = trainers, previous_state

    def __bytes__(self) -> bytes:
        state = dict(self.previous_state)
        for trainer in self.trainers:
            state.update(trainer.state_dict())
        stream = io.BytesIO()
        th.save({"version": FORMAT_VERSION, "parts": state}, stream)
        return stream.getvalue()

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return bytes, (bytes(self),)


def load_training_state(model: BaseAlgorithm) -> dict[str, Any]:
    """Return the state of each trainer, reward and hook that ``model`` holds, by name. It is empty for a new model."""
    if not hasattr(model, STATE_ATTRIBUTE):
        return {}
    stored = th.load(io.BytesIO(bytes(getattr(model, STATE_ATTRIBUTE))), map_location="cpu", weights_only=True)
    if stored["version"] != FORMAT_VERSION:
        raise ValueError(
            f"The model's rewards have format {stored['version']}, and this release reads format {FORMAT_VERSION}. "
            "Upgrade sb3-pgfdc."
        )
    return stored["parts"]
