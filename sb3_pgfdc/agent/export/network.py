"""An agent as one torch module from tensors to tensors, without SB3's distribution objects."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from torch import nn
from torch.nn import functional as F

from sb3_pgfdc.agent.export.preprocessing import LeafPreprocessor
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.common.sb3_compat import predict_action_tensor
from sb3_pgfdc.common.spaces import get_leaf_spaces
from sb3_pgfdc.common.transitions import Obs

# The logit that sb3-contrib assigns to an invalid action.
MASKED_LOGIT = -1e8
MIN_UNIFORM_SAMPLE = 1e-12


def get_category_counts(space: spaces.Space) -> list[int]:
    """Return the number of values of each discrete variable in ``space``. Their sum is the size of an action mask."""
    if isinstance(space, spaces.MultiBinary):
        return [2] * spaces.flatdim(space)
    return space.nvec.ravel().tolist() if isinstance(space, spaces.MultiDiscrete) else [spaces.flatdim(space)]


def _step_lstm(lstm: nn.LSTM, inputs: th.Tensor, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
    """Run one step. ``state`` holds the hidden state and the cell state of each layer in turn."""
    parts, next_parts = state.split(lstm.hidden_size, 1), []
    layer_weights: Any = lstm.all_weights
    for layer, (input_weight, hidden_weight, *biases) in enumerate(layer_weights):
        gates = F.linear(inputs, input_weight) + F.linear(parts[2 * layer], hidden_weight) + sum(biases)
        input_gate, forget_gate, candidate, output_gate = gates.split(lstm.hidden_size, 1)
        cell = forget_gate.sigmoid() * parts[2 * layer + 1] + input_gate.sigmoid() * candidate.tanh()
        inputs = output_gate.sigmoid() * cell.tanh()
        next_parts += [inputs, cell]
    return inputs, th.cat(next_parts, 1)


class AgentNetwork(nn.Module):
    """
    Maps the arrays of the observation in key order, the state and any action masks to the action and the next state.

    :param agent: An agent whose network acts
    :param observation_space: The env's observation space
    :param deterministic: Whether to take the most likely action instead of sampling one
    """

    def __init__(self, agent: TrainedAgent, observation_space: spaces.Space, deterministic: bool) -> None:
        super().__init__()
        self.policy: Any = agent.policy
        self.deterministic, self.exploration_rate = deterministic, agent.exploration_rate
        self.observation_keys = sorted(observation_space.spaces) if isinstance(observation_space, spaces.Dict) else None
        keys: Any = self.observation_keys or [None]
        leaves: Any = zip(
            keys, get_leaf_spaces(observation_space), get_leaf_spaces(self.policy.observation_space), strict=True
        )
        preprocessors = [LeafPreprocessor(key, frame.shape, stack.shape, agent.vec_normalize) for key, frame, stack in leaves]
        self.preprocessors = nn.ModuleList(preprocessors)
        # Outside training, gSDE keeps one exploration matrix.
        distribution = getattr(getattr(self.policy, "actor", self.policy), "action_dist", None)
        matrix = getattr(distribution, "exploration_mat", None)
        self.exploration_matrix = None if matrix is None else matrix.detach()
        lstm = getattr(self.policy, "lstm_actor", None)
        policy_state_size = 2 * lstm.num_layers * lstm.hidden_size if lstm else getattr(self.policy, "state_size", 0)
        self.state_sizes = [*(preprocessor.state_size for preprocessor in preprocessors), policy_state_size]
        self.state_size = max(sum(self.state_sizes), 1)

    def forward(self, *inputs: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        leaf_count = len(self.preprocessors)
        state, *masks = inputs[leaf_count:]
        offsets = np.cumsum([0, *self.state_sizes]).tolist()
        states = [state[:, offset : offset + size] for offset, size in zip(offsets, self.state_sizes, strict=False)]
        leaves = []
        for index, preprocessor in enumerate(self.preprocessors):
            leaf, states[index] = preprocessor(inputs[index], states[index])
            leaves.append(leaf)
        obs = leaves[0] if self.observation_keys is None else dict(zip(self.observation_keys, leaves, strict=True))
        actions, states[-1] = self._compute_actions(obs, states[-1], masks[0] if masks else None)
        used_states = [part for part, size in zip(states, self.state_sizes, strict=True) if size]
        return self._convert_to_env_units(actions), th.cat(used_states, 1) if used_states else th.zeros_like(state)

    def _compute_actions(self, obs: Obs, state: th.Tensor, masks: th.Tensor | None) -> tuple[th.Tensor, th.Tensor]:
        policy = self.policy
        if hasattr(policy, "forward_with_state"):
            return policy.forward_with_state(obs, state)
        if isinstance(policy, ActorCriticPolicy | MaskableActorCriticPolicy):
            return self._run_actor_critic(obs, state, masks)
        if not self.deterministic and hasattr(getattr(policy, "actor", None), "get_action_dist_params"):
            mean, log_std, kwargs = policy.actor.get_action_dist_params(obs)
            return self._sample_gaussian(mean, log_std, kwargs.get("latent_sde")).tanh(), state
        actions = predict_action_tensor(policy, obs, self.deterministic)
        if self.exploration_rate and not self.deterministic:
            action_count = spaces.flatdim(policy.action_space)
            random_actions = (th.rand_like(actions.float()) * action_count).clamp(0, action_count - 1).long()
            actions = th.where(th.rand_like(actions.float()) < self.exploration_rate, random_actions, actions)
        return actions, state

    def _run_actor_critic(self, obs: Obs, state: th.Tensor, masks: th.Tensor | None) -> tuple[th.Tensor, th.Tensor]:
        policy, space = self.policy, self.policy.action_space
        features = BasePolicy.extract_features(policy, obs, policy.pi_features_extractor)
        if hasattr(policy, "lstm_actor"):
            features, state = _step_lstm(policy.lstm_actor, features, state)
        latent = policy.mlp_extractor.forward_actor(features)
        outputs = policy.action_net(latent)
        if isinstance(space, spaces.Box):
            if not self.deterministic:
                outputs = self._sample_gaussian(outputs, policy.log_std, latent)
            return outputs.tanh() if policy.squash_output else outputs, state
        if isinstance(space, spaces.MultiBinary) and masks is None:
            return outputs > 0 if self.deterministic else th.rand_like(outputs) < outputs.sigmoid(), state
        if not self.deterministic:  # The Gumbel-max trick
            outputs = outputs - (-th.rand_like(outputs).clamp(MIN_UNIFORM_SAMPLE, 1 - 2**-24).log()).log()
        if masks is not None:
            outputs = th.where(masks, outputs, th.full_like(outputs, MASKED_LOGIT))
        return th.stack([logits.argmax(1) for logits in outputs.split(get_category_counts(space), 1)], 1), state

    def _sample_gaussian(self, mean: th.Tensor, log_std: th.Tensor, latent: Any) -> th.Tensor:
        if self.exploration_matrix is not None:
            return mean + latent @ self.exploration_matrix
        return mean + log_std.exp() * th.randn_like(mean)

    def _convert_to_env_units(self, actions: th.Tensor) -> th.Tensor:
        space = self.policy.action_space
        actions, dtype = actions.reshape(-1, *space.shape), th.from_numpy(np.zeros(0, space.dtype)).dtype
        if not isinstance(space, spaces.Box):
            return actions.to(dtype)
        dtype = dtype if dtype.is_floating_point else th.float32
        actions, low, high = actions.to(dtype), th.tensor(space.low, dtype=dtype), th.tensor(space.high, dtype=dtype)
        if self.policy.squash_output:
            actions = low + (actions + 1) / 2 * (high - low)
        return th.minimum(th.maximum(actions, low), high)
