"""One wrapper for each built-in reward, and the combinations PGfDC and PGfDC+."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv

from sb3_pgfdc.rewards.base import Reward
from sb3_pgfdc.rewards.constant import Constant
from sb3_pgfdc.rewards.crw import CRW
from sb3_pgfdc.rewards.discriminator import Discriminator
from sb3_pgfdc.rewards.effects import Effects
from sb3_pgfdc.rewards.icm import ICM
from sb3_pgfdc.rewards.milestones import Milestones
from sb3_pgfdc.rewards.novelty import Novelty
from sb3_pgfdc.rewards.relations.reward import Relations
from sb3_pgfdc.rewards.rnd import RND
from sb3_pgfdc.wrappers.cloning_config import CloningOption
from sb3_pgfdc.wrappers.intrinsic import DEFAULT_DEMO_BATCH_FRACTION, VecIntrinsicReward


def select_reward_kwargs(arguments: dict[str, Any], *excluded_names: str) -> dict[str, Any]:
    """Select, from the ``locals()`` of a wrapper's constructor, the arguments that it forwards to its reward."""
    wrapper_names = ("self", "__class__", "venv", "demos", "safe_endings", *excluded_names)
    return {name: value for name, value in arguments.items() if name not in wrapper_names}


class VecDiscriminator(VecIntrinsicReward):
    """
    Adversarial imitation reward for transitions that resemble ``demos``. See ``Discriminator``.

    :param venv: Vectorized environment to wrap
    :param demos: Any source accepted by ``load_demonstrations``
    :param weight: Coefficient of the bonus. ``None`` scales it to the task reward.
    :param nonnegative: Whether to use a bonus that is never negative, in place of the PGfDC paper's ``log D``
    :param learning_rate: Learning rate of the reward's networks
    :param features_extractor_class: Encoder of observations. ``None`` selects one by the observation space.
    :param features_extractor_kwargs: Keyword arguments of ``features_extractor_class``
    :param learn_every: Environment steps between two rounds of updates
    :param n_updates: Gradient steps per round
    :param batch_size: Transitions per gradient step
    :param buffer_size: Number of latest transitions from which batches are sampled
    :param safe_endings: Whether to correct the termination bias of the intrinsic reward
    """

    def __init__(
        self,
        venv: VecEnv,
        demos: Any = None,
        *,
        weight: float | None = None,
        nonnegative: bool = True,
        learning_rate: float = 1e-3,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        learn_every: int = 2048,
        n_updates: int = 8,
        batch_size: int = 128,
        buffer_size: int = 16_384,
        safe_endings: bool = True,
    ) -> None:
        super().__init__(venv, Discriminator(**select_reward_kwargs(locals())), demos=demos, safe_endings=safe_endings)


class VecICM(VecIntrinsicReward):
    """
    Intrinsic Curiosity Module: reward the prediction error of a forward model. See ``ICM``.

    :param venv: Vectorized environment to wrap
    :param weight: Coefficient of the bonus. ``None`` scales it to the task reward.
    :param beta: Weight of the forward loss in the training loss
    :param learning_rate: Learning rate of the reward's networks
    :param features_extractor_class: Encoder of observations. ``None`` selects one by the observation space.
    :param features_extractor_kwargs: Keyword arguments of ``features_extractor_class``
    :param learn_every: Environment steps between two rounds of updates
    :param n_updates: Gradient steps per round
    :param batch_size: Transitions per gradient step
    :param buffer_size: Number of latest transitions from which batches are sampled
    :param safe_endings: Whether to correct the termination bias of the intrinsic reward
    """

    def __init__(
        self,
        venv: VecEnv,
        *,
        weight: float | None = None,
        beta: float = 0.01,
        learning_rate: float = 1e-3,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        learn_every: int = 2048,
        n_updates: int = 8,
        batch_size: int = 128,
        buffer_size: int = 16_384,
        safe_endings: bool = True,
    ) -> None:
        super().__init__(venv, ICM(**select_reward_kwargs(locals())), safe_endings=safe_endings)


