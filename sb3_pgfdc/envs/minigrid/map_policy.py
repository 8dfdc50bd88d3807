"""The policy for ``MiniGridMap``: it attends to an object, follows a shortest path to it, and learns the interaction."""

import math
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import Schedule
from torch import nn
from torch.nn import functional as F

from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.envs.minigrid.constants import N_COLORS, N_MOVES, WEAK_FEATURE_SCALE
from sb3_pgfdc.envs.minigrid.map_wrapper import OBJECTS_KEY, is_map_space
from sb3_pgfdc.envs.minigrid.mission_encoder import MISSION_GAIN, MissionEncoder, trim_tokens
from sb3_pgfdc.envs.minigrid.objects import (
    DISTANCE,
    FAILED_INTERACTION_COUNT,
    FIRST_COLOR,
    IS_AHEAD,
    IS_FRONTIER,
    IS_IN_FRONT,
    IS_LEFT,
    IS_PRESENT,
    N_OBJECT_TYPES,
    N_REGIONS,
    REGION,
)
from sb3_pgfdc.networks.deduplication import map_unique_rows
from sb3_pgfdc.policies.auto import ObservationHintMixin
from sb3_pgfdc.policies.discrete import DiscretePolicy
from sb3_pgfdc.policies.features import AdaptiveFeatures

HIDDEN_SIZE, CRITIC_HIDDEN_SIZE = 16, 64
# Adam changes a weight by about the learning rate per update. With this gain, a choice is learned in a few thousand updates.
PARAMETER_GAIN = 4
# Initial probability of each action that no object proposes
EXPLORATION_PROBABILITY = 0.01
# Not learned, because successful episodes contain no example of leaving a door that does not open.
FAILED_INTERACTION_PENALTY = 1.0
GROUNDING_COEF = 3.0
# The binary columns of the object table, and those among them that a mission can refer to
N_ATTRIBUTES, N_MISSION_ATTRIBUTES = IS_PRESENT + 1, IS_FRONTIER
MASK_LOGIT = 1e4


def _score_rows(rows: th.Tensor, query: th.Tensor) -> th.Tensor:
    return (rows * query[:, None]).sum(2)


def _sum_weighted_rows(weights: th.Tensor, rows: th.Tensor) -> th.Tensor:
    return (weights[..., None] * rows).sum(1)


def _mask_logits(logits: th.Tensor | float, mask: th.Tensor) -> th.Tensor:
    return logits + (mask - 1) * MASK_LOGIT


def _remove_padding(obs: Obs) -> dict[str, th.Tensor]:
    """Return the object table and the tokens, without the rows and words that are padding in the whole batch."""
    table = obs[OBJECTS_KEY]
    return {"table": table[:, : max(int(table[..., IS_PRESENT].amax(0).sum()), 2)], "tokens": trim_tokens(obs["mission"])}


