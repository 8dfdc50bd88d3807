"""Measures the cost of stale bonuses, by recomputing those in a replay buffer."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import unwrap_vec_wrapper

from sb3_pgfdc import Transitions, VecIntrinsicReward


class Rescoring(BaseCallback):
    """
    Periodically replaces each stored bonus with the reward's current score. The class name is stored in results.

    It requires ``safe_endings=False``, ``Discrete`` actions, and rewards without episodic memory.

    :param interval: Steps between two recomputations
    """

    def __init__(self, interval: int = 2000) -> None:
        super().__init__()
        self.interval = interval

    def _init_callback(self) -> None:
        self.buffer: Any = self.model.replay_buffer  # type: ignore[attr-defined]
        self.wrapper: Any = unwrap_vec_wrapper(self.training_env, VecIntrinsicReward)
        self.task_rewards = np.zeros_like(self.buffer.rewards)

    def _on_step(self) -> bool:
        self.task_rewards[self.buffer.pos] = self.wrapper.task_rewards  # SB3 stores the step right after this call.
        return True

    def _on_rollout_end(self) -> None:
        if self.num_timesteps % self.interval >= self.model.n_envs:
            return
        size = self.buffer.size()
        columns = self.buffer.observations, self.buffer.actions, self.buffer.next_observations
        obs, actions, next_obs = (np.concatenate(column[:size]) for column in columns)
        task_rewards = self.task_rewards[:size]
        unset_flags = np.zeros(len(obs), bool)
        batch = Transitions(obs, actions[:, 0], next_obs, task_rewards.ravel(), unset_flags, unset_flags, unset_flags)
        with th.no_grad():
            bonuses = sum(reward.weight * reward.score(batch).numpy() for reward in self.wrapper.rewards)
        self.buffer.rewards[:size] = task_rewards + np.reshape(bonuses, task_rewards.shape)