class VecCRW(VecIntrinsicReward):
    """
    Reward the loss of a contrastive random walk. See ``CRW``.

    :param venv: Vectorized environment to wrap
    :param weight: Coefficient of the bonus. ``None`` scales it to the task reward.
    :param features: Dimension of the embedding
    :param temperature: Temperature of the softmax over similarities
    :param restart_threshold: Loss below which the encoder is reinitialized
    :param learning_rate: Learning rate of the reward's networks
    :param dropout: Dropout probability of the encoder
    :param scale_inputs: Whether to scale vector observations to about [-1, 1]
    :param paper_encoder: Whether to use the encoder of the CRW paper
    :param features_extractor_class: Encoder of observations. ``None`` selects one by the observation space.
    :param features_extractor_kwargs: Keyword arguments of ``features_extractor_class``
    :param learn_every: Environment steps between two rounds of updates
    :param n_updates: Gradient steps per round
    :param batch_size: Transitions per gradient step
    :param buffer_size: Number of latest transitions from which batches are sampled
    :param safe_endings: Whether to correct the termination bias of the intrinsic reward
    """

    def __init__(
        self,
        venv: VecEnv,
        *,
        weight: float | None = None,
        features: int = 64,
        temperature: float = 1.0,
        restart_threshold: float = 5e-3,
        learning_rate: float = 3e-5,
        dropout: float = 0.3,
        scale_inputs: bool = True,
        paper_encoder: bool = False,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        learn_every: int = 16,
        n_updates: int = 1,
        batch_size: int = 128,
        buffer_size: int = 100_000,
        safe_endings: bool = True,
    ) -> None:
        super().__init__(venv, CRW(**select_reward_kwargs(locals())), safe_endings=safe_endings)


class VecRND(VecIntrinsicReward):
    """
    Random Network Distillation: reward observations that are unfamiliar to a predictor. See ``RND``.

    :param venv: Vectorized environment to wrap
    :param weight: Coefficient of the bonus. ``None`` scales it to the task reward.
    :param features: Dimension of the embedding
    :param learning_rate: Learning rate of the reward's networks
    :param scale_inputs: Whether to scale vector observations to about [-1, 1]
    :param features_extractor_class: Encoder of observations. ``None`` selects one by the observation space.
    :param features_extractor_kwargs: Keyword arguments of ``features_extractor_class``
    :param learn_every: Environment steps between two rounds of updates
    :param n_updates: Gradient steps per round
    :param batch_size: Transitions per gradient step
    :param buffer_size: Number of latest transitions from which batches are sampled
    :param safe_endings: Whether to correct the termination bias of the intrinsic reward
    """

    def __init__(
        self,
        venv: VecEnv,
        *,
        weight: float | None = None,
        features: int = 64,
        learning_rate: float = 1e-3,
        scale_inputs: bool = True,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        learn_every: int = 256,
        n_updates: int = 2,
        batch_size: int = 128,
        buffer_size: int = 16_384,
        safe_endings: bool = True,
    ) -> None:
        super().__init__(venv, RND(**select_reward_kwargs(locals())), safe_endings=safe_endings)


class VecEpisodicNovelty(VecIntrinsicReward):
    """
    Reward the first visit to an observation in each episode. See ``Novelty``.

    :param venv: Vectorized environment to wrap
    :param weight: Reward per first visit. ``None`` scales it to the task reward.
    :param safe_endings: Whether to correct the termination bias of the intrinsic reward
    """

    def __init__(self, venv: VecEnv, *, weight: float | None = None, safe_endings: bool = True) -> None:
        super().__init__(venv, Novelty(weight), safe_endings=safe_endings)


class VecMilestones(VecIntrinsicReward):
    """
    Subgoal reward for events that are frequent in ``demos`` and rare for the agent. See ``Milestones``.

    :param venv: Vectorized environment to wrap
    :param demos: Any source accepted by ``load_demonstrations``
    :param weight: Maximum reward per episode. ``None`` scales it to the task reward.
    :param safe_endings: Whether to correct the termination bias of the intrinsic reward
    """

    def __init__(self, venv: VecEnv, demos: Any = None, *, weight: float | None = None, safe_endings: bool = True) -> None:
        super().__init__(venv, Milestones(weight), demos=demos, safe_endings=safe_endings)


class VecRelations(VecIntrinsicReward):
    """
    Potential-based shaping by the differences of observation elements that ``demos`` brings to zero. See ``Relations``.

    :param venv: Vectorized environment with vector observations
    :param demos: Any source accepted by ``load_demonstrations``. The first episode is used.
    :param weight: Factor of the potential. The default suits a task reward of 1 for success.
    """

    def __init__(self, venv: VecEnv, demos: Any = None, *, weight: float = 0.3) -> None:
        super().__init__(venv, Relations(weight), demos=demos, safe_endings=False)


class VecConstant(VecIntrinsicReward):
    """
    Add a constant at every step, as a control for curiosity rewards.

    :param venv: Vectorized environment to wrap
    :param weight: Reward per step
    :param safe_endings: Whether to correct the termination bias of the intrinsic reward
    """

    def __init__(self, venv: VecEnv, *, weight: float = 0.01, safe_endings: bool = True) -> None:
        super().__init__(venv, Constant(weight), safe_endings=safe_endings)


