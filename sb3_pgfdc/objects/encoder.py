"""The interface of the encoders that describe an observation by the objects around the agent."""

from typing import Any, NamedTuple

import torch as th
from torch import nn
from torch.nn import functional as F

MAX_OBJECTS = 16
# Distances, in steps, within which an object counts as reached and as adjacent.
REACHED_DISTANCE, ADJACENT_DISTANCE = 0.75, 1.25
# A continuous action covers this fraction of the remaining offset, which damps the errors of the motion model.
APPROACH_FRACTION = 0.7


class ObjectEncoding(NamedTuple):
    """
    A batch of observations, with ``MAX_OBJECTS`` slots for the kinds of objects.

    :param steering: Of shape ``(batch, slots, actions)``. The progress of each discrete action towards the object, or the
        continuous action that approaches it.
    :param presence: Of shape ``(batch, slots)``. 1 if the object is visible, and otherwise 0.
    :param adjacency: Of the same shape. About 1 if the object is at most one step away, and otherwise 0.
    :param context: The features that decide which object is the target. They are about 0 in a typical initial state.
    :param position: The agent's coordinates
    :param details: Further features, for the residual network
    """

    steering: th.Tensor
    presence: th.Tensor
    adjacency: th.Tensor
    context: th.Tensor
    position: th.Tensor
    details: th.Tensor


class ResizableModule(nn.Module):
    """
    A module whose buffers are empty until they are fitted, and take the shapes of a loaded state.

    Each attribute that a subclass annotates as ``th.Tensor`` is such a buffer.
    """

    def __init__(self) -> None:
        super().__init__()
        for base in reversed(type(self).__mro__):
            for name, annotation in base.__annotations__.items() if issubclass(base, ResizableModule) else ():
                if annotation is th.Tensor:
                    self.register_buffer(name, th.zeros(0))
        self.register_load_state_dict_pre_hook(_resize_buffers)

    def set_buffers(self, **values: Any) -> None:
        """Replace the named buffers with float32 copies of ``values``."""
        for name, value in values.items():
            setattr(self, name, th.as_tensor(value).to(self.get_buffer(name)).clone())


def _resize_buffers(module: ResizableModule, state_dict: dict[str, th.Tensor], prefix: str, *_: Any) -> None:
    module.set_buffers(**{name: state_dict[prefix + name] for name, _ in module.named_buffers(recurse=False)})


class ObjectEncoder(ResizableModule):
    """
    Base class of the encoders.

    :param is_discrete: Whether the actions are ``Discrete``
    :ivar displacements: The agent's displacement by each discrete action, or by each continuous element at its maximum
    :ivar inverse_displacements: Pseudo-inverse of ``displacements``
    :ivar context_size: Number of elements of ``ObjectEncoding.context``
    :ivar detail_size: Number of elements of ``ObjectEncoding.details``
    """

    displacements: th.Tensor
    inverse_displacements: th.Tensor
    context_size: int
    detail_size: int

    def __init__(self, is_discrete: bool) -> None:
        super().__init__()
        self.is_discrete = is_discrete

    @property
    def step_length(self) -> th.Tensor:
        return self.displacements.abs().max()

    def set_displacements(self, displacements: Any) -> None:
        self.set_buffers(displacements=displacements)
        self.set_buffers(inverse_displacements=th.linalg.pinv(self.displacements, rtol=0.1))

    def compute_direct_steering(self, offsets: th.Tensor) -> th.Tensor:
        """Return ``ObjectEncoding.steering`` without obstacles, for ``offsets`` of shape ``(batch, objects, axes)``."""
        if not self.is_discrete:
            actions = APPROACH_FRACTION * offsets @ self.inverse_displacements
            return actions / actions.abs().amax(2, keepdim=True).clamp(min=1)
        # An offset along an axis on which the agent cannot move would dilute the progress along the others.
        offsets = (offsets * self.displacements.abs().amax(0).sign())[:, :, None]
        return (offsets.norm(dim=3) - (offsets - self.displacements).norm(dim=3)) / self.step_length

    def compute_proximity(self, offsets: th.Tensor, distance: float) -> th.Tensor:
        """Return a value for each object that falls steeply from 1 to 0 at ``distance`` steps."""
        return (20 * (distance - (offsets / self.step_length).norm(dim=2))).sigmoid()


def pad_slots(values: th.Tensor) -> th.Tensor:
    """Pad axis 1 of ``values`` with zeros to ``MAX_OBJECTS``."""
    return F.pad(values, (0, 0) * (values.dim() - 2) + (0, MAX_OBJECTS - int(values.shape[1])))
