"""The subgoal reward that PGfDC+ derives from demonstrations."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.rewards.base import Reward, Task, update_success_rate
from sb3_pgfdc.rewards.counting.events import MAX_ACTIONS, DiscreteTransitions, compute_event_rewards, count_demo_events

# Number of environment steps between two updates of the event weights.
WEIGHT_UPDATE_INTERVAL = 512
# A step with a higher score is a subgoal for self-imitation.
MIN_SUBGOAL_SCORE = 0.03


class Milestones(Reward):
    """
    Rewards events that are frequent in the demonstrations and rare for the agent, such as picking up a key.

    An event is the change of one element of the discretized observation under one action. An episode collects each event
    at most as often as the average demonstration contains it, and a total score of at most 1. The score is annealed by
    the success rate.

    :param weight: Maximum bonus per episode. ``None`` scales it to the task reward.
    """

    name = "milestones"
    state_keys: ClassVar = {
        "event_codes": "codes",
        "event_counts": "counts",
        "event_weights": "weights",
        "step_count": "steps",
        "success_rate": "solved",
    }
    needs_demos = True
    auto_weight = 1.0

    def __init__(self, weight: float | None = None) -> None:
        super().__init__(weight)

    def setup(self, task: Task) -> None:
        assert task.demos is not None
        self.task = task
        self.visit_tracker = task.visit_tracker
        self.event_codes, demo_counts = count_demo_events(task.demos, self._discretize_transitions)
        self.demo_event_rates = demo_counts / len(task.demos)
        self.event_quotas = (demo_counts / task.demos.dones.sum()).astype(np.float32)
        self.event_counts = np.zeros(len(self.event_codes), np.int64)
        self.event_weights = np.zeros(len(self.event_codes))
        self.step_count = 0
        self.success_rate = 0.0
        self.reset()

    def reset(self) -> None:
        self.visit_tracker.reset()
        self.remaining_quotas = np.tile(self.event_quotas, (self.task.n_envs, 1))
        self.episode_scores, self.latest_scores, self.remaining_scores = np.zeros((3, self.task.n_envs))

    @property
    def has_reliable_counts(self) -> bool:
        """Whether the agent has taken enough steps to distinguish rare events from common ones."""
        return self.step_count > WEIGHT_UPDATE_INTERVAL

    def _get_action_ids(self, batch: Transitions) -> np.ndarray:
        # Other action spaces have too many values to distinguish events by.
        is_discrete = isinstance(self.task.action_space, spaces.Discrete)
        return batch.acts.astype(np.int64) % MAX_ACTIONS if is_discrete else np.zeros(len(batch), np.int64)

    def _discretize_transitions(self, batch: Transitions) -> DiscreteTransitions:
        discretizer = self.visit_tracker.discretizer
        return discretizer.discretize(batch.obs), self._get_action_ids(batch), discretizer.discretize(batch.next_obs)

    def _update_event_weights(self) -> None:
        """Weight each event by the log ratio of its rates in the demonstrations and for the agent, with a total of 1."""
        log_ratios = np.log(self.demo_event_rates * self.step_count / (self.event_counts + 1)).clip(0)
        self.event_weights = log_ratios / max(log_ratios @ self.event_quotas, 1e-9)

    def score(self, batch: Transitions) -> np.ndarray:
        tracker = self.visit_tracker
        tracker.update(batch)
        transitions = tracker.discrete_obs, self._get_action_ids(batch), tracker.discrete_next_obs
        event_rewards = compute_event_rewards(
            self.event_codes, self.event_counts, self.event_weights, self.remaining_quotas, transitions, tracker.is_first_visit
        )
        # The weights change during an episode, so their normalization alone does not limit the total to 1.
        self.latest_scores = np.minimum(event_rewards, 1 - self.episode_scores)
        self.episode_scores += self.latest_scores
        self.remaining_scores = 1 - self.episode_scores

        self.step_count += len(batch)
        if not self.has_reliable_counts or self.step_count % WEIGHT_UPDATE_INTERVAL < len(batch):
            self._update_event_weights()
        self.success_rate = update_success_rate(self.success_rate, batch)
        for env_index in batch.dones.nonzero()[0]:
            self.remaining_quotas[env_index], self.episode_scores[env_index] = self.event_quotas, 0
        return self.latest_scores * (1 - self.success_rate)

    def get_remaining_score(self) -> np.ndarray:
        return self.remaining_scores * (1 - self.success_rate)

    def get_subgoal_probabilities(self) -> np.ndarray:
        return (self.latest_scores > MIN_SUBGOAL_SCORE) * self.has_reliable_counts * (1 - self.success_rate)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Counts and weights are valid only for the events that they were collected for.
        if np.array_equal(state["codes"], self.event_codes):
            super().load_state_dict(state)
