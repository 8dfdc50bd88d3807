"""The SB3 and sb3-contrib policies with ``AutoFeatures``. They are classes because RL Zoo may replace ``policy_kwargs``."""

from typing import Any, ClassVar

from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.crossq.policies import CrossQPolicy
from sb3_contrib.qrdqn.policies import QRDQNPolicy
from sb3_contrib.tqc.policies import TQCPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from sb3_pgfdc.policies.features import AutoFeatures


class ObservationHintMixin(BasePolicy):
    """Makes ``predict`` point to ``load_agent`` when it receives an observation without the wrappers of training."""

    def obs_to_tensor(self, observation: Any) -> Any:
        try:
            return super().obs_to_tensor(observation)
        except (AssertionError, LookupError, ValueError) as error:
            raise ValueError(
                f"The policy expects observations in {self.observation_space}, as produced by the wrappers of training. Use "
                f"sb3_pgfdc.load_agent(path): its predict() and make_env() apply these wrappers. ({error})"
            ) from error


class AutoFeaturesMixin(ObservationHintMixin):
    """Makes ``AutoFeatures`` the default features extractor of a policy."""

    n_fourier_features: ClassVar[int] = 0

    def __init_subclass__(cls) -> None:
        # Saved models refer to the public import path.
        if cls.__module__ == __name__:
            cls.__module__ = "sb3_pgfdc"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        defaults: dict[str, Any] = {}
        if "features_extractor_class" not in kwargs:
            defaults = dict(
                features_extractor_class=AutoFeatures,
                features_extractor_kwargs={"waves": self.n_fourier_features},
                normalize_images=False,
            )
        super().__init__(*args, **defaults | kwargs)


class AutoPolicy(AutoFeaturesMixin, ActorCriticPolicy):
    """``ActorCriticPolicy`` with ``AutoFeatures`` and 128 random Fourier features, for PPO, A2C and TRPO."""

    n_fourier_features = 128


def get_grid_defaults() -> dict[str, Any]:
    """Return the arguments by which ``GridPolicy`` differs from SB3's defaults."""
    return dict(net_arch=[64], activation_fn=nn.ReLU, optimizer_kwargs={"eps": 1e-5, "fused": True})


class GridPolicy(AutoFeaturesMixin, ActorCriticPolicy):
    """``ActorCriticPolicy`` with ``AutoFeatures`` and one ReLU layer per head, for categorical grids and pixels."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **get_grid_defaults() | kwargs)


class AutoMaskablePolicy(AutoFeaturesMixin, MaskableActorCriticPolicy):
    """The network of ``AutoPolicy``, for MaskablePPO."""

    n_fourier_features = AutoPolicy.n_fourier_features


class GridMaskablePolicy(AutoFeaturesMixin, MaskableActorCriticPolicy):
    """The network of ``GridPolicy``, for MaskablePPO."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **get_grid_defaults() | kwargs)


class AutoLstmPolicy(AutoFeaturesMixin, RecurrentActorCriticPolicy):
    """``RecurrentActorCriticPolicy`` with ``AutoFeatures``, for RecurrentPPO."""


class AutoDQNPolicy(AutoFeaturesMixin, DQNPolicy):
    """``DQNPolicy`` with ``AutoFeatures``, for DQN."""


class AutoQRDQNPolicy(AutoFeaturesMixin, QRDQNPolicy):
    """``QRDQNPolicy`` with ``AutoFeatures``, for QRDQN."""


class AutoSACPolicy(AutoFeaturesMixin, SACPolicy):
    """``SACPolicy`` with ``AutoFeatures``, for SAC."""


class AutoTQCPolicy(AutoFeaturesMixin, TQCPolicy):
    """``TQCPolicy`` with ``AutoFeatures``, for TQC."""


class AutoTD3Policy(AutoFeaturesMixin, TD3Policy):
    """``TD3Policy`` with ``AutoFeatures``, for TD3 and DDPG."""


class AutoCrossQPolicy(AutoFeaturesMixin, CrossQPolicy):
    """``CrossQPolicy`` with ``AutoFeatures``, for CrossQ."""
