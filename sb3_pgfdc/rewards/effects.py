"""An action-effectiveness bonus, after DoWhaM (Seurin et al., "Don't Do What Doesn't Matter", 2021)."""

from typing import ClassVar

import numpy as np
from gymnasium import spaces

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.rewards.base import Reward, Task, update_success_rate

# An action is rarely effective if it changes the observation in less than this fraction of its uses.
RARE_EFFECT_RATE = 0.25
# Number of uses from which the effect rate of an action is considered reliable.
MIN_ACTION_COUNT = 200
MAX_REWARDED_EFFECTS = 8


class Effects(Reward):
    """
    Rewards a ``Discrete`` action that rarely changes the observation, such as opening a door, when it leads to a new one.

    Within an episode, each distinct change is rewarded once, and the n-th change of an action is scaled by ``1 / sqrt(n)``,
    up to ``n = 8``. The score is annealed by the success rate.

    :param weight: Multiplier of the score. ``None`` scales it to the task reward.
    """

    name = "effects"
    state_keys: ClassVar = {"action_counts": "tries", "effect_counts": "effects", "success_rate": "solved"}
    auto_weight = 0.04

    def __init__(self, weight: float | None = None) -> None:
        super().__init__(weight)

    def setup(self, task: Task) -> None:
        if not isinstance(task.action_space, spaces.Discrete):
            raise ValueError(f"Effects needs Discrete actions, got {task.action_space}. Use VecEpisodicNovelty.")
        self.visit_tracker, self.success_rate = task.visit_tracker, 0.0
        self.action_counts, self.effect_counts = np.zeros((2, task.action_space.n))
        # The (action, change) pairs that were rewarded in the current episode of each environment.
        self.rewarded_effects: list[list[tuple[int, bytes]]] = [[] for _ in range(task.n_envs)]

    def reset(self) -> None:
        self.visit_tracker.reset()
        for effects in self.rewarded_effects:
            effects.clear()

    def score(self, batch: Transitions) -> np.ndarray:
        self.visit_tracker.update(batch)
        actions, changes = batch.acts.astype(int).ravel(), self.visit_tracker.get_changes()
        self.action_counts += np.bincount(actions, minlength=len(self.action_counts))
        self.effect_counts += np.bincount(actions, weights=changes.any(1), minlength=len(self.action_counts))
        rarity = np.log(RARE_EFFECT_RATE * (self.action_counts + 1) / (self.effect_counts + 1))
        rarity *= self.action_counts >= MIN_ACTION_COUNT

        self.latest_scores = np.zeros(len(batch))
        for env_index in np.flatnonzero(self.visit_tracker.is_first_visit & (rarity[actions] > 0)):
            action, rewarded_effects = actions[env_index], self.rewarded_effects[env_index]
            effect = action, changes[env_index].tobytes()
            effect_number = sum(rewarded_action == action for rewarded_action, _ in rewarded_effects) + 1
            if effect not in rewarded_effects and effect_number <= MAX_REWARDED_EFFECTS:
                rewarded_effects.append(effect)
                self.latest_scores[env_index] = rarity[action] / effect_number**0.5 * (1 - self.success_rate)

        self.success_rate = update_success_rate(self.success_rate, batch)
        for env_index in batch.dones.nonzero()[0]:
            self.rewarded_effects[env_index].clear()
        return self.latest_scores

    def get_subgoal_probabilities(self) -> np.ndarray:
        return self.latest_scores.clip(0, 1)
