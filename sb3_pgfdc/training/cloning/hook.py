"""The schedule of behavior cloning, and the composition of its batches."""

from statistics import fmean
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.maskable.utils import get_action_masks, is_masking_supported

from sb3_pgfdc.common.sb3_compat import get_progress_remaining, get_update_count
from sb3_pgfdc.common.transitions import Obs, TrainingStep, concatenate_obs
from sb3_pgfdc.envs.registry import get_space_adapter
from sb3_pgfdc.networks.optimization import take_gradient_step, training_mode
from sb3_pgfdc.training.cloning.demonstrations import (
    ActionLabeler,
    DemoSampler,
    build_action_labeler,
    is_random_demonstration,
    sample_labeled_batch,
)
from sb3_pgfdc.training.cloning.loss import compute_imitation_loss
from sb3_pgfdc.training.cloning.pretraining import fit_input_scale, run_pretraining
from sb3_pgfdc.training.cloning.self_imitation import SelfImitationBuffer, SubgoalSegmentBuffer
from sb3_pgfdc.training.cloning.trajectories import CloningBatch, TrajectoryBuffer
from sb3_pgfdc.training.cloning.wrapper_check import UnknownWrapperCheck
from sb3_pgfdc.training.hooks import TrainingContext, TrainingHook


class BehaviorCloningHook(TrainingHook):
    """
    Pretrains the policy on the demonstrations, then clones a mixture of four sources between rollouts.

    The sources are the demonstrations, a labeler's actions, subgoal segments and the self-imitation buffer. The fraction of
    the first two decays, so that the agent can outperform a poor demonstration.

    :param context: Context whose ``wrapper.cloning`` holds the hyperparameters
    """

    name = "cloning"

    @staticmethod
    def is_enabled(context: TrainingContext) -> bool:
        return context.wrapper.cloning is not None

    def __init__(self, context: TrainingContext) -> None:
        assert context.wrapper.cloning is not None
        self.config = context.wrapper.cloning
        self.model, self.pipeline, self.rng = context.model, context.pipeline, context.rng
        self.venv, is_maskable = context.wrapper, isinstance(self.model.policy, MaskableActorCriticPolicy)
        uses_masks = is_maskable and isinstance(context.action_space, spaces.Discrete) and is_masking_supported(self.venv)
        self._action_masks = np.ones((context.n_envs, spaces.flatdim(context.action_space) * uses_masks), bool)
        self._wrapper_check = UnknownWrapperCheck(context)
        get_loop_observation = get_space_adapter(context.observation_space).get_loop_observation
        self.trajectories = TrajectoryBuffer(context.n_envs, context.pipeline, get_loop_observation)
        self.self_imitation_buffer = SelfImitationBuffer(context, self.config, self.trajectories)
        self.subgoal_buffer = SubgoalSegmentBuffer(context, self.config, self.trajectories)
        self.demo_sampler: DemoSampler | None = None
        self.labeler: ActionLabeler | None = None
        demos = context.demo_transitions
        if demos is not None and not is_random_demonstration(demos, context.action_space):
            self.demo_sampler = DemoSampler(context, self._action_masks.shape[1])
            self.labeler = build_action_labeler(self.config.action_labelers, context)
        self._success_rate = 0.0
        self._matched_actor_updates = get_update_count(self.model)
        self._reset_progress()

    def _reset_progress(self) -> None:
        self.optimizer = th.optim.Adam(self.model.policy.parameters(), self.config.learning_rate, fused=True)
        self.step_count = self._last_update_step = self.imitated_episode_count = 0
        self.is_pretrained = False

    def on_demos_changed(self) -> None:
        self._reset_progress()

    def on_training_start(self) -> None:
        self._read_action_masks()

    def _read_action_masks(self) -> None:
        if self._action_masks.size:
            self._action_masks[:] = get_action_masks(self.venv).reshape(self._action_masks.shape)

    def on_step(self, step: TrainingStep) -> None:
        self.step_count += len(step.batch)
        self._success_rate = step.success_rate
        if self._action_masks.size:
            # The masks were read before the step. Other code may have stepped the env since.
            self._action_masks[np.arange(len(step.batch)), step.batch.acts] = True
        self.trajectories.add(step, self._action_masks)
        self._read_action_masks()
        self.subgoal_buffer.add_step(step)
        stored_count, improved_count = self.self_imitation_buffer.add_step(step)
        # Labels stay useful for longer than the demonstrations alone, so only improvements reduce their fraction.
        self.imitated_episode_count += stored_count if self.labeler is None else improved_count

    def on_algorithm_step(self, new_obs: Obs, actions: np.ndarray) -> None:
        self._wrapper_check.check_step(new_obs, actions)

    def on_rollout_start(self) -> dict[str, float]:
        update_count = self._take_due_updates()
        if (self.is_pretrained and not update_count) or getattr(self.model.policy, "is_cloning_paused", False):
            return {}
        with training_mode(self.model.policy):  # cuDNN computes the gradient of a recurrent layer in no other mode.
            losses = self._run_updates(update_count) if self.is_pretrained else self._pretrain_policy()
        return {"loss": fmean(losses)} if losses else {}

    def on_training_end(self) -> None:
        """Pretrain now if the run ended during a policy's probes, or just after them."""
        policy = self.model.policy
        is_needed = getattr(policy, "is_probing", False) or not getattr(policy, "is_cloning_paused", False)
        if self.step_count and not self.is_pretrained and is_needed:
            with training_mode(policy):
                self._pretrain_policy()

    def _take_due_updates(self) -> int:
        """Return the number of updates that are due, and mark them as done."""
        config = self.config
        update_count = (self.step_count - self._last_update_step) // config.steps_per_update
        self._last_update_step += update_count * config.steps_per_update
        if hasattr(self.model, "actor"):
            # The actor follows a critic that is untrained at first, so cloning has to keep up with its updates.
            actor_updates = max(get_update_count(self.model) - self._matched_actor_updates, 0)
            update_count = actor_updates // config.actor_updates_per_update
            self._matched_actor_updates += update_count * config.actor_updates_per_update
        return update_count

    def _pretrain_policy(self) -> list[float]:
        self.is_pretrained = True
        if self.demo_sampler is None or not self.config.max_pretraining_updates:
            return []
        batch_size = self.config.batch_size
        fit_input_scale(self.model, self.pipeline, self.demo_sampler.sample(batch_size))
        return run_pretraining(lambda: self._run_update(batch_size), self.config)

    def _run_updates(self, update_count: int) -> list[float]:
        current_rate, initial_rate = self.model.lr_schedule(get_progress_remaining(self.model)), self.model.lr_schedule(1)
        self.optimizer.param_groups[0]["lr"] = self.config.learning_rate * (current_rate / initial_rate if initial_rate else 1)
        demo_count = self._compute_demo_count()
        if not (demo_count or len(self.self_imitation_buffer) or len(self.subgoal_buffer)):
            return []
        return [self._run_update(demo_count) for _ in range(update_count)]

    def _compute_demo_count(self) -> int:
        """Return the number of rows per batch that come from the demonstrations and the labeler."""
        config = self.config
        if self.demo_sampler is None:
            return 0
        if self.labeler is None:
            initial_count, half_life_steps = config.demo_batch_size, config.demo_half_life_steps
        else:
            initial_count, half_life_steps = config.labeled_demo_batch_size, config.labeled_demo_half_life_steps
        half_lives = self.imitated_episode_count / config.demo_half_life_episodes + self.step_count / half_life_steps
        return min(round(initial_count * 0.5**half_lives), config.batch_size)

    def _sample_demo_batches(self, row_count: int) -> list[CloningBatch]:
        if self.demo_sampler is None or not row_count:
            return []
        label_count = int(row_count * self.config.label_fraction) if len(self.trajectories) else 0
        if self.labeler is None or not label_count:
            return [self.demo_sampler.sample(row_count)]
        demo_batch = self.demo_sampler.sample(max(row_count - label_count, 1))
        action_mask = self.demo_sampler.action_mask
        return [demo_batch, sample_labeled_batch(self.labeler, self.trajectories, action_mask, label_count, self.rng)]

    def _sample_agent_batches(self, row_count: int) -> list[CloningBatch]:
        config, stored_count = self.config, len(self.self_imitation_buffer)
        # Early in training there are few good episodes, and they are reserved one row per two stored steps.
        reserved_count = min(config.max_self_imitation_fraction * config.batch_size, stored_count / 2, row_count)
        subgoal_count = round((1 - self._success_rate) * (row_count - reserved_count)) if len(self.subgoal_buffer) else 0
        sources = ((self.subgoal_buffer, subgoal_count), (self.self_imitation_buffer, row_count - subgoal_count))
        return [buffer.sample(count) for buffer, count in sources if count and len(buffer)]

    def _run_update(self, demo_count: int) -> float:
        batches = self._sample_demo_batches(demo_count) + self._sample_agent_batches(self.config.batch_size - demo_count)
        histories, episode_steps, actions, action_masks = map(concatenate_obs, zip(*batches, strict=True))
        obs = self.pipeline.transform_histories(histories, episode_steps)
        loss = compute_imitation_loss(self.model.policy, obs, actions, action_masks)
        take_gradient_step(self.optimizer, loss)
        return loss.item()

    def state_dict(self) -> dict[str, Any]:
        counts = [self.step_count, self._last_update_step, self.imitated_episode_count]
        state = {"optimizer": self.optimizer.state_dict(), "counts": counts}
        return state if self.is_pretrained else state | {"is_pretrained": False}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._reset_progress()
        self.step_count, self._last_update_step, self.imitated_episode_count = state["counts"]
        self.is_pretrained = state.get("is_pretrained", self.step_count > 0)
        self.optimizer.load_state_dict(state["optimizer"])
