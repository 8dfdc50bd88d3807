"""The features that the actor and the critic receive."""

from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_pgfdc.rewards.relations.relation import RelationSet

MAX_RELATIONS = 16
CLOCK_FEATURES = 2 * MAX_RELATIONS


class RelationalEncoder(nn.Module):
    """
    Encode a flat observation as its standardized elements and its relations at three resolutions.

    With a clock, both are measured from the demonstration's values at the episode's step. The step is then encoded in
    place of the two finer resolutions, and the features end with the demonstrated action.

    :param observation_size: Number of elements
    :param action_size: Number of action elements
    """

    mean: th.Tensor
    scale: th.Tensor
    deviation_scale: th.Tensor
    relation_weights: th.Tensor
    relation_offsets: th.Tensor
    demo_obs: th.Tensor
    demo_actions: th.Tensor
    clock_features: th.Tensor

    def __init__(self, observation_size: int, action_size: int) -> None:
        super().__init__()
        self.observation_size, self.action_size = observation_size, action_size
        self.features_dim = observation_size + 2 * MAX_RELATIONS + CLOCK_FEATURES + action_size
        self.register_buffer("mean", th.zeros(observation_size))
        self.register_buffer("scale", th.ones(observation_size))
        self.register_buffer("deviation_scale", th.ones(observation_size))
        self.register_buffer("relation_weights", th.zeros(observation_size, MAX_RELATIONS))
        self.register_buffer("relation_offsets", th.zeros(MAX_RELATIONS))
        # These have one row per demonstrated step, and none without a clock.
        self.register_buffer("demo_obs", th.zeros(0, observation_size))
        self.register_buffer("demo_actions", th.zeros(0, action_size))
        self.register_buffer("clock_features", th.zeros(0, CLOCK_FEATURES))
        self.register_load_state_dict_pre_hook(_resize_buffers)

    @property
    def uses_clock(self) -> bool:
        return len(self.demo_obs) > 0

    def set_statistics(self, mean: np.ndarray, scale: np.ndarray) -> None:
        """Set the standardization, and remove all relations."""
        self.mean.copy_(th.as_tensor(mean))
        # An element that was constant so far gets the typical scale, so that a later change does not dominate.
        is_constant = scale <= 1e-6
        self.scale.copy_(
            th.as_tensor(np.where(is_constant, 1 if is_constant.all() else np.median(scale[~is_constant]), scale))
        )
        self.relation_weights.zero_()
        self.relation_offsets.zero_()

    def add_relations(self, relation_set: RelationSet) -> None:
        """Put the relations that are new into free columns. Earlier ones stay, since the networks may rely on them."""

        for weights, offset in zip(relation_set.weights, relation_set.offsets, strict=True):
            has_element = self.relation_weights.numpy(force=True).T != 0
            is_free = ~has_element.any(1)
            if is_free.any() and not (has_element == (weights != 0)).all(1).any():
                self.relation_weights[:, is_free.argmax()] = th.as_tensor(weights)
                self.relation_offsets[is_free.argmax()] = float(offset)

    def set_clock(self, demo_obs: np.ndarray, demo_actions: np.ndarray, deviation_scale: np.ndarray) -> None:
        """
        Measure observations from a demonstration.

        :param demo_obs: One observation per action. An empty array removes the clock.
        :param demo_actions: The demonstrated actions
        :param deviation_scale: Typical deviation of each element from ``demo_obs``
        """
        self.deviation_scale.copy_(self.mean.new_tensor(deviation_scale).maximum(0.1 * self.scale))
        self.demo_obs, self.demo_actions = self.mean.new_tensor(demo_obs), self.mean.new_tensor(demo_actions)
        # Overlapping triangular basis functions. They are narrower early on, since demonstrations often end by holding still.
        positions = np.sqrt(np.linspace(0, 1, len(demo_obs)))[:, None] * (CLOCK_FEATURES - 1)
        self.clock_features = self.mean.new_tensor(np.maximum(2 - np.abs(positions - np.arange(CLOCK_FEATURES)), 0))

    def forward(self, obs: th.Tensor, episode_steps: th.Tensor) -> th.Tensor:
        if self.uses_clock:
            phases = episode_steps.long().clamp(0, len(self.demo_obs) - 1)
            deviations = obs - self.demo_obs[phases]
            elements, errors = deviations / self.deviation_scale, deviations @ self.relation_weights
            extra_features = [self.clock_features[phases], self.demo_actions[phases]]
        else:
            elements, errors = (obs - self.mean) / self.scale, obs @ self.relation_weights - self.relation_offsets
            extra_features = [(12 * errors).tanh(), (30 * errors).tanh(), obs.new_zeros(obs.shape[0], self.action_size)]
        return th.cat([_compute_symlog(elements), _compute_symlog(errors), (4 * errors).tanh(), *extra_features], 1)


def _compute_symlog(values: th.Tensor) -> th.Tensor:
    """The symmetric logarithm, scaled to be close to the identity within two standard deviations."""
    return 3 * values.sign() * (values.abs() / 3).log1p()


def _resize_buffers(module: RelationalEncoder, state_dict: dict[str, th.Tensor], prefix: str, *_: Any) -> None:
    for name in ("demo_obs", "demo_actions", "clock_features"):
        setattr(module, name, module.mean.new_zeros(state_dict[prefix + name].shape))
