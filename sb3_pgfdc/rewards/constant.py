"""A constant bonus, as the control condition for curiosity rewards."""

import numpy as np

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.rewards.base import Reward


class Constant(Reward):
    """
    Scores 1 at every step. A clipped bonus that performs no better than this one only shifts the reward.

    See ``Reward`` for the parameters.
    """

    name = "constant"

    def score(self, batch: Transitions) -> np.ndarray:
        return np.ones(len(batch))
