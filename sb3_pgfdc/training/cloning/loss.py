"""The behavior cloning loss, for each family of SB3 policies."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.utils import obs_as_tensor
from torch.nn import functional as F

from sb3_pgfdc.common.sb3_compat import predict_action_tensor
from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.policies.discrete import DiscretePolicy

# Q-values are divided by this to serve as logits.
Q_TEMPERATURE = 0.02


def _get_action_distribution(policy: Any, obs: Any, batch_size: int) -> Any:
    if not isinstance(policy, RecurrentActorCriticPolicy):
        return policy.get_distribution(obs)
    # Steps are sampled independently, so each starts from a zero hidden state.
    layer_count, _, hidden_size = policy.lstm_hidden_state_shape
    zero_state = th.zeros(layer_count, batch_size, hidden_size, device=policy.device)
    return policy.get_distribution(obs, (zero_state, zero_state), th.zeros(batch_size, device=policy.device))[0]


def compute_imitation_loss(policy: BasePolicy, observations: Obs, actions: np.ndarray, action_masks: np.ndarray) -> th.Tensor:
    """
    Compute the cross-entropy of discrete actions, or the mean squared error of continuous ones.

    The squared error applies to the mode of the policy, so the algorithm keeps control of the exploration noise.

    :param policy: Policy of any supported algorithm
    :param observations: Batch of observations, as the policy receives them
    :param actions: Target actions, in the units of the environment
    :param action_masks: The valid actions of each row, or an array without columns. Without them the loss would suppress
        an action that is rarely valid, and the agent would not try it once it is.
    """
    obs, targets = obs_as_tensor(observations, policy.device), th.as_tensor(actions, device=policy.device)
    if action_masks.size:
        return -policy.get_distribution(obs, action_masks).log_prob(targets).mean()  # type: ignore[operator]
    if hasattr(policy, "q_net"):
        return F.cross_entropy(policy.q_net(obs) / Q_TEMPERATURE, targets.long())  # type: ignore[operator]
    if hasattr(policy, "quantile_net"):
        return F.cross_entropy(policy.quantile_net(obs).mean(1) / Q_TEMPERATURE, targets.long())  # type: ignore[operator]
    if isinstance(policy, DiscretePolicy):
        return policy.compute_imitation_loss(obs, targets.long())
    if not isinstance(policy.action_space, spaces.Box):
        return -_get_action_distribution(policy, obs, len(targets)).log_prob(targets.float()).mean()
    if policy.squash_output:
        targets = th.as_tensor(policy.scale_action(actions), device=policy.device)
    if hasattr(policy, "actor"):
        predicted = predict_action_tensor(policy, obs)
    else:
        predicted = _get_action_distribution(policy, obs, len(targets)).mode()
    return F.mse_loss(predicted, targets.float().view_as(predicted))
