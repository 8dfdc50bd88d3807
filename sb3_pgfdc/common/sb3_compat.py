"""Every use of a private name of Stable-Baselines3 or RL Zoo, so that an upgrade of either affects one module."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    import torch as th
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.policies import BasePolicy
    from stable_baselines3.common.vec_env import VecNormalize

# The method of an algorithm that resets the environment, before any callback starts.
SETUP_LEARN_METHOD = "_setup_learn"


def get_last_obs(model: BaseAlgorithm) -> Any:
    """Return the batch of observations from which ``model`` selects its next actions. It is not a copy."""
    return model._last_obs


def get_saved_last_obs(data: Mapping[str, Any]) -> tuple[Any, Any]:
    """
    Return the last observations of a saved model, as the policy received them and from under ``VecNormalize``.

    :param data: Attributes of the model, as ``load_from_zip_file`` returns them
    :return: Both batches. Either is ``None`` if the model did not store it.
    """
    return data.get("_last_obs"), data.get("_last_original_obs")


def get_update_count(model: BaseAlgorithm) -> int:
    """Return the number of updates that the algorithm has made, which SB3 logs as ``train/n_updates``."""
    return model._n_updates


def get_progress_remaining(model: BaseAlgorithm) -> float:
    """Return the argument of the model's schedules, which decreases from 1 to 0 during ``learn()``."""
    return max(model._current_progress_remaining, 0)


def predict_action_tensor(policy: BasePolicy, obs: Any, deterministic: bool = True) -> th.Tensor:
    """Return the policy's actions for a batch of tensors, with gradients, and before any unscaling or clipping."""
    return policy._predict(obs, deterministic=deterministic)


def update_reward_statistics(normalizer: VecNormalize, rewards: np.ndarray) -> None:
    """Add the ``rewards`` of one step to the discounted returns of ``normalizer``, and those to its statistics."""
    normalizer._update_reward(rewards)


def parse_schedules(hyperparams: dict[str, Any]) -> dict[str, Any]:
    """Replace values such as ``"lin_0.001"`` with schedules, in place, as RL Zoo does. Return ``hyperparams``."""
    from rl_zoo3.exp_manager import ExperimentManager  # Slow to import, and needed by few callers.

    return ExperimentManager._preprocess_schedules(hyperparams)
