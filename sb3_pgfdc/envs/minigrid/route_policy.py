"""Memoryless policies for MiniGrid's partial view, on shortest-path features."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy
from torch import nn

from sb3_pgfdc.common.spaces import is_channels_first
from sb3_pgfdc.envs.minigrid.constants import LAVA, N_MOVES
from sb3_pgfdc.envs.minigrid.route_features import N_TARGETS, SUMMARY_SIZE, count_features, get_cached_route_features
from sb3_pgfdc.policies.auto import ObservationHintMixin
from sb3_pgfdc.policies.discrete import DiscretePolicy

HIDDEN_SIZE = 64
# Initial weight from the logit of each move to the output for that move
ACTOR_GAIN = 3
Q_NETWORK_GAIN = ACTOR_GAIN / 10


class RouteFeatures(BaseFeaturesExtractor):
    """
    Features of MiniGrid's partial view: one logit per move, followed by a hidden layer over the shortest-path features.

    Each kind of target adds a learned weight to the moves that lead to it. The weight depends on the carried object and on the
    visible targets. "Go to the key" is therefore a single weight, which generalizes to any level.

    :param observation_space: Space of the partial view, channel-first or channel-last
    """

    __module__ = "sb3_pgfdc"

    def __init__(self, observation_space: spaces.Box) -> None:
        super().__init__(observation_space, N_MOVES + HIDDEN_SIZE)
        shape = observation_space.shape or ()
        self.is_transposed = is_channels_first(shape)
        if len(shape) != 3 or shape != ((3, shape[1], shape[1]) if self.is_transposed else (shape[1], shape[1], 3)):
            raise ValueError(
                f"RouteFeatures requires MiniGrid's partial view, got {observation_space}. Wrap the env in MiniGridView."
            )
        self.hidden = nn.Sequential(nn.Linear(count_features(shape[1]), HIDDEN_SIZE), nn.ReLU())
        self.weights = nn.Sequential(nn.Linear(SUMMARY_SIZE, N_TARGETS))

    def forward(self, observations: th.Tensor) -> th.Tensor:
        if th.jit.is_tracing() or th.compiler.is_exporting():
            raise RuntimeError(
                "RouteFeatures computes shortest paths outside torch, so its policy cannot be traced or exported. "
                "Run it in Python, or train a policy of standard layers such as PaperPolicy."
            )
        features, routes = (th.as_tensor(array, device=observations.device) for array in self._compute_routes(observations))
        move_logits = (routes * self.weights(features[:, :SUMMARY_SIZE])[:, None]).sum(2)
        return th.cat([move_logits, self.hidden(features)], 1)

    @th.compiler.disable
    def _compute_routes(self, observations: th.Tensor) -> tuple[np.ndarray, np.ndarray]:
        values = observations.numpy(force=True)
        values = values.transpose(0, 2, 3, 1) if self.is_transposed else values
        views = np.ascontiguousarray(values, np.uint8)
        if views.max() > LAVA or np.count_nonzero(views != values):
            raise ValueError(
                f"RouteFeatures requires the integer codes 0 to {LAVA} of MiniGrid's partial view, got values from "
                f"{values.min():g} to {values.max():g}. Do not normalize observations (pass norm_obs=False to VecNormalize), "
                "and use another policy for pixels or the full grid."
            )
        return get_cached_route_features(views)


def _initialize_move_weights(extractor: Any, output_layer: Any, gain: float) -> None:
    """Start with no preferred target, and connect the logit of each move to the output for that move."""
    with th.no_grad():
        extractor.weights[0].weight.zero_()
        if output_layer.in_features == extractor.features_dim:
            output_layer.weight[:N_MOVES, :N_MOVES] = gain * th.eye(N_MOVES)


class RoutePolicy(ObservationHintMixin, DiscretePolicy):
    """
    Actor-critic policy on ``RouteFeatures``.

    :param observation_space: Space of MiniGrid's partial view
    :param action_space: Discrete space whose first three actions are left, right and forward
    :param lr_schedule: Learning rate schedule
    :param kwargs: Arguments of SB3's ``ActorCriticPolicy``
    """

    __module__ = "sb3_pgfdc"

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, lr_schedule: Schedule, **kwargs: Any
    ) -> None:
        defaults = dict(net_arch=dict(pi=[], vf=[HIDDEN_SIZE]), activation_fn=nn.ReLU, normalize_images=False)
        kwargs = {"features_extractor_class": RouteFeatures, **defaults, **kwargs}
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)
        _initialize_move_weights(self.pi_features_extractor, self.action_net, ACTOR_GAIN)


class RouteQPolicy(ObservationHintMixin, DQNPolicy):
    """
    DQN policy on ``RouteFeatures``.

    :param observation_space: Space of MiniGrid's partial view
    :param action_space: Discrete space whose first three actions are left, right and forward
    :param lr_schedule: Learning rate schedule
    :param kwargs: Arguments of SB3's ``DQNPolicy``
    """

    __module__ = "sb3_pgfdc"

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Discrete, lr_schedule: Schedule, **kwargs: Any
    ) -> None:
        defaults = dict(net_arch=[], normalize_images=False, optimizer_kwargs={"fused": True})
        kwargs = {"features_extractor_class": RouteFeatures, **defaults, **kwargs}
        super().__init__(observation_space, action_space, lr_schedule, **kwargs)
        _initialize_move_weights(self.q_net.features_extractor, self.q_net.q_net[-1], Q_NETWORK_GAIN)
        self.q_net_target.load_state_dict(self.q_net.state_dict())
