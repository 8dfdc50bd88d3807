"""Replay of demonstrations in off-policy algorithms."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_pgfdc.common.goals import compute_goal_rewards, reward_depends_on_info
from sb3_pgfdc.common.transitions import TrainingStep, index_obs, is_finite
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.training.hooks import TrainingContext, TrainingHook
from sb3_pgfdc.training.replay_buffer import DemoReplayBuffer, add_episode, get_agent_buffer
from sb3_pgfdc.training.reward_pattern import RewardPattern
from sb3_pgfdc.wrappers.intrinsic import DEFAULT_DEMO_BATCH_FRACTION
from sb3_pgfdc.wrappers.pipeline import ObservationPipeline

# If no step reward has been found after this many steps, the demonstrations without rewards are reported as unused.
PATTERN_WARNING_STEPS = 1000


def _get_reward_function(venv: VecEnv) -> Callable[..., Any]:
    """Return the task's ``compute_reward``, bypassing the wrappers that add a bonus to it."""
    return lambda *args: venv.unwrapped.env_method("compute_reward", *args, indices=0)[0]


def get_demo_rewards(demo: Episode, venv: VecEnv) -> np.ndarray:
    """Return the stored rewards of ``demo``, or else those of a goal env's ``compute_reward``. Unknown ones are NaN."""
    if demo.rews is not None and is_finite(demo.rews):
        return demo.rews
    rewards = np.full(len(demo), math.nan)
    if venv.has_attr("compute_reward"):
        goal_rewards = compute_goal_rewards(_get_reward_function(venv), index_obs(demo.obs, slice(1, None)))
        if goal_rewards is not None:
            known_count = len(demo) if demo.has_final_obs else len(demo) - 1
            rewards[:known_count] = goal_rewards[:known_count]
    return rewards


def _make_empty_buffer(model: Any, demos: Sequence[Episode]) -> ReplayBuffer:
    """Create a buffer with room for ``demos`` that samples like the agent's: with its n-step returns or goal relabeling."""
    agent_buffer = get_agent_buffer(model)
    # With one spare row the position never wraps around, which HER would take for an episode of length 0.
    args = (sum(map(len, demos)) + 1, model.observation_space, model.action_space)
    if isinstance(agent_buffer, NStepReplayBuffer):
        return NStepReplayBuffer(*args, device=model.device, n_steps=agent_buffer.n_steps, gamma=agent_buffer.gamma)
    # Demonstrations have no infos, so they cannot be relabeled if compute_reward reads them.
    if isinstance(agent_buffer, HerReplayBuffer) and not reward_depends_on_info(_get_reward_function(model.env), demos[0].obs):
        return HerReplayBuffer(
            *args,
            env=model.env,
            device=model.device,
            n_sampled_goal=agent_buffer.n_sampled_goal,
            goal_selection_strategy=agent_buffer.goal_selection_strategy,
        )
    buffer_class = DictReplayBuffer if isinstance(model.observation_space, spaces.Dict) else ReplayBuffer
    return buffer_class(*args, device=model.device)


def build_demo_buffer(
    model: OffPolicyAlgorithm, demos: Sequence[Episode], demo_rewards: Sequence[np.ndarray]
) -> ReplayBuffer | None:
    """
    Store demonstrations in the form in which ``model`` stores its own transitions.

    :param model: Model whose wrappers, action scale and type of replay buffer apply
    :param demos: Episodes with raw observations
    :param demo_rewards: Rewards of each episode. If only the last is NaN, that step is omitted; for any other, the episode.
    :return: ``None`` if no step is usable
    """
    assert model.env is not None
    buffer, pipeline = _make_empty_buffer(model, demos), ObservationPipeline(model.env)
    for demo, rewards in zip(demos, demo_rewards, strict=True):
        if np.isnan(rewards[:-1]).any():
            continue
        # If the highest reward repeats at the end, the episode continued after its success until a time limit.
        repeats_success_reward = len(rewards) > 1 and rewards[-1] == rewards[-2] > rewards.min()
        is_truncated = bool(not demo.terminal or repeats_success_reward)
        needs_final_obs = is_truncated or isinstance(buffer, HerReplayBuffer)
        if np.isnan(rewards[-1]) or (needs_final_obs and not demo.has_final_obs):
            rewards, is_truncated = rewards[:-1], True
        # Replay buffers hold the observations from under VecNormalize.
        obs = pipeline.transform_episode(demo.obs, pipeline.unnormalized_depth)
        actions = model.policy.scale_action(demo.acts) if isinstance(model.action_space, spaces.Box) else demo.acts
        add_episode(buffer, obs, actions, rewards, is_truncated)
    return buffer if buffer.size() else None


