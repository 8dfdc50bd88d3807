"""Computes the bonuses of one wrapper, updates its rewards, and passes the events of training to the hooks."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_pgfdc.common.hashing import compute_checksum
from sb3_pgfdc.common.spaces import get_leaf_spaces
from sb3_pgfdc.common.success_heuristic import SuccessHeuristic
from sb3_pgfdc.common.transitions import Obs, RingBuffer, TrainingStep, Transitions, check_finite, concatenate_transitions
from sb3_pgfdc.demos.episode import Episode, episodes_to_transitions
from sb3_pgfdc.demos.validation import load_and_validate_demos
from sb3_pgfdc.envs.registry import get_space_adapter
from sb3_pgfdc.rewards.base import Task
from sb3_pgfdc.training.bonuses import BonusCombiner
from sb3_pgfdc.training.deferred_bonuses import DeferredBonusWriter, can_defer_bonuses
from sb3_pgfdc.training.episodes import EpisodeTracker
from sb3_pgfdc.training.hook_factory import build_hooks
from sb3_pgfdc.training.hooks import TrainingContext
from sb3_pgfdc.training.learners import RewardLearner, SubprocessRewardLearner
from sb3_pgfdc.training.phases import RolloutPhaseTracker
from sb3_pgfdc.training.replay_buffer import get_agent_buffer
from sb3_pgfdc.wrappers.intrinsic import VecIntrinsicReward
from sb3_pgfdc.wrappers.pipeline import ObservationPipeline, iter_vec_wrappers

# Deferred steps are scored once they reach either size. Larger batches are no faster, and their activations take memory.
MAX_SCORED_ROWS = 1024
MAX_SCORED_OBSERVATION_ELEMENTS = 2**21


class Trainer:
    """
    Sets up the rewards and hooks of one wrapper for one model. It is the wrapper's ``StepProcessor``.

    Updates of the rewards are scheduled by environment steps, because a rollout can have 4 steps or 4,000.

    :param wrapper: Reward wrapper in the environment of ``model``
    :param model: Model in training
    :param name: Key of the trainer's own state in a checkpoint
    :param reward_names: Key of each of ``wrapper.rewards`` in checkpoints and logs
    :param rng: Generator seeded from the model's seed
    """

    def __init__(
        self, wrapper: VecIntrinsicReward, model: BaseAlgorithm, name: str, reward_names: list[str], rng: np.random.Generator
    ) -> None:
        assert model.env is not None
        self.model, self.env, self.wrapper, self.name, self.rng = model, model.env, wrapper, name, rng
        self.rewards = dict(zip(reward_names, wrapper.rewards, strict=True))
        observation_space, action_space, n_envs = wrapper.pipeline.raw_space, wrapper.action_space, wrapper.num_envs
        self._adapter = get_space_adapter(observation_space)
        demos = self._load_demos()
        demo_transitions = episodes_to_transitions(demos) if demos else None
        reward_demos = self._convert_for_rewards(demo_transitions) if demo_transitions else None
        self._demo_checksum = compute_checksum(reward_demos.obs, reward_demos.acts) if reward_demos else 0

        self.task = Task(
            self._adapter.get_reward_space(observation_space), action_space, n_envs, reward_demos, model.device, rng
        )
        # With a forked generator, the policy draws the same random numbers with and without the wrapper.
        with th.random.fork_rng(devices=[]):
            th.default_generator.manual_seed(int(rng.integers(2**63)))
            for reward in wrapper.rewards:
                reward.setup(self.task)

        self.phase_tracker = RolloutPhaseTracker(model)
        self.episode_tracker = EpisodeTracker(SuccessHeuristic(demo.outcome for demo in demos if demo.outcome), n_envs)
        self.bonus_combiner = BonusCombiner(wrapper.rewards, n_envs, model.gamma, wrapper.safe_endings)  # type: ignore[attr-defined]
        self.bonus_info_key = f"{name}_bonus"
        self.last_step: TrainingStep | None = None
        self._stores_bonus_in_info = False
        self._bonus_writer: DeferredBonusWriter | None = None
        # Per step that has not been scored: its transitions, the reward scale and the success rate.
        self._unscored_steps: list[tuple[Transitions, float, float]] = []
        self._unwritten_bonuses: list[np.ndarray] = []
        observation_size = sum(math.prod(space.shape or ()) for space in get_leaf_spaces(self.task.observation_space))
        self._max_unscored_steps = min(MAX_SCORED_ROWS, MAX_SCORED_OBSERVATION_ELEMENTS / observation_size) / n_envs

        # Per reward: the number of steps that it has scored, and that number at its last round of updates.
        self.step_counts = dict.fromkeys(reward_names, 0)
        self._last_update_steps = dict.fromkeys(reward_names, 0)
        buffer_sizes = [reward.buffer_size for reward in wrapper.rewards if reward.is_trainable]
        self.transition_buffer = RingBuffer(max(buffer_sizes, default=0))
        self._learners: dict[str, RewardLearner] = {}

        pipeline = ObservationPipeline(model.env)
        context = TrainingContext(
            model, wrapper, pipeline, observation_space, action_space, demos, demo_transitions, self.episode_tracker, rng
        )
        self.hooks = build_hooks(context)
        self._is_training = False

    @property
    def root_callback(self) -> BaseCallback | None:
        return self.phase_tracker.root_callback

    @property
    def is_collecting(self) -> bool:
        return self.phase_tracker.is_collecting

    def _load_demos(self) -> list[Episode]:
        wrapper, adapter = self.wrapper, self._adapter
        if wrapper.demos is None:
            return []
        recorded_space = adapter.get_reward_space(wrapper.pipeline.raw_space)
        initial_obs = adapter.get_reward_observation(wrapper.raw_obs)
        episodes = load_and_validate_demos(wrapper.demos, recorded_space, wrapper.action_space, initial_obs)
        return [adapter.convert_episode(episode) for episode in episodes]

    def _convert_for_rewards(self, batch: Transitions) -> Transitions:
        convert = self._adapter.get_reward_observation
        return Transitions(convert(batch.obs), batch.acts, convert(batch.next_obs), *batch.get_columns()[3:])

    def start_training(self, asynchronous: bool, score_rollouts: bool) -> None:
        """Start the learners and the hooks. The arguments are those of ``IntrinsicRewardCallback``."""
        self.end_training()  # A previous learn() may have raised.
        self._is_training = True
        defers_bonuses = score_rollouts and can_defer_bonuses(self.model, self.wrapper)
        self._bonus_writer = DeferredBonusWriter(self.model, self.wrapper) if defers_bonuses else None
        # HER recomputes the reward of a relabeled step, and restores its bonus from the stored info.
        replay_buffer = get_agent_buffer(self.model)
        self._stores_bonus_in_info = isinstance(replay_buffer, HerReplayBuffer) and bool(self.rewards)
        if self._stores_bonus_in_info:
            replay_buffer.copy_info_dict = True
        for hook in self.hooks.values():
            hook.on_training_start()
        for name, reward in self.rewards.items():
            if reward.is_trainable:
                seed = int(self.rng.integers(2**63))
                self._learners[name] = SubprocessRewardLearner(reward, seed) if asynchronous else RewardLearner(reward)
        for learner in self._learners.values():
            learner.collect_results(wait=True)

    def end_training(self) -> None:
        if not self._is_training:
            return
        self._is_training = False
        self.phase_tracker.end_training()
        self._flush_deferred_bonuses()
        while self._learners:
            self._learners.popitem()[1].close()
        for hook in self.hooks.values():
            hook.on_training_end()

    def start_rollout(self, root_callback: BaseCallback | None) -> dict[str, float]:
        """Run the updates of the hooks, and return the values to log."""
        logs = {f"{name}/{key}": value for name, hook in self.hooks.items() for key, value in hook.on_rollout_start().items()}
        self.phase_tracker.start_rollout(root_callback)
        return logs

    def interrupt_episodes(self) -> None:
        self.phase_tracker.mark_external_step()
        self._flush_deferred_bonuses()
        self.last_step = None
        for hook in self.hooks.values():
            hook.on_interruption()

    def process_step(
        self, obs: Obs, actions: np.ndarray, next_obs: Obs, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict]
    ) -> np.ndarray | None:
        """Process one raw training step, and return the bonus of each environment, or ``None`` if it is deferred."""
        check_finite(next_obs, "an observation of the env")
        check_finite(rewards, "a reward of the env")
        tracker = self.episode_tracker
        if self.last_step is None:
            tracker.reset()
            self.bonus_combiner.reset()
        terminated = dones.copy()
        for env_index in dones.nonzero()[0].tolist():
            terminated[env_index] = not infos[env_index].get("TimeLimit.truncated", False)
        episode_steps, episode_returns, succeeded = tracker.add_step(rewards, dones, terminated, infos)
        batch = Transitions(obs, actions, next_obs, rewards, dones, terminated, succeeded)

        bonuses = None
        self._unscored_steps.append((self._convert_for_rewards(batch), tracker.reward_scale, tracker.success_rate))
        if self._bonus_writer is None:
            bonuses = self._score_steps()[0]
            if self._stores_bonus_in_info:
                for info, bonus in zip(infos, bonuses.tolist(), strict=True):
                    info[self.bonus_info_key] = bonus
        else:
            self._bonus_writer.start_step()
            if len(self._unscored_steps) >= self._max_unscored_steps:
                self._score_deferred_steps()
        for name in self.step_counts:
            self.step_counts[name] += len(batch)

        self.last_step = TrainingStep(
            batch, episode_steps, episode_returns, self._get_subgoal_probabilities(), tracker.success_rate, bonuses, infos
        )
        for hook in self.hooks.values():
            hook.on_step(self.last_step)
        return bonuses

    def _score_steps(self) -> np.ndarray:
        """Return the bonuses of the unscored steps, and store their transitions for the updates of the rewards."""
        batches, reward_scales, success_rates = zip(*self._unscored_steps, strict=True)
        batch, self._unscored_steps = concatenate_transitions(batches), []
        bonuses = self.bonus_combiner.compute_bonuses(batch, reward_scales, success_rates)
        if self._learners:
            self.transition_buffer.add(*batch.get_columns())
        return bonuses

    def _score_deferred_steps(self) -> None:
        if self._unscored_steps:
            self._unwritten_bonuses.append(self._score_steps())

    def _flush_deferred_bonuses(self) -> None:
        """Bring the rewards and an outer ``VecNormalize`` to the state that they have if no bonus is deferred."""
        self._score_deferred_steps()
        bonuses, self._unwritten_bonuses = self._unwritten_bonuses, []
        if self._bonus_writer is not None and bonuses:
            self._bonus_writer.add_bonuses(np.concatenate(bonuses))

    def _get_subgoal_probabilities(self) -> np.ndarray | None:
        by_reward = [reward.get_subgoal_probabilities() for reward in self.rewards.values()]
        available = [probabilities for probabilities in by_reward if probabilities is not None]
        return np.max(available, 0) if available else None

    def finish_algorithm_step(self, new_obs: Obs, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray) -> None:
        """Process the result of a step once it has passed through the outer wrappers and reached the algorithm."""
        if self.is_collecting:
            for hook in self.hooks.values():
                hook.on_algorithm_step(new_obs, actions)
        self.phase_tracker.mark_algorithm_step(new_obs)
        if self._bonus_writer is not None and self._bonus_writer.is_step_running:
            self._bonus_writer.finish_step(rewards, dones)
            if self._bonus_writer.is_last_step:
                self._flush_deferred_bonuses()
                self._bonus_writer.write_rollout(rewards)

    def update_rewards(self) -> Iterator[tuple[str, float]]:
        """Run the rounds of updates that are due, and yield the keys and values to log."""
        for name, learner in self._learners.items():
            reward, buffer = learner.reward, self.transition_buffer
            due_rounds = (self.step_counts[name] - self._last_update_steps[name]) // reward.learn_every
            logs = learner.collect_results()
            if due_rounds and not learner.is_busy:
                self._score_deferred_steps()  # The update must not affect the bonuses of earlier steps.
            if due_rounds and not learner.is_busy and len(buffer):
                # One step of many environments can make several rounds due. Rounds missed while busy are skipped.
                max_rounds = -(-self.task.n_envs // reward.learn_every)
                update_count = min(due_rounds, max_rounds) * reward.n_updates
                self._last_update_steps[name] += due_rounds * reward.learn_every
                samples = (buffer.sample(reward.batch_size, self.rng, reward.buffer_size) for _ in range(update_count))
                learner.submit_batches([Transitions(*columns) for columns in samples])
                logs += learner.collect_results()
            yield from ((f"{name}/{key}", value) for log in logs for key, value in log.items())

    def state_dict(self) -> dict[str, Any]:
        self._score_deferred_steps()
        state: dict[str, Any] = {
            name: {"steps": self.step_counts[name], "learned": self._last_update_steps[name], "reward": reward.state_dict()}
            for name, reward in self.rewards.items()
        }
        state[self.name] = {
            "demos": self._demo_checksum,
            "worth": float(self.episode_tracker.success_heuristic.reward_scale),
            "peak": float(self.bonus_combiner.limiter.peak_episode_bonus),
        }
        return state | {name: hook_state for name, hook in self.hooks.items() if (hook_state := hook.state_dict()) is not None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore ``state``. If it was stored with other demonstrations, only the rewards that use none are restored."""
        has_same_demos = self._has_same_demos(state)
        for name, reward in self.rewards.items():
            if name in state and (has_same_demos or not reward.needs_demos):
                self.step_counts[name], self._last_update_steps[name] = state[name]["steps"], state[name]["learned"]
                try:
                    reward.load_state_dict(state[name]["reward"])
                except RuntimeError as error:
                    raise ValueError(
                        f"The saved {name} reward has other sizes than the wrapper's. Use the same arguments as before."
                    ) from error
        if has_same_demos and self.name in state:
            heuristic = self.episode_tracker.success_heuristic
            heuristic.reward_scale = max(heuristic.reward_scale, state[self.name]["worth"])
            self.bonus_combiner.limiter.peak_episode_bonus = state[self.name]["peak"]
        for name, hook in self.hooks.items():
            if not has_same_demos:
                hook.on_demos_changed()
            elif name in state:
                hook.load_state_dict(state[name])

    def _has_same_demos(self, state: dict[str, Any]) -> bool:
        if self.name in state:
            return state[self.name]["demos"] == self._demo_checksum
        # A state of release 0.1.0 has no checksum, but its milestones list the events of the demonstrations.
        if "milestones" in state and "milestones" in self.rewards:
            return np.array_equal(state["milestones"]["reward"]["codes"], self.rewards["milestones"].state_dict()["codes"])
        return True


def get_trainers(venv: VecEnv | None) -> list[Trainer]:
    """Return the trainers that are attached to the wrappers of ``venv``, outermost first."""
    wrappers = [wrapper for wrapper in iter_vec_wrappers(venv) if isinstance(wrapper, VecIntrinsicReward)]
    return [wrapper.trainer for wrapper in wrappers if isinstance(wrapper.trainer, Trainer)]
