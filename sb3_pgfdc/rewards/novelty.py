"""Episodic novelty."""

import numpy as np

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.rewards.base import Reward, Task


class Novelty(Reward):
    """
    Scores 1 for the first visit to an observation within an episode. Continuous values and pixels are discretized first.

    :param weight: Bonus for a first visit. ``None`` scales it to the task reward.
    """

    name = "novelty"
    auto_weight = 0.004

    def __init__(self, weight: float | None = None) -> None:
        super().__init__(weight)

    def setup(self, task: Task) -> None:
        self.visit_tracker = task.visit_tracker

    def reset(self) -> None:
        self.visit_tracker.reset()

    def score(self, batch: Transitions) -> np.ndarray:
        self.visit_tracker.update(batch)
        return self.visit_tracker.is_first_visit.astype(np.float32)
