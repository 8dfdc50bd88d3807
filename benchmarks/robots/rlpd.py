"""
RLPD (Ball et al., 2023) from the extension points of SB3's SAC: a policy class and a replay buffer class.

SAC's update is unchanged, so two details differ from the paper: the TD target keeps its entropy term, and the actor is updated
at every gradient step instead of once per environment step.
"""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

from sb3_pgfdc import Episode

TARGET_SUBSET_SIZE = 2


class EnsembleCritic(ContinuousCritic):
    """Q-networks with layer normalization. SAC takes the minimum over whichever values ``forward()`` returns."""

    def __init__(self, net_arch: list[int], features_dim: int, **kwargs: Any) -> None:
        super().__init__(net_arch=net_arch, features_dim=features_dim, **kwargs)
        input_size = features_dim + gym.spaces.flatdim(self.action_space)
        for index in range(self.n_critics):
            self.q_networks[index] = nn.Sequential(*create_mlp(input_size, 1, net_arch, post_linear_modules=[nn.LayerNorm]))
            self.add_module(f"qf{index}", self.q_networks[index])

    def forward(self, obs: th.Tensor, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        inputs = th.cat([self.extract_features(obs, self.features_extractor), actions], dim=1)
        if not th.is_grad_enabled():  # The TD target uses a random subset of the ensemble.
            return tuple(self.q_networks[index](inputs) for index in th.randperm(self.n_critics)[:TARGET_SUBSET_SIZE].tolist())
        values = tuple(q_network(inputs) for q_network in self.q_networks)
        # The actor maximizes the mean of the ensemble.
        return (th.stack(values).mean(0),) if actions.requires_grad else values


class RLPDPolicy(SACPolicy):
    def make_critic(self, features_extractor: BaseFeaturesExtractor | None = None) -> ContinuousCritic:
        features_extractor = features_extractor or self.make_features_extractor()
        kwargs: dict[str, Any] = self.critic_kwargs | {
            "features_extractor": features_extractor,
            "features_dim": features_extractor.features_dim,
        }
        return EnsembleCritic(**kwargs).to(self.device)


class SymmetricReplayBuffer(ReplayBuffer):
    """
    Samples half of each batch from the demonstrations.

    :param demos: Episodes with rewards, whose actions are in ``[-1, 1]``
    """

    def __init__(self, *args: Any, demos: Sequence[Episode], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.demo_buffer = ReplayBuffer(sum(map(len, demos)), self.observation_space, self.action_space, self.device)
        for demo in demos:
            assert demo.rews is not None
            for step in range(len(demo)):
                done = np.array(demo.terminal and step == len(demo) - 1)
                self.demo_buffer.add(demo.obs[step], demo.obs[step + 1], demo.acts[step], demo.rews[step], done, [{}])

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        halves: Any = super().sample(batch_size // 2, env), self.demo_buffer.sample(batch_size - batch_size // 2, env)
        columns: list[Any] = [None if pair[0] is None else th.cat(pair) for pair in zip(*halves, strict=True)]
        return ReplayBufferSamples(*columns)


def make_rlpd(env: gym.Env, demos: Sequence[Episode], seed: int, **hyperparams: Any) -> SAC:
    """Create SAC with RLPD's settings. ``hyperparams`` override the arguments of ``SAC``."""
    settings: dict[str, Any] = dict(
        gradient_steps=20,
        batch_size=256,
        learning_rate=3e-4,
        target_entropy=-gym.spaces.flatdim(env.action_space) / 2,
        policy_kwargs=dict(n_critics=10, net_arch=[256, 256]),
        replay_buffer_class=SymmetricReplayBuffer,
        replay_buffer_kwargs=dict(demos=demos),
    )
    return SAC(RLPDPolicy, env, seed=seed, device="cpu", **settings | hyperparams)
