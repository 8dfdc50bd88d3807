"""The intrinsic reward of Never Give Up (NGU, Badia et al., arXiv 2002.06038)."""

from typing import ClassVar

import torch as th

from sb3_pgfdc.common.transitions import Transitions
from sb3_pgfdc.networks.layers import RunningStandardizer
from sb3_pgfdc.rewards.base import Task
from sb3_pgfdc.rewards.pseudo_counts import PseudoCounts
from sb3_pgfdc.rewards.rnd import RND

MAX_LIFELONG_MULTIPLIER = 5


class NGU(PseudoCounts):
    """
    Scores ``PseudoCounts`` times ``clip(1 + z, 1, 5)``, where z is the standardized prediction error of RND.

    See ``CuriosityReward`` for the parameters.
    """

    name = "ngu"
    scores_rollouts = True
    state_keys: ClassVar = PseudoCounts.state_keys | {"rnd": "rnd", "error_standardizer": "standardize"}

    def setup(self, task: Task) -> None:
        super().setup(task)
        self.rnd = RND(
            learning_rate=self.learning_rate,
            features_extractor_class=self.encoder_factory.extractor_class,
            features_extractor_kwargs=self.encoder_factory.extractor_kwargs,
        )
        self.rnd.setup(task)
        self.error_standardizer = RunningStandardizer(1).to(task.device)

    def score(self, batch: Transitions) -> th.Tensor:
        standard_scores = []
        for (errors,) in self.task.split_steps(self.rnd.compute_errors(batch)[:, None]):
            self.error_standardizer.update(errors)
            standard_scores.append(self.error_standardizer(errors))
        lifelong_multipliers = (1 + th.cat(standard_scores).flatten()).clamp(1, MAX_LIFELONG_MULTIPLIER)
        return super().score(batch) * lifelong_multipliers

    def learn(self, batch: Transitions) -> dict[str, float]:
        return super().learn(batch) | {"rnd_loss": self.rnd.learn(batch)["loss"]}
