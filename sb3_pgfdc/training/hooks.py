"""The interface through which behavior cloning, replay of demonstrations and teachers take part in training."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pgfdc.common.transitions import Obs, TrainingStep, Transitions
from sb3_pgfdc.demos.episode import Episode
from sb3_pgfdc.training.episodes import EpisodeTracker
from sb3_pgfdc.wrappers.intrinsic import VecIntrinsicReward
from sb3_pgfdc.wrappers.pipeline import ObservationPipeline


@dataclass(frozen=True, eq=False)
class TrainingContext:
    """
    What hooks are built from. Observations are raw: not normalized, stacked or transposed by a ``VecEnv`` wrapper.

    :param model: Model in training
    :param wrapper: Wrapper whose steps the hooks receive. Its options are ``rewards``, ``cloning`` (a ``CloningConfig``,
        or ``None`` if disabled), ``clone_last``, ``replay_demos`` and ``demo_batch_fraction``.
    :param pipeline: Conversion of raw observations to those that the policy receives
    :param observation_space: Space of the raw observations
    :param action_space: Action space of the environment
    :param demo_episodes: Demonstrations, validated against both spaces. Empty if there are none.
    :param demo_transitions: The steps of ``demo_episodes``, with rewards of zero. ``None`` if there are none.
    :param episode_tracker: Returns and success rate of the latest training episodes
    :param rng: Generator seeded from the model's seed, shared by the trainer and all hooks
    """

    model: BaseAlgorithm
    wrapper: VecIntrinsicReward
    pipeline: ObservationPipeline
    observation_space: spaces.Space
    action_space: spaces.Space
    demo_episodes: list[Episode]
    demo_transitions: Transitions | None
    episode_tracker: EpisodeTracker
    rng: np.random.Generator

    @property
    def n_envs(self) -> int:
        return self.wrapper.num_envs

    @property
    def current_obs(self) -> Obs:
        """Latest observation of each environment. Before the first step, these are the initial observations."""
        return self.wrapper.raw_obs


class TrainingHook:
    """
    Receives the events of training. Every method does nothing by default.

    A hook is built once per model and environment. Each ``learn()`` then calls ``load_state_dict`` or
    ``on_demos_changed`` (if either applies), ``on_training_start``, the events of the rollouts, and ``on_training_end``.

    :cvar name: Key of the hook's state in a checkpoint, and prefix of its log keys
    :cvar replaces: Names of the default hooks (``"cloning"``, ``"replay"``) that are not built beside this one
    """

    name: ClassVar[str]
    replaces: ClassVar[tuple[str, ...]] = ()

    def on_demos_changed(self) -> None:
        """Discard what depends on the demonstrations: the model was last trained with different ones."""

    def on_training_start(self) -> None:
        """Prepare for a call of ``learn()``. The environments have been reset, and the state has been loaded."""

    def on_rollout_start(self) -> dict[str, float]:
        """
        Run the updates that are due. This is the only event in which the policy's parameters may change.

        :return: Values to log under ``name``
        """
        return {}

    def on_step(self, step: TrainingStep) -> None:
        """Process one training step, before the algorithm stores it. Evaluation steps are not reported."""

    def on_algorithm_step(self, new_obs: Obs, actions: np.ndarray) -> None:
        """
        Process the same step as the algorithm sees it, outside all wrappers.

        :param new_obs: Observations that the outermost wrapper returned
        :param actions: Actions that the algorithm passed to the outermost wrapper
        """

    def on_interruption(self) -> None:
        """Discard the running episodes: the environments were reset, or stepped by code other than the algorithm."""

    def on_training_end(self) -> None:
        """Release what ``on_training_start`` acquired. If ``learn()`` raises, this is delayed until its next call."""

    def state_dict(self) -> dict[str, Any] | None:
        """Return the state to store in the model's zip, or ``None``. It must load with ``weights_only=True``."""
        return None

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the result of ``state_dict``. Called only if it was stored with the same demonstrations."""


@runtime_checkable
class TrainingHookProvider(Protocol):
    """A policy that adds hooks of its own. They receive each event after the default hooks."""

    def make_training_hooks(self, context: TrainingContext) -> list[TrainingHook]:
        """Build the hooks for ``context.wrapper``. Called once for each reward wrapper of the model's environment."""