def add_demos_to_replay(
    model: OffPolicyAlgorithm,
    demos: Sequence[Episode],
    demo_batch_fraction: float = DEFAULT_DEMO_BATCH_FRACTION,
    demo_rewards: Sequence[np.ndarray] | None = None,
) -> DemoReplayBuffer:
    """
    Wrap the replay buffer of ``model`` in a ``DemoReplayBuffer``, replacing any demonstrations added before.

    :param model: Off-policy model with an environment
    :param demos: Episodes with raw observations
    :param demo_batch_fraction: Fraction of each batch that is sampled from ``demos``
    :param demo_rewards: Rewards of each episode. ``None`` uses ``get_demo_rewards``.
    :return: The new ``model.replay_buffer``
    """
    assert model.env is not None
    if demo_rewards is None:
        demo_rewards = [get_demo_rewards(demo, model.env) for demo in demos]
    demo_buffer = build_demo_buffer(model, demos, demo_rewards) if demos else None
    model.replay_buffer = DemoReplayBuffer(get_agent_buffer(model), demo_buffer, demo_batch_fraction, model.gamma)
    return model.replay_buffer


class DemoReplayHook(TrainingHook):
    """
    Adds the demonstrations to the batches of an off-policy algorithm, and infers the rewards that they lack.

    :param context: Model, environment and demonstrations
    """

    name = "replay"

    @staticmethod
    def is_enabled(context: TrainingContext) -> bool:
        """A replay buffer class that handles demonstrations itself opts out with ``stores_demonstrations = True``."""
        buffer = get_agent_buffer(context.model)
        is_supported = buffer is not None and not getattr(buffer, "stores_demonstrations", False)
        return bool(context.wrapper.replay_demos and context.demo_episodes and is_supported)

    def __init__(self, context: TrainingContext) -> None:
        self.model: Any = context.model
        self.demos, self.demo_batch_fraction = context.demo_episodes, context.wrapper.demo_batch_fraction
        self._known_rewards = [get_demo_rewards(demo, context.wrapper) for demo in self.demos]
        self.reward_pattern = None if all(map(is_finite, self._known_rewards)) else RewardPattern()
        self._unlabeled_count = sum(not is_finite(rewards[:-1]) for rewards in self._known_rewards)
        self._inferred_rewards: dict[str, float] = {}
        self._has_warned = False

    def on_training_start(self) -> None:
        self._add_demos()

    def on_step(self, step: TrainingStep) -> None:
        if self.reward_pattern is not None:
            self.reward_pattern.add_step(step)

    def on_rollout_start(self) -> dict[str, float]:
        if self._get_inferred_rewards() != self._inferred_rewards:
            self._add_demos()
        self._warn_if_unlabeled()
        return {"demo_steps": self.buffer.demo_step_count, **self._inferred_rewards}

    def _get_inferred_rewards(self) -> dict[str, float]:
        if (pattern := self.reward_pattern) is None:
            return {}
        rewards = {"inferred_step_reward": pattern.step_reward, "inferred_success_reward": pattern.success_reward}
        return {key: reward for key, reward in rewards.items() if not math.isnan(reward)}

    def _add_demos(self) -> None:
        self._inferred_rewards, demo_rewards = self._get_inferred_rewards(), self._known_rewards
        if self.reward_pattern is not None:
            demo_rewards = [
                np.where(np.isnan(rewards), self.reward_pattern.label_rewards(demo), rewards)
                for demo, rewards in zip(self.demos, self._known_rewards, strict=True)
            ]
        self.buffer = add_demos_to_replay(self.model, self.demos, self.demo_batch_fraction, demo_rewards)
        if self._inferred_rewards:
            values = ", ".join(f"{key}={reward:g}" for key, reward in self._inferred_rewards.items())
            self.model.logger.info(f"Missing rewards of the demonstrations are inferred from the agent's steps: {values}.")

    def _warn_if_unlabeled(self) -> None:
        pattern = self.reward_pattern
        if pattern is None or self._has_warned or not self._unlabeled_count:
            return
        if pattern.step_count >= PATTERN_WARNING_STEPS and math.isnan(pattern.step_reward):
            self._has_warned = True
            warnings.warn(
                f"{self._unlabeled_count} of {len(self.demos)} demonstrations are not in the replay buffer: they have no "
                "rewards, and the task has no constant step reward to label them with. Save them with their rewards.",
                stacklevel=2,
            )

    def state_dict(self) -> dict[str, Any] | None:
        return None if self.reward_pattern is None else {"reward_pattern": self.reward_pattern.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.reward_pattern is not None:
            self.reward_pattern.load_state_dict(state["reward_pattern"])
