"""The object-centric policies of PPO and MaskablePPO."""

from typing import Any

import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_pgfdc.common.spaces import has_spatial_leaf
from sb3_pgfdc.objects.hook import ObjectLearner
from sb3_pgfdc.objects.networks import Exploration, ObjectFeatures, ObjectHeads
from sb3_pgfdc.policies.auto import AutoPolicy, ObservationHintMixin, get_grid_defaults
from sb3_pgfdc.training.hooks import TrainingContext, TrainingHook

REQUIRED_KWARGS = {"use_sde": False, "share_features_extractor": True, "features_extractor_class": ObjectFeatures}


def supports_action_space(space: spaces.Space) -> bool:
    """Return whether the object-centric policies can model the effect of the actions of ``space``."""
    return isinstance(space, spaces.Discrete) or (isinstance(space, spaces.Box) and len(space.shape) == 1)


class ObjectPolicyMixin(ObservationHintMixin):
    """Adds the object-centric part to an actor-critic policy. See ``ObjectPolicy`` for the parameters."""

    features_extractor: ObjectFeatures
    mlp_extractor: Any
    action_net: nn.Module
    value_net: Any

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        use_paths: bool = True,
        use_target_exploration: bool = True,
        **kwargs: Any,
    ) -> None:
        if not supports_action_space(action_space):
            raise ValueError(
                f"{type(self).__name__} requires Discrete or flat Box actions, got {action_space}. Use AutoPolicy."
            )
        for name, expected in REQUIRED_KWARGS.items():
            if kwargs.get(name, expected) != expected:
                raise ValueError(f"{type(self).__name__} does not support {name}={kwargs[name]!r}. Use AutoPolicy.")
        defaults: dict[str, Any] = dict(features_extractor_class=ObjectFeatures, normalize_images=False)
        if has_spatial_leaf(observation_space):
            defaults |= get_grid_defaults()
        else:
            defaults["features_extractor_kwargs"] = {"waves": AutoPolicy.n_fourier_features}
        super().__init__(observation_space, action_space, lr_schedule, **defaults | kwargs)
        self.use_paths, self.use_target_exploration = use_paths, use_target_exploration
        self.learner: ObjectLearner | None = None
        self.mlp_extractor = ObjectHeads(self.features_extractor, self.mlp_extractor, self.action_net, self.value_net)
        self.action_net, self.value_net = nn.Identity(), nn.Identity()
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        options = {"use_paths": self.use_paths, "use_target_exploration": self.use_target_exploration}
        return super()._get_constructor_parameters() | options

    def make_features_extractor(self) -> ObjectFeatures:
        return ObjectFeatures(self.observation_space, self.action_space, **self.features_extractor_kwargs)

    def make_training_hooks(self, context: TrainingContext) -> list[TrainingHook]:
        return [ObjectLearner(self, context)]

    @property
    def is_probing(self) -> bool:
        return self.learner is not None and self.learner.is_probing

    @property
    def is_cloning_paused(self) -> bool:
        """Whether ``BehaviorCloningHook`` skips its updates, which are for the general network."""
        return self.is_probing or not self.features_extractor.uses_general

    def forward(self, *args: Any, **kwargs: Any) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """Select the actions of a rollout. Their log-probabilities include the exploration, as PPO's ratio requires."""
        self.mlp_extractor.exploration = self.learner.get_exploration() if self.learner else Exploration()
        try:
            return super().forward(*args, **kwargs)
        finally:
            self.mlp_extractor.exploration = Exploration()


class ObjectPolicy(ObjectPolicyMixin, ActorCriticPolicy):
    """
    PPO policy that discovers the agent and the objects in its observations, and learns which object to approach when.

    Where it finds no agent that the actions move, it is ``GridPolicy`` on grids and screens, and otherwise ``AutoPolicy``.

    .. note::
        Training requires a reward wrapper, such as ``VecPGfDCPlus``, and ``IntrinsicRewardCallback``.

    :param observation_space: A grid, a screen, a vector, or a ``Dict`` of them
    :param action_space: ``Discrete``, or a ``Box`` with one axis
    :param lr_schedule: Learning rate schedule
    :param use_paths: Whether to learn obstacles, and to steer along shortest paths around them
    :param use_target_exploration: Whether training episodes approach random objects while the success rate is low
    :param kwargs: Other arguments of ``ActorCriticPolicy``
    """

    __module__ = "sb3_pgfdc"


class ObjectMaskablePolicy(ObjectPolicyMixin, MaskableActorCriticPolicy):
    """``ObjectPolicy`` for MaskablePPO."""

    __module__ = "sb3_pgfdc"