class VecPGfDC(VecIntrinsicReward):
    """
    Policy Gradient from Demonstration and Curiosity (Chen and Xu): the sum of ``Discriminator`` and ``ICM``.

    :param venv: Vectorized environment to wrap
    :param demos: Any source accepted by ``load_demonstrations``
    :param demo_weight: The paper's lambda_d. ``None`` scales it to the task reward.
    :param curiosity_weight: The paper's lambda_c. ``None`` scales it to the task reward.
    :param nonnegative: See ``Discriminator``. The paper's ``log D`` requires this and ``safe_endings`` to be ``False``.
    :param learning_rate: Learning rate. This and the following arguments apply to both rewards.
    :param features_extractor_class: Encoder of observations. ``None`` selects one by the observation space.
    :param features_extractor_kwargs: Keyword arguments of ``features_extractor_class``
    :param learn_every: Environment steps between two rounds of updates
    :param n_updates: Gradient steps per round
    :param batch_size: Transitions per gradient step
    :param buffer_size: Number of latest transitions from which batches are sampled
    :param safe_endings: Whether to correct the termination bias of the intrinsic reward
    """

    def __init__(
        self,
        venv: VecEnv,
        demos: Any = None,
        *,
        demo_weight: float | None = None,
        curiosity_weight: float | None = None,
        nonnegative: bool = True,
        learning_rate: float = 1e-3,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        learn_every: int = 2048,
        n_updates: int = 8,
        batch_size: int = 128,
        buffer_size: int = 16_384,
        safe_endings: bool = True,
    ) -> None:
        shared_kwargs = select_reward_kwargs(locals(), "demo_weight", "curiosity_weight", "nonnegative")
        discriminator = Discriminator(demo_weight, nonnegative=nonnegative, **shared_kwargs)
        curiosity = ICM(curiosity_weight, **shared_kwargs)
        if curiosity.uses_auto_weight:
            curiosity.weight = Discriminator.auto_weight / 10  # The paper's ratio of the two weights.
        super().__init__(venv, discriminator, curiosity, demos=demos, safe_endings=safe_endings)


class VecPGfDCPlus(VecIntrinsicReward):
    """
    PGfDC+: intrinsic rewards combined with behavior cloning and self-imitation learning.

    .. note::
        Pass ``IntrinsicRewardCallback`` to ``learn()``. Outside training, rewards are returned unchanged.

    :param venv: Vectorized environment to wrap
    :param demos: Any source accepted by ``load_demonstrations``. ``None`` disables the milestone reward.
    :param milestone_weight: Maximum milestone reward per episode. ``None`` scales it to the task reward; 0 disables it.
    :param novelty_weight: Reward for the first visit to an observation in an episode. ``None`` scales it to the task
        reward; 0 disables it.
    :param effects: Whether to reward ``Discrete`` actions that rarely change the observation. ``None`` enables this
        only if ``demos`` is ``None``.
    :param cloning: Whether to run behavior cloning on ``demos`` and on the agent's high-return episodes. A
        ``CloningConfig``, or a dict of its options, enables it with other hyperparameters.
    :param clone_last: Number of final steps to clone from each such episode. ``None`` sets no extra limit.
    :param replay_demos: Whether an off-policy algorithm also samples ``demos``. Their rewards come from the file, else
        from ``compute_reward``, else from the step reward and success reward observed in training.
    :param demo_batch_fraction: Fraction of each replay batch that ``replay_demos`` takes from ``demos``
    :param safe_endings: Whether to correct the termination bias of the intrinsic rewards
    """

    def __init__(
        self,
        venv: VecEnv,
        demos: Any = None,
        *,
        milestone_weight: float | None = None,
        novelty_weight: float | None = None,
        effects: bool | None = None,
        cloning: CloningOption = True,
        clone_last: int | None = None,
        replay_demos: bool = True,
        demo_batch_fraction: float = DEFAULT_DEMO_BATCH_FRACTION,
        safe_endings: bool = True,
    ) -> None:
        candidates = Milestones(0 if demos is None else milestone_weight), Novelty(novelty_weight)
        rewards: list[Reward] = [reward for reward in candidates if reward.weight]
        uses_effects = demos is None if effects is None else effects
        if uses_effects and isinstance(venv.action_space, spaces.Discrete):
            rewards.append(Effects())
        super().__init__(
            venv,
            *rewards,
            demos=demos,
            safe_endings=safe_endings,
            cloning=cloning,
            clone_last=clone_last,
            replay_demos=replay_demos,
            demo_batch_fraction=demo_batch_fraction,
        )
