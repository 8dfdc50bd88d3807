"""A replay buffer that takes a fixed fraction of each batch from demonstrations."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pgfdc.common.transitions import index_obs, map_obs

# For a smaller batch, HerReplayBuffer calls compute_reward with empty arrays.
MIN_SAMPLE_SIZE = 2


class DemoReplayBuffer(ReplayBuffer):
    """
    Wraps a model's own replay buffer, and samples demonstrations from a second buffer that is never overwritten.

    All other attributes are those of ``agent_buffer``. It is also pickled as ``agent_buffer``, so ``save_replay_buffer``
    writes a file that stock SB3 can load, and the next ``learn()`` adds the demonstrations again, exactly once.

    :param agent_buffer: Buffer that receives the agent's transitions
    :param demo_buffer: Buffer of one environment that holds the demonstrations, or ``None`` while none is usable
    :param demo_batch_fraction: Fraction of each batch that is sampled from ``demo_buffer``
    :param gamma: Discount factor, for one-step transitions in a batch that also has n-step returns
    """

    def __init__(
        self, agent_buffer: ReplayBuffer, demo_buffer: ReplayBuffer | None, demo_batch_fraction: float, gamma: float
    ) -> None:
        # ReplayBuffer.__init__ is not called, because it would allocate storage.
        self.agent_buffer, self.demo_buffer = agent_buffer, demo_buffer
        self.demo_batch_fraction, self.gamma = demo_batch_fraction, gamma

    def __getattr__(self, name: str) -> Any:
        return getattr(self.agent_buffer, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return copy.copy, (self.agent_buffer,)

    @property
    def demo_step_count(self) -> int:
        return 0 if self.demo_buffer is None else self.demo_buffer.size()

    def size(self) -> int:
        """Return the number of the agent's steps per environment, plus the number of demonstration steps."""
        return self.agent_buffer.size() + self.demo_step_count

    def add(self, *args: Any, **kwargs: Any) -> None:
        self.agent_buffer.add(*args, **kwargs)

    def reset(self) -> None:
        """Remove the agent's transitions. The demonstrations stay."""
        self.agent_buffer.reset()

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        """
        Sample demonstration transitions, followed by the agent's. Until the agent has any, all are demonstrations.

        :param batch_size: Total number of transitions
        :param env: Wrapper whose statistics normalize the observations and rewards
        """
        if self.demo_buffer is None:
            return self.agent_buffer.sample(batch_size, env=env)
        demo_count = max(round(self.demo_batch_fraction * batch_size), 1) if self._can_sample_agent() else batch_size
        sources = ((self.demo_buffer, demo_count), (self.agent_buffer, batch_size - demo_count))
        return _concatenate_samples([_sample_exactly(buffer, count, env) for buffer, count in sources if count], self.gamma)

    def _can_sample_agent(self) -> bool:
        if isinstance(self.agent_buffer, HerReplayBuffer):
            return bool(self.agent_buffer.ep_length.any())  # HER samples complete episodes only.
        return self.agent_buffer.size() > 0


def _sample_exactly(buffer: ReplayBuffer, count: int, env: VecNormalize | None) -> Any:
    samples: Any = buffer.sample(max(count, MIN_SAMPLE_SIZE), env=env)
    if type(samples) not in (ReplayBufferSamples, DictReplayBufferSamples):
        raise ValueError(
            f"{type(buffer).__name__}.sample() returned {type(samples).__name__}, which cannot be combined with "
            "demonstrations. Return SB3's ReplayBufferSamples, or pass replay_demos=False to the reward wrapper."
        )
    if count >= MIN_SAMPLE_SIZE:
        return samples
    return samples._make(None if column is None else index_obs(column, slice(count)) for column in samples)


def _concatenate_samples(parts: Sequence[Any], gamma: float) -> Any:
    if any(part.discounts is not None for part in parts):
        parts = [
            part._replace(discounts=th.full_like(part.rewards, gamma)) if part.discounts is None else part for part in parts
        ]
    columns = zip(*parts, strict=True)
    return parts[0]._make(None if column[0] is None else map_obs(lambda *rows: th.cat(rows), *column) for column in columns)


def get_agent_buffer(model: BaseAlgorithm) -> Any:
    """Return the replay buffer that holds the agent's transitions, or ``None`` for an on-policy algorithm."""
    buffer = getattr(model, "replay_buffer", None)
    return buffer.agent_buffer if isinstance(buffer, DemoReplayBuffer) else buffer


def add_episode(buffer: ReplayBuffer, obs: Any, actions: np.ndarray, rewards: np.ndarray, is_truncated: bool) -> None:
    """
    Add one episode to a buffer of one environment.

    :param buffer: Buffer to add to
    :param obs: Observations, at least one more than ``rewards``
    :param actions: Actions, in the scale that the algorithm stores
    :param rewards: Reward of each step to add
    :param is_truncated: Whether the value after the last step is bootstrapped
    """
    for step in range(len(rewards)):
        is_last = step + 1 == len(rewards)
        infos = [{"TimeLimit.truncated": is_last and is_truncated}]
        row, next_row = slice(step, step + 1), slice(step + 1, step + 2)
        buffer.add(index_obs(obs, row), index_obs(obs, next_row), actions[row], rewards[row], np.array([is_last]), infos)
