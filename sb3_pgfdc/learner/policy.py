"""The SAC policy of the learner."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import get_actor_critic_arch

from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.common.vectors import MAX_VECTOR_SIZE, get_vector_size, is_vector_space
from sb3_pgfdc.learner.config import LearnerConfig
from sb3_pgfdc.learner.encoder import RelationalEncoder
from sb3_pgfdc.learner.hook import RelationalLearner
from sb3_pgfdc.learner.networks import EnsembleCritic, RegularizedActor, flatten_tensors
from sb3_pgfdc.teachers.policy import GuidedPolicy
from sb3_pgfdc.training.hooks import TrainingContext, TrainingHook


class RelationalPolicy(GuidedPolicy):
    """
    SAC policy that learns continuous control from one demonstration, whatever the order and units of the elements.

    Its features and its shaping reward come from the relations that the demonstration satisfies. Its actor follows the
    critic and clones successful episodes, of teachers and its own. It always acts deterministically.

    .. note::
        Training requires ``VecPGfDCPlus`` with ``demos``, ``IntrinsicRewardCallback``, and ``ent_coef=1.0``, which here
        weighs behavior cloning. If the actor has a clock, ``predict`` requires ``state`` and ``episode_start``.

    :param observation_space: Vectors, or a ``Dict`` of them
    :param args: Passed to ``GuidedPolicy``
    :param learner_kwargs: Fields of ``LearnerConfig``
    :param kwargs: Passed to ``GuidedPolicy``
    """

    __module__ = "sb3_pgfdc"
    # The state is the episode's step.
    state_size = 1
    is_always_deterministic = True
    actor: Any
    critic: Any
    critic_target: Any
    critic_kwargs: dict[str, Any]

    def __init__(
        self, observation_space: spaces.Space, *args: Any, learner_kwargs: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        if not is_vector_space(observation_space):
            raise ValueError(
                f"RelationalPolicy requires at most {MAX_VECTOR_SIZE} observation elements with floats and no image, "
                f"got {observation_space}. Use AutoSACPolicy."
            )
        defaults: dict[str, Any] = {"net_arch": [128, 128], "optimizer_kwargs": {"fused": True}}
        super().__init__(observation_space, *args, **defaults | kwargs)
        self.learner_kwargs, self.learner_config = learner_kwargs, LearnerConfig.from_kwargs(learner_kwargs or {})
        self.actor.optimizer.register_step_post_hook(lambda *_: self.actor.update_average())

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"learner_kwargs": self.learner_kwargs}

    def make_actor(self, features_extractor: Any = None) -> Any:
        encoder = RelationalEncoder(get_vector_size(self.observation_space), get_action_dim(self.action_space))
        return RegularizedActor(encoder, get_actor_critic_arch(self.net_arch)[0])

    def make_critic(self, features_extractor: Any = None) -> Any:
        input_size = self.actor.encoder.features_dim + self.actor.encoder.action_size
        return EnsembleCritic(input_size, get_actor_critic_arch(self.net_arch)[1], self.critic_kwargs["n_critics"])

    def reset_networks(self) -> None:
        """Initialize the actor, the critics and their optimizers again."""
        for network in (self.actor, self.critic):
            network.reset_parameters()
            network.optimizer.state.clear()
        self.critic_target.load_state_dict(self.critic.state_dict())

    def make_training_hooks(self, context: TrainingContext) -> list[TrainingHook]:
        return [RelationalLearner(self, context)]

    def forward_with_state(self, obs: Obs, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """
        Return the actions, in [-1, 1], and the next state.

        :param obs: Batch of raw observations
        :param state: Steps of each episode so far, of shape ``(batch_size, 1)``
        """
        return self.actor.compute_actions(flatten_tensors(obs), state[:, 0]), state + 1

    def predict_with_network(
        self, observation: Any, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[np.ndarray, Any]:
        if not self.actor.encoder.uses_clock:
            return super().predict_with_network(observation, state, episode_start, deterministic)
        if episode_start is None:
            raise ValueError(
                "This agent's actor has a clock, so predict() requires `episode_start`, got None. Pass `state` and "
                "`episode_start`, or use sb3_pgfdc.load_agent(path), which tracks both."
            )
        obs, is_batch = self.obs_to_tensor(observation)
        # Like an LSTM's state, the steps have the shape (1, n_envs, 1).
        steps = np.zeros((1, len(flatten_tensors(obs)), 1), np.float32) if state is None else state[0]
        steps = steps * ~np.reshape(episode_start, (1, -1, 1)).astype(bool)
        with th.no_grad():
            scaled_actions, next_steps = self.forward_with_state(obs, th.as_tensor(steps[0], device=self.device))
        actions = self.unscale_action(scaled_actions.numpy(force=True).reshape(-1, *self.action_space.shape))
        return actions if is_batch else actions[0], (next_steps.numpy(force=True)[None],)
