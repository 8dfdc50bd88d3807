"""Batches from the demonstrations: their own steps, and a teacher's labels for the agent's observations."""

import math
import pkgutil
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.hashing import hash_observations
from sb3_pgfdc.common.transitions import Obs, Transitions, index_obs
from sb3_pgfdc.training.cloning.trajectories import CloningBatch, TrajectoryBuffer
from sb3_pgfdc.training.hooks import TrainingContext

# The test for a random demonstrator examines this many steps, and requires this many repeated observations.
MAX_TESTED_STEPS = 2000
MIN_REPEAT_COUNT = 20
# Log-likelihood ratio against uniformly random actions, in nats, from which actions count as predictable.
MIN_LOG_LIKELIHOOD_RATIO = 3


class DemoSampler:
    """
    Samples demonstration steps uniformly.

    :param context: Context with demonstrations
    :param mask_size: Number of elements of an action mask, or 0 if cloning uses none
    :ivar action_mask: Demonstrations store no masks, so only the actions that they contain are known to be ever valid
    """

    def __init__(self, context: TrainingContext, mask_size: int) -> None:
        assert context.demo_transitions is not None
        self.transitions, self.pipeline, self.rng = context.demo_transitions, context.pipeline, context.rng
        self.action_mask = np.isin(np.arange(mask_size), self.transitions.acts)
        self._episode_steps = np.concatenate([np.arange(len(episode)) for episode in context.demo_episodes])

    def sample(self, batch_size: int) -> CloningBatch:
        indices = self.rng.integers(len(self.transitions), size=batch_size)
        histories = self.pipeline.gather_histories(self.transitions.obs, indices, self._episode_steps[indices])
        return CloningBatch(*histories, self.transitions.acts[indices], np.tile(self.action_mask, (batch_size, 1)))


class ActionLabeler(Protocol):
    """A teacher that labels observations outside the demonstrations with actions, as in DAgger."""

    def label_actions(self, obs: Obs, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return an action for each raw observation, and a mask of the observations that it can label."""


def build_action_labeler(factory_names: Sequence[str], context: TrainingContext) -> ActionLabeler | None:
    """
    Build the first labeler that applies to the task.

    :param factory_names: Dotted names of functions ``(observation_space, action_space, demos, initial_obs)`` that return
        a labeler or ``None``
    :param context: Context with demonstrations
    """
    for factory in map(pkgutil.resolve_name, factory_names):
        labeler = factory(context.observation_space, context.action_space, context.demo_episodes, context.current_obs)
        if labeler is not None:
            return labeler
    return None


def sample_labeled_batch(
    labeler: ActionLabeler, trajectories: TrajectoryBuffer, action_mask: np.ndarray, batch_size: int, rng: np.random.Generator
) -> CloningBatch:
    """Label ``batch_size`` of the agent's recent observations, and drop those that ``labeler`` cannot label."""
    obs, histories, episode_steps = trajectories.sample_observations(batch_size, rng)
    actions, is_labeled = labeler.label_actions(obs, rng)
    batch = histories, episode_steps, actions, np.tile(action_mask, (batch_size, 1))
    return CloningBatch(*(index_obs(column, is_labeled) for column in batch))


def _compute_log_likelihood_ratio(conditions: Sequence[Hashable], actions: Sequence[int], action_count: int) -> float:
    """Compare uniform guessing with a Krichevsky-Trofimov estimator that predicts each action from its condition."""
    pair_counts: Counter = Counter()
    condition_counts: Counter = Counter()
    log_ratio = 0.0
    for condition, action in zip(conditions, actions, strict=True):
        probability = (pair_counts[condition, action] + 0.5) / (condition_counts[condition] + action_count / 2)
        log_ratio += math.log(action_count * probability)
        pair_counts[condition, action] += 1
        condition_counts[condition] += 1
    return log_ratio


def is_random_demonstration(demos: Transitions, action_space: spaces.Space) -> bool:
    """
    Test whether discrete actions were chosen uniformly at random. Cloning them would only reduce exploration.

    That is assumed if observations repeat often, and yet neither the observation, the previous action nor the overall
    frequencies predict the action.
    """
    if not isinstance(action_space, spaces.Discrete):
        return False
    steps = demos[:MAX_TESTED_STEPS]
    hashes, actions = hash_observations(steps.obs).tolist(), steps.acts.tolist()
    if len(hashes) - len(set(hashes)) < MIN_REPEAT_COUNT:
        return False
    return all(
        _compute_log_likelihood_ratio(conditions, actions, int(action_space.n)) < MIN_LOG_LIKELIHOOD_RATIO
        for conditions in (hashes, [None, *actions[:-1]], [None] * len(actions))
    )
