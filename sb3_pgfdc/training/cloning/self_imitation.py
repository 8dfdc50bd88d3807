"""Selection of the agent's own steps for behavior cloning."""

from collections import deque
from statistics import median_high

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.transitions import RingBuffer, TrainingStep
from sb3_pgfdc.rewards.effects import Effects
from sb3_pgfdc.training.cloning.trajectories import CloningBatch, TrajectoryBuffer
from sb3_pgfdc.training.hooks import TrainingContext
from sb3_pgfdc.wrappers.cloning_config import CloningConfig


class SegmentBuffer:
    """
    Base class of the buffers that store loop-free segments of the agent's trajectories.

    :param context: Environment and wrapper options
    :param config: Hyperparameters
    :param trajectories: Source of the segments. It must receive each step first.
    """

    def __init__(self, context: TrainingContext, config: CloningConfig, trajectories: TrajectoryBuffer) -> None:
        self.config, self.trajectories, self.rng = config, trajectories, context.rng
        self.storage = RingBuffer(config.buffer_size)

    def __len__(self) -> int:
        return len(self.storage)

    def sample(self, batch_size: int) -> CloningBatch:
        return CloningBatch(*self.storage.sample(batch_size, self.rng, self.config.buffer_size))

    def _store_segment(self, env_index: int, step_count: int, max_length: int) -> None:
        self.storage.add(*self.trajectories.get_segment(env_index, step_count, max_length))


class SelfImitationBuffer(SegmentBuffer):
    """Stores episodes that succeed or exceed the median return, and the steps that lead to a sparse reward."""

    def __init__(self, context: TrainingContext, config: CloningConfig, trajectories: TrajectoryBuffer) -> None:
        super().__init__(context, config, trajectories)
        self.max_length = context.wrapper.clone_last or config.buffer_size
        self._recent_returns: deque[float] = deque(maxlen=config.return_window_episodes)
        self._steps_since_reward = np.zeros(context.n_envs, int)

    def add_step(self, step: TrainingStep) -> tuple[int, int]:
        """Return the number of episodes that this step adds, and how many of them exceed the median return."""
        batch, sparse_reward_steps = step.batch, self.config.sparse_reward_steps
        self._steps_since_reward = np.minimum(self._steps_since_reward + 1, step.episode_steps)
        has_sparse_reward = (batch.rewards > 0) & (self._steps_since_reward > sparse_reward_steps) & ~batch.dones
        for env_index in np.flatnonzero(has_sparse_reward).tolist():
            self._store_segment(env_index, self._steps_since_reward[env_index], self.max_length)
        self._steps_since_reward[batch.rewards != 0] = 0

        stored_count = improved_count = 0
        for env_index in np.flatnonzero(batch.dones).tolist():
            episode_return, is_success = step.episode_returns[env_index], batch.succeeded[env_index]
            median_return = median_high(self._recent_returns or [episode_return])
            # Steps long after the last reward did not contribute to the return.
            ends_near_reward = is_success or self._steps_since_reward[env_index] <= sparse_reward_steps
            is_improvement = bool(episode_return > median_return and ends_near_reward)
            # While successes are unreliable, the fastest ones may be due to chance, so slower ones count too.
            is_unreliable = step.success_rate < self.config.reliable_success_rate
            if is_improvement or (is_success and (episode_return == median_return or is_unreliable)):
                self._store_segment(env_index, step.episode_steps[env_index], self.max_length)
                stored_count += 1
                improved_count += is_improvement
            self._recent_returns.append(episode_return)
        return stored_count, improved_count


class SubgoalSegmentBuffer(SegmentBuffer):
    """Stores the steps that lead to a subgoal, with the probability that the rewards assign to it."""

    def __init__(self, context: TrainingContext, config: CloningConfig, trajectories: TrajectoryBuffer) -> None:
        super().__init__(context, config, trajectories)
        self.action_space = context.action_space
        self.has_label_noise = any(isinstance(reward, Effects) for reward in context.wrapper.rewards)
        self._steps_since_subgoal = np.zeros(context.n_envs, int)

    def add_step(self, step: TrainingStep) -> None:
        if step.subgoal_probabilities is None or not self.config.subgoal_segment_length:
            return
        self._steps_since_subgoal = np.minimum(self._steps_since_subgoal + 1, step.episode_steps)
        for env_index in np.flatnonzero(step.subgoal_probabilities).tolist():
            if self.rng.random() < step.subgoal_probabilities[env_index]:
                self._store_segment(env_index, self._steps_since_subgoal[env_index], self.config.subgoal_segment_length)
            self._steps_since_subgoal[env_index] = 0

    def sample(self, batch_size: int) -> CloningBatch:
        batch = super().sample(batch_size)
        if not self.has_label_noise:
            return batch
        is_replaced = self.rng.random(batch_size) < self.config.label_noise_probability
        random_actions = self.rng.integers(spaces.flatdim(self.action_space), size=batch_size)
        if batch.action_masks.size:
            is_replaced &= batch.action_masks[np.arange(batch_size), random_actions]
        return batch._replace(actions=np.where(is_replaced, random_actions, batch.actions))