class MapFeatures(AdaptiveFeatures):
    """
    Features of ``MiniGridMap``'s observation: one logit per action, followed by a summary for the critic.

    Attention selects a row of the object table, with a query computed from the mission, the carried object and the other rows.
    Each row proposes the moves that lead to it or, once it is in front of the agent, a learned distribution over actions. The
    action distribution is the attention-weighted mixture of these proposals.

    :param observation_space: Observation space of ``MiniGridMap``
    :param n_actions: Number of discrete actions
    :param mission_gain: Scale of the mission encoding; 0 ignores the mission
    :param grounding_coef: Weight of the grounding term in the imitation loss
    :param failed_interaction_penalty: Reduction of an object's attention logit per interaction that changed nothing
    """

    __module__ = "sb3_pgfdc"
    attribute_scales: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        n_actions: int,
        mission_gain: float = MISSION_GAIN,
        grounding_coef: float = GROUNDING_COEF,
        failed_interaction_penalty: float = FAILED_INTERACTION_PENALTY,
    ) -> None:
        if not is_map_space(observation_space):
            raise ValueError(f"MapPolicy cannot read {observation_space}. Wrap the env in sb3_pgfdc.MiniGridMap.")
        context_size = N_ATTRIBUTES + HIDDEN_SIZE
        super().__init__(observation_space, n_actions + context_size + N_ATTRIBUTES + 1)
        self.n_actions, self.grounding_coef = n_actions, grounding_coef
        self.failed_interaction_penalty = failed_interaction_penalty
        # The strings are the keys in saved models, and a saved optimizer state depends on their order.
        self.add_module("words", MissionEncoder(N_MISSION_ATTRIBUTES + n_actions, mission_gain))
        self.hidden = nn.Linear(N_ATTRIBUTES, HIDDEN_SIZE)
        self.query = nn.Parameter(th.zeros(context_size, context_size))
        self.register_parameter("handling", nn.Parameter(th.zeros(N_ATTRIBUTES, n_actions)))
        self.regions = nn.Parameter(th.zeros(N_REGIONS + 1))
        self.register_parameter("nearness", nn.Parameter(th.tensor(1.0 / PARAMETER_GAIN)))
        self.register_parameter("straying", nn.Parameter(th.tensor(math.log(EXPLORATION_PROBABILITY) / PARAMETER_GAIN)))
        scales = th.ones(N_ATTRIBUTES)
        scales[FIRST_COLOR : FIRST_COLOR + N_COLORS] = scales[IS_AHEAD : IS_LEFT + 1] = WEAK_FEATURE_SCALE
        self.register_buffer("attribute_scales", scales, persistent=False)

    @property
    def mission_encoder(self) -> Any:
        return self.get_submodule("words")

    @property
    def interaction_weights(self) -> th.Tensor:
        return self.get_parameter("handling")

    @property
    def distance_weight(self) -> th.Tensor:
        return self.get_parameter("nearness")

    @property
    def exploration_logit(self) -> th.Tensor:
        return self.get_parameter("straying")

    def update(self, obs: Obs) -> None:
        self.mission_encoder.update(obs["mission"])

    def _encode_mission(self, table: th.Tensor, tokens: th.Tensor) -> tuple[th.Tensor, th.Tensor] | tuple[None, None]:
        """Return the mission's weight for each attribute and for each action, or ``None`` if they are all 0."""
        encoding = self.mission_encoder(tokens, table[:, 0, :N_OBJECT_TYPES].any(1, keepdim=True))
        if encoding is None:
            return None, None
        mission_query, action_bias = encoding.split([N_MISSION_ATTRIBUTES, self.n_actions], 1)
        return F.pad(mission_query, (0, N_ATTRIBUTES - N_MISSION_ATTRIBUTES)), action_bias

    def _compute_attention(
        self, table: th.Tensor, attributes: th.Tensor, mission_query: th.Tensor | None
    ) -> tuple[th.Tensor, th.Tensor]:
        """Return the attention weights over ``table[:, 1:]``, and the context vector from which the query was computed."""
        hidden, targets = self.hidden(attributes).relu(), table[:, 1:]
        context = th.cat([attributes[:, 0], (hidden * table[..., IS_PRESENT, None]).amax(1)], 1)
        query = context @ self.query
        if mission_query is not None:
            query = query + F.pad(mission_query / self.attribute_scales, (0, HIDDEN_SIZE))
        logits = _score_rows(th.cat([attributes, hidden], 2), query)[:, 1:]
        # Only the distance depends on the pose, and its weight is never positive, so the agent cannot oscillate between rows.
        region_bias = self.regions.index_select(0, targets[..., REGION].long().flatten()).view_as(logits)
        position_bias = th.addcmul(region_bias, self.distance_weight.abs(), targets[..., DISTANCE].log1p(), value=-1)
        penalties = _mask_logits(
            -self.failed_interaction_penalty * targets[..., FAILED_INTERACTION_COUNT], targets[..., IS_PRESENT]
        )
        return (logits.add(position_bias, alpha=PARAMETER_GAIN) + penalties).softmax(1), context

    def _compute_action_logits(
        self, table: th.Tensor, attributes: th.Tensor, attention: th.Tensor, action_bias: th.Tensor | None
    ) -> th.Tensor:
        columns = th.cat([table[..., IS_IN_FRONT:], attributes * table[..., IS_IN_FRONT, None]], 2)[:, 1:]
        front_weight, move_weights, front_sums = _sum_weighted_rows(attention, columns).split([1, N_MOVES, N_ATTRIBUTES], 1)
        interaction_logits = front_sums @ self.interaction_weights * (PARAMETER_GAIN / (front_weight + 1e-6))
        if action_bias is not None:
            interaction_logits = interaction_logits + action_bias / PARAMETER_GAIN
        mixture = th.addcmul(F.pad(move_weights, (0, self.n_actions - N_MOVES)), front_weight, interaction_logits.softmax(1))
        return (mixture + (PARAMETER_GAIN * self.exploration_logit).exp()).log()

    def forward(self, observations: dict[str, th.Tensor]) -> th.Tensor:
        if th.jit.is_tracing() or th.compiler.is_exporting():
            raise RuntimeError("MapPolicy needs MiniGridMap, which runs outside torch, so it cannot be traced or exported.")
        return map_unique_rows(self._compute_features, _remove_padding(observations))

    def _compute_features(self, inputs: dict[str, th.Tensor]) -> th.Tensor:
        table = inputs["table"].float()
        attributes = table[..., :N_ATTRIBUTES] * self.attribute_scales
        mission_query, action_bias = self._encode_mission(table, inputs["tokens"])
        attention, context = self._compute_attention(table, attributes, mission_query)
        critic_rows = th.cat([attributes, table[..., DISTANCE, None].log1p()], 2)[:, 1:]
        attended_row = _sum_weighted_rows(attention.detach(), critic_rows)
        return th.cat([self._compute_action_logits(table, attributes, attention, action_bias), context, attended_row], 1)

    def compute_imitation_loss(self, obs: Obs, actions: th.Tensor) -> th.Tensor:
        """
        Compute the cross-entropy of ``actions``, plus a grounding term.

        For each interaction, the grounding term requires the mission alone to identify the object. The cross-entropy does not,
        because the attention can explain the same choice by the object being the nearest.
        """
        return map_unique_rows(self._compute_imitation_losses, _remove_padding(obs) | {"actions": actions}).mean()

    def _compute_imitation_losses(self, inputs: dict[str, th.Tensor]) -> th.Tensor:
        table, actions = inputs["table"].float(), inputs["actions"]
        attributes, targets = table[..., :N_ATTRIBUTES] * self.attribute_scales, table[:, 1:]
        mission_query, action_bias = self._encode_mission(table, inputs["tokens"])
        attention, _ = self._compute_attention(table, attributes, mission_query)
        is_object = targets[..., :N_OBJECT_TYPES].sum(2)
        is_front_object = is_object * targets[..., IS_IN_FRONT]
        mission_logits = 0.0 if mission_query is None else _score_rows(targets[..., :N_ATTRIBUTES], mission_query)
        front_logit, log_partition = _mask_logits(mission_logits, th.stack([is_front_object, is_object])).logsumexp(2)
        grounding_losses = (log_partition - front_logit) * ((actions >= N_MOVES) & is_front_object.any(1))
        action_logits = self._compute_action_logits(table, attributes, attention, action_bias)
        return F.cross_entropy(action_logits, actions, reduction="none").add(grounding_losses, alpha=self.grounding_coef)


