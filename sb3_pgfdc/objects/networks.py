"""The features extractor and the heads of ``ObjectPolicy``."""

import zlib
from typing import Any, NamedTuple

import torch as th
from gymnasium import spaces
from torch import nn

from sb3_pgfdc.common.spaces import get_leaf_spaces, is_spatial, to_channels_last
from sb3_pgfdc.common.transitions import Obs, get_leaves
from sb3_pgfdc.objects.encoder import MAX_OBJECTS, ObjectEncoder, ObjectEncoding
from sb3_pgfdc.objects.landmarks import LandmarkEncoder
from sb3_pgfdc.objects.sprites import SpriteEncoder
from sb3_pgfdc.policies.features import AutoFeatures

HIDDEN_SIZE = 64
ABSENT_LOGIT = -1e4
# A blend of two targets has equilibria between them, so the selection is sharper than the fitted probabilities.
SELECTION_TEMPERATURE = 0.1
# Initial factor of the steering, for discrete actions. The best move is then about 20 times as likely as no move.
DISCRETE_GAIN = 3.0


class Exploration(NamedTuple):
    """
    How the actions of a rollout differ from the policy's.

    :param is_random: Whether the logits or the mean action are zero
    :param target_noise: Added to the logits of the targets, with one row per env
    """

    is_random: bool = False
    target_noise: th.Tensor | float = 0.0


class ObjectFeatures(AutoFeatures):
    """
    Compute the features of ``AutoFeatures`` and an ``ObjectEncoding``, each only while it is in use.

    :param observation_space: Observation space
    :param action_space: A ``Discrete`` or ``Box`` action space
    :param kwargs: Passed to ``AutoFeatures``
    :ivar uses_general: Whether the general network contributes to the actions
    :ivar uses_objects: Whether the object encoding does
    :ivar frame_cache: Encodings by the checksum of their frames, or ``None`` to store none. The encoder has no parameters,
        so PPO's epochs can reuse those of the rollout.
    :ivar vector_center: Initial value of each element that is not part of a grid or a screen
    :ivar vector_scale: Its scale
    :ivar is_flag: 1 for each of these elements that has few values, and may therefore decide the target
    """

    __module__ = "sb3_pgfdc"
    uses_general: th.Tensor
    uses_objects: th.Tensor
    vector_center: th.Tensor
    vector_scale: th.Tensor
    is_flag: th.Tensor

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space, **kwargs: Any) -> None:
        super().__init__(observation_space, **kwargs)
        leaves = get_leaf_spaces(observation_space)
        self.spatial_index = next((index for index, leaf in enumerate(leaves) if is_spatial(leaf)), None)
        self.vector_indices = [index for index, leaf in enumerate(leaves) if not is_spatial(leaf)]
        vector_size = sum(spaces.flatdim(leaves[index]) for index in self.vector_indices)
        encoder_class = LandmarkEncoder if self.spatial_index is None else SpriteEncoder
        self.encoder: ObjectEncoder = encoder_class(isinstance(action_space, spaces.Discrete))
        self.frame_cache: dict[int, tuple[th.Tensor, ...]] | None = None
        self.action_size = spaces.flatdim(action_space)
        self.context_size, self.detail_size = self.encoder.context_size + vector_size, self.encoder.detail_size + vector_size
        self.register_buffer("uses_general", th.tensor(True))
        self.register_buffer("uses_objects", th.tensor(False))
        self.register_buffer("vector_center", th.zeros(vector_size))
        self.register_buffer("vector_scale", th.ones(vector_size))
        self.register_buffer("is_flag", th.zeros(vector_size))

    def get_frames(self, obs: Obs) -> th.Tensor:
        """Return the grid or screen of a preprocessed batch, with the channels first."""
        return to_channels_last(get_leaves(obs)[self.spatial_index or 0]).movedim(3, 1)

    def get_vectors(self, obs: Obs) -> th.Tensor:
        """Return the other parts of a preprocessed batch, as one row for each observation."""
        leaves = get_leaves(obs)
        return th.cat([leaves[0].flatten(1)[:, :0], *(leaves[index].flatten(1) for index in self.vector_indices)], 1)

    def _encode_frames(self, frames: th.Tensor) -> ObjectEncoding:
        cache = self.frame_cache
        if cache is None or not frames.is_cpu or th.jit.is_tracing():
            return self.encoder(frames)
        keys = [zlib.crc32(frame) for frame in frames.contiguous().numpy()]
        if missing := {key: index for index, key in enumerate(keys) if key not in cache}:
            cache.update(zip(missing, zip(*self.encoder(frames[list(missing.values())]), strict=True), strict=True))
        return ObjectEncoding._make(map(th.stack, zip(*(cache[key] for key in keys), strict=True)))

    def encode_objects(self, obs: Obs) -> ObjectEncoding:
        vectors = self.get_vectors(obs)
        encoding = self.encoder(vectors) if self.spatial_index is None else self._encode_frames(self.get_frames(obs))
        if not self.vector_indices:
            return encoding
        vectors = ((vectors - self.vector_center) / self.vector_scale).clamp(-5, 5)
        context, details = th.cat([encoding.context, vectors * self.is_flag], 1), th.cat([encoding.details, vectors], 1)
        return encoding._replace(context=context, details=details)

    def forward(self, observations: Obs) -> Any:
        general_features = super().forward(observations) if self.uses_general else None
        return ExtractedFeatures(general_features, self.encode_objects(observations) if self.uses_objects else None)


