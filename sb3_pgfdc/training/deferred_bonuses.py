"""Bonuses that are computed after their step, and added to the rollout buffer before SB3 computes the advantages."""

from copy import deepcopy
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import (
    VecCheckNan,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    VecVideoRecorder,
)

from sb3_pgfdc.common.sb3_compat import update_reward_statistics
from sb3_pgfdc.wrappers.intrinsic import VecIntrinsicReward
from sb3_pgfdc.wrappers.pipeline import VecCopyTerminalObservation, iter_vec_wrappers

# These wrappers neither use nor change a finite reward. A subclass might.
REWARD_PRESERVING_WRAPPERS = (VecCheckNan, VecCopyTerminalObservation, VecFrameStack, VecTransposeImage, VecVideoRecorder)
SB3_MODULES = ("stable_baselines3.", "sb3_contrib.")


def _get_reward_consumers(model: BaseAlgorithm, wrapper: VecIntrinsicReward) -> list[VecEnvWrapper]:
    """Return the wrappers outside ``wrapper`` that may use or change its rewards."""
    wrappers = list(iter_vec_wrappers(model.env))
    return [outer for outer in wrappers[: wrappers.index(wrapper)] if type(outer) not in REWARD_PRESERVING_WRAPPERS]


def can_defer_bonuses(model: BaseAlgorithm, wrapper: VecIntrinsicReward) -> bool:
    """Return whether ``model`` learns from the same rewards if the bonuses of ``wrapper`` are deferred."""
    if not (isinstance(model, OnPolicyAlgorithm) and wrapper.rewards):
        return False
    consumers = _get_reward_consumers(model, wrapper)
    has_one_normalizer = [type(consumer) for consumer in consumers] == [VecNormalize]
    return (
        all(reward.scores_rollouts for reward in wrapper.rewards)
        and all(method.__module__.startswith(SB3_MODULES) for method in (model.collect_rollouts, model.rollout_buffer.add))
        and (has_one_normalizer or all(isinstance(consumer, VecIntrinsicReward) for consumer in consumers))
    )


class DeferredBonusWriter:
    """
    Corrects the rewards of a rollout to those that the algorithm would have received with the bonuses.

    An outer ``VecNormalize`` has normalized the rewards without the bonuses. So its reward statistics are restored, and it
    processes the same steps again.

    :param model: A model for which ``can_defer_bonuses`` holds
    :param wrapper: Wrapper whose bonuses are deferred
    :ivar is_step_running: Whether a step is between ``start_step`` and ``finish_step``
    """

    def __init__(self, model: BaseAlgorithm, wrapper: VecIntrinsicReward) -> None:
        assert isinstance(model, OnPolicyAlgorithm)
        self.buffer = model.rollout_buffer
        consumers = _get_reward_consumers(model, wrapper)
        self.normalizer = next((consumer for consumer in consumers if isinstance(consumer, VecNormalize)), None)
        self._corrections = np.zeros((self.buffer.buffer_size, self.buffer.n_envs))
        # The steps without a correction: their buffer indices, and the normalizer's input, output, dones and mode.
        self._buffer_indices: list[int] = []
        self._normalizer_steps: list[tuple[np.ndarray, np.ndarray, np.ndarray, bool]] = []
        self._normalizer_state: Any = None
        self.is_step_running = False

    @property
    def is_last_step(self) -> bool:
        """Whether the current step, which the algorithm has yet to store, completes the rollout."""
        return self.buffer.pos == self.buffer.buffer_size - 1

    def start_step(self) -> None:
        """Register a step that has not yet reached the outer wrappers."""
        if self.normalizer is not None and not self._buffer_indices:
            self._normalizer_state = deepcopy((self.normalizer.ret_rms, self.normalizer.returns))
        self._buffer_indices.append(self.buffer.pos)
        self.is_step_running = True

    def finish_step(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        """Record the ``rewards`` and ``dones`` that the algorithm received for that step."""
        self.is_step_running = False
        if self.normalizer is not None:
            step = self.normalizer.get_original_reward(), rewards.copy(), np.array(dones, bool), self.normalizer.training
            self._normalizer_steps.append(step)

    def add_bonuses(self, bonuses: np.ndarray) -> None:
        """Compute the corrections of all registered steps, from their ``bonuses`` of shape ``(n_steps, n_envs)``."""
        if not self.is_step_running:  # Otherwise that step has raised an exception, and the rollout is not used.
            corrections = bonuses if self.normalizer is None else self._repeat_normalization(bonuses)
            self._corrections[self._buffer_indices] = corrections
        self._buffer_indices, self._normalizer_steps = [], []

    def _repeat_normalization(self, bonuses: np.ndarray) -> list[np.ndarray]:
        normalizer, corrections = self.normalizer, []
        assert normalizer is not None
        normalizer.ret_rms, normalizer.returns = self._normalizer_state
        for bonus, (raw_rewards, received_rewards, dones, is_training) in zip(bonuses, self._normalizer_steps, strict=True):
            total_rewards = raw_rewards + bonus
            if is_training:
                update_reward_statistics(normalizer, total_rewards)
            corrections.append(normalizer.normalize_reward(total_rewards).astype(float) - received_rewards)
            normalizer.returns[dones] = 0
        return corrections

    def write_rollout(self, last_rewards: np.ndarray) -> None:
        """Apply the corrections to the buffer and, in place, to the ``last_rewards`` that the algorithm stores next."""
        self.buffer.rewards[:-1] += self._corrections[:-1]
        last_rewards += self._corrections[-1]
        self._corrections[:] = 0
