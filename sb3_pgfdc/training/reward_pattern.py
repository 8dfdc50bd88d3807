"""Inference of a sparse task's rewards from the agent's steps, for demonstrations that were stored without rewards."""

import math
from typing import Any

import numpy as np

from sb3_pgfdc.common.transitions import TrainingStep
from sb3_pgfdc.demos.episode import Episode

MIN_STEP_COUNT = 16
# The step reward must occur in these fractions of all non-final steps, and of the episodes' first steps.
MIN_STEP_FRACTION = 0.25
MIN_FIRST_STEP_FRACTION = 0.5


class RewardPattern:
    """
    Detects a task that gives a constant step reward until a success terminates the episode.

    The step reward is the highest reward of any non-final step; lower ones are penalties, which a demonstration is assumed
    to avoid. It must be frequent from the first step of an episode on. That excludes dense rewards, rewards for subtasks
    and rewards that repeat while the goal is held, none of which can be assigned to a demonstration's steps.

    :ivar success_reward: Highest final reward of an episode that terminated in success; NaN until there is one
    """

    def __init__(self) -> None:
        self.success_reward = math.nan
        self.max_reward = -math.inf
        # The numbers of non-final steps and of first steps, and how many of each had max_reward.
        self.step_count = self.first_step_count = self.match_count = self.first_match_count = 0

    @property
    def step_reward(self) -> float:
        """Reward of a step that does not end the episode. NaN if the steps so far show no such constant."""
        is_constant = (
            self.step_count >= MIN_STEP_COUNT
            and self.match_count >= MIN_STEP_FRACTION * self.step_count
            and self.first_match_count >= MIN_FIRST_STEP_FRACTION * self.first_step_count
        )
        return self.max_reward if is_constant else math.nan

    def add_step(self, step: TrainingStep) -> None:
        batch = step.batch
        for reward in batch.rewards[batch.succeeded & batch.terminated].tolist():
            self.success_reward = float(np.fmax(self.success_reward, reward))
        rewards, is_first = batch.rewards[~batch.dones], step.episode_steps[~batch.dones] == 1
        if len(rewards) and rewards.max() > self.max_reward:
            self.max_reward, self.match_count, self.first_match_count = float(rewards.max()), 0, 0
        is_match = rewards == self.max_reward
        self.step_count += len(rewards)
        self.first_step_count += int(is_first.sum())
        self.match_count += int(is_match.sum())
        self.first_match_count += int((is_match & is_first).sum())

    def label_rewards(self, demo: Episode) -> np.ndarray:
        """Return the reward of each step of ``demo``, with NaN where the pattern does not determine it."""
        rewards = np.full(len(demo), self.step_reward)
        if demo.terminal and demo.success is not False:
            rewards[-1] = self.success_reward
        elif demo.terminal or demo.success:
            rewards[-1] = math.nan
        return rewards

    def state_dict(self) -> dict[str, Any]:
        return {
            "success_reward": None if math.isnan(self.success_reward) else self.success_reward,
            "max_reward": self.max_reward,
            "step_counts": [self.step_count, self.first_step_count],
            "match_counts": [self.match_count, self.first_match_count],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.success_reward = math.nan if state["success_reward"] is None else state["success_reward"]
        self.max_reward = state["max_reward"]
        self.step_count, self.first_step_count = state["step_counts"]
        self.match_count, self.first_match_count = state["match_counts"]