class ExtractedFeatures:
    """
    The output of ``ObjectFeatures``. It is not a tuple, which SB3 would take for the features of the actor and the critic.

    :param general: The features of ``AutoFeatures``, if they are in use
    :param objects: The object encoding, if it is in use
    """

    def __init__(self, general: th.Tensor | None, objects: ObjectEncoding | None) -> None:
        self.general, self.objects = general, objects


class TargetSelector(nn.Module):
    """
    Weigh the objects by a softmax over a linear function of the context, and steer towards them.

    Discrete actions that are not moves, such as picking up, also get a linear function of the context as their logit.

    :param context_size: Number of elements of the context
    :param action_size: Number of discrete actions, or of elements of a continuous one
    :ivar is_stationary: 1 for each discrete action that does not move the agent
    """

    is_stationary: th.Tensor

    def __init__(self, context_size: int, action_size: int) -> None:
        super().__init__()
        self.target_net = nn.Linear(context_size, MAX_OBJECTS)
        self.stationary_net = nn.Linear(context_size + MAX_OBJECTS, action_size)
        self.register_buffer("is_stationary", th.zeros(action_size))
        for parameter in self.parameters():
            nn.init.zeros_(parameter)

    def compute_options(self, encoding: ObjectEncoding) -> tuple[th.Tensor, th.Tensor]:
        """Return the logit of each object as the target, and the policy's output if it is the target."""
        logits = self.target_net(encoding.context) + ABSENT_LOGIT * (1 - encoding.presence)
        biases = self.stationary_net(th.cat([encoding.context, encoding.adjacency], 1)) * self.is_stationary
        return logits, encoding.steering + biases[:, None]

    def forward(self, encoding: ObjectEncoding, target_noise: th.Tensor | float = 0.0) -> th.Tensor:
        logits, outputs = self.compute_options(encoding)
        return ((logits / SELECTION_TEMPERATURE + target_noise).softmax(1)[:, :, None] * outputs).sum(1)


def _make_mlp(input_size: int, output_size: int) -> nn.Sequential:
    """Return a network whose output is initially zero."""
    output_layer = nn.Linear(HIDDEN_SIZE, output_size)
    for parameter in output_layer.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(
        nn.Linear(input_size, HIDDEN_SIZE), nn.ReLU(), nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE), nn.ReLU(), output_layer
    )


class ObjectHeads(nn.Module):
    """
    Compute the logits or the mean action, and the value, as the sum of a general and an object-centric part.

    :param extractor: The policy's features extractor
    :param mlp_extractor: SB3's hidden layers, for the general features
    :param action_net: SB3's output layer for the actions
    :param value_net: SB3's output layer for the value
    """

    def __init__(self, extractor: ObjectFeatures, mlp_extractor: Any, action_net: nn.Module, value_net: nn.Module) -> None:
        super().__init__()
        self.general_layers, self.general_action_net, self.general_value_net = mlp_extractor, action_net, value_net
        self.selector = TargetSelector(extractor.context_size, extractor.action_size)
        self.gain = nn.Parameter(th.tensor(DISCRETE_GAIN if extractor.encoder.is_discrete else 1.0))
        input_size = extractor.context_size + extractor.detail_size
        self.residual_net, self.value_net = _make_mlp(input_size, extractor.action_size), _make_mlp(input_size, 1)
        self.exploration = Exploration()

    def forward(self, features: ExtractedFeatures) -> tuple[th.Tensor, th.Tensor]:
        return self.forward_actor(features), self.forward_critic(features)

    def forward_actor(self, features: ExtractedFeatures) -> Any:
        outputs = []
        if features.general is not None:
            outputs.append(self.general_action_net(self.general_layers.forward_actor(features.general)))
        if (objects := features.objects) is not None:
            outputs.append(self.gain * self.selector(objects, self.exploration.target_noise))
            outputs.append(self.residual_net(th.cat([objects.context, objects.details], 1)))
        return th.zeros_like(outputs[0]) if self.exploration.is_random else sum(outputs[1:], outputs[0])

    def forward_critic(self, features: ExtractedFeatures) -> Any:
        outputs = []
        if features.general is not None:
            outputs.append(self.general_value_net(self.general_layers.forward_critic(features.general)))
        if (objects := features.objects) is not None:
            outputs.append(self.value_net(th.cat([objects.context, objects.details], 1)))
        return sum(outputs[1:], outputs[0])