class LeadingColumns(nn.Module):
    """Select the first ``n_columns`` features."""

    def __init__(self, n_columns: int) -> None:
        super().__init__()
        self.n_columns = n_columns

    def forward(self, features: th.Tensor) -> th.Tensor:
        return features[:, : self.n_columns]


class MapPolicy(ObservationHintMixin, DiscretePolicy):
    """
    Actor-critic policy on ``MapFeatures``, with an episodic memory and a mission encoder.

    :param observation_space: Observation space of ``MiniGridMap``
    :param action_space: Discrete space whose first three actions are left, right and forward
    :param lr_schedule: Learning rate schedule
    :param mission_gain: Scale of the mission encoding; 0 ignores the mission
    :param grounding_coef: Weight of the grounding term in the imitation loss
    :param failed_interaction_penalty: Reduction of an object's attention logit per interaction that changed nothing
    :param kwargs: Arguments of SB3's ``ActorCriticPolicy``
    """

    __module__ = "sb3_pgfdc"
    features_extractor: MapFeatures

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        mission_gain: float = MISSION_GAIN,
        grounding_coef: float = GROUNDING_COEF,
        failed_interaction_penalty: float = FAILED_INTERACTION_PENALTY,
        **kwargs: Any,
    ) -> None:
        n_actions = spaces.flatdim(action_space)
        defaults = dict(
            features_extractor_class=MapFeatures,
            features_extractor_kwargs=dict(
                n_actions=n_actions,
                mission_gain=mission_gain,
                grounding_coef=grounding_coef,
                failed_interaction_penalty=failed_interaction_penalty,
            ),
            net_arch=dict(pi=[], vf=[CRITIC_HIDDEN_SIZE]),
            activation_fn=nn.ReLU,
            normalize_images=False,
        )
        super().__init__(observation_space, action_space, lr_schedule, **(defaults | kwargs))
        self.action_net = LeadingColumns(n_actions)

    def extract_features(self, obs: Obs, features_extractor: Any = None) -> Any:
        """Skip SB3's preprocessing for ``MapFeatures``. It would convert the unused view and all padding to floats."""
        if self.share_features_extractor and features_extractor is None and type(self.features_extractor) is MapFeatures:
            return self.features_extractor(obs)
        return super().extract_features(obs, features_extractor)

    def compute_imitation_loss(self, obs: Obs, actions: th.Tensor) -> th.Tensor:
        return self.features_extractor.compute_imitation_loss(obs, actions)
