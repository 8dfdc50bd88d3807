"""Wrappers for the six exploration rewards that share one constructor."""

from typing import Any, ClassVar

from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv

from sb3_pgfdc.rewards.curiosity import CuriosityReward
from sb3_pgfdc.rewards.disagreement import Disagreement
from sb3_pgfdc.rewards.e3b import E3B
from sb3_pgfdc.rewards.ngu import NGU
from sb3_pgfdc.rewards.pseudo_counts import PseudoCounts
from sb3_pgfdc.rewards.re3 import RE3
from sb3_pgfdc.rewards.ride import RIDE
from sb3_pgfdc.wrappers.intrinsic import VecIntrinsicReward
from sb3_pgfdc.wrappers.named import select_reward_kwargs


class VecCuriosity(VecIntrinsicReward):
    """
    Base class of the wrappers that add one instance of ``reward_class``.

    :param venv: Vectorized environment to wrap
    :param weight: Coefficient of the bonus. ``None`` scales it to the task reward.
    :param features: Dimension of the embedding
    :param learning_rate: Learning rate of the reward's networks
    :param features_extractor_class: Encoder of observations. ``None`` selects one by the observation space.
    :param features_extractor_kwargs: Keyword arguments of ``features_extractor_class``
    :param learn_every: Environment steps between two rounds of updates
    :param n_updates: Gradient steps per round
    :param batch_size: Transitions per gradient step
    :param buffer_size: Number of latest transitions from which batches are sampled
    :param safe_endings: Whether to correct the termination bias of the intrinsic reward
    """

    reward_class: ClassVar[type[CuriosityReward]]

    def __init__(
        self,
        venv: VecEnv,
        *,
        weight: float | None = None,
        features: int = 32,
        learning_rate: float = 1e-3,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        learn_every: int = 2048,
        n_updates: int = 8,
        batch_size: int = 128,
        buffer_size: int = 16_384,
        safe_endings: bool = True,
    ) -> None:
        super().__init__(venv, self.reward_class(**select_reward_kwargs(locals())), safe_endings=safe_endings)


class VecE3B(VecCuriosity):
    """E3B: reward embeddings outside the ellipse fitted to the episode's earlier ones. Arguments: ``VecCuriosity``."""

    reward_class = E3B


class VecPseudoCounts(VecCuriosity):
    """Reward embeddings that have few close neighbors in the episode. Arguments: ``VecCuriosity``."""

    reward_class = PseudoCounts


class VecRIDE(VecCuriosity):
    """RIDE: reward the change of the embedding, discounted by the episodic visit count. Arguments: ``VecCuriosity``."""

    reward_class = RIDE


class VecNGU(VecCuriosity):
    """Never Give Up: reward episodic novelty, multiplied by lifelong novelty. Arguments: ``VecCuriosity``."""

    reward_class = NGU


class VecRE3(VecCuriosity):
    """RE3: reward the distance to the latest ``buffer_size`` observations. Arguments: ``VecCuriosity``."""

    reward_class = RE3


class VecDisagreement(VecCuriosity):
    """Reward the prediction variance of an ensemble of forward models. Arguments: ``VecCuriosity``."""

    reward_class = Disagreement
