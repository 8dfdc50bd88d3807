"""Behavior cloning on the demonstrations alone, before the first environment step."""

from collections.abc import Callable

import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_pgfdc.common.sb3_compat import get_update_count
from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.policies.features import ObservationStatisticsUpdater
from sb3_pgfdc.training.cloning.trajectories import CloningBatch
from sb3_pgfdc.wrappers.cloning_config import CloningConfig
from sb3_pgfdc.wrappers.pipeline import ObservationPipeline

# Limits the initial loss in the stopping criterion. A policy from another task starts far above an untrained one.
MAX_INITIAL_LOSS = 2.0
# The loss has reached a plateau if its sum over a window exceeds this fraction of the previous window's.
PLATEAU_LOSS_RATIO = 0.9
# An input whose standard deviation is below this fraction of the largest one is treated as constant.
MIN_RELATIVE_STD = 0.02


def fit_input_scale(model: BaseAlgorithm, pipeline: ObservationPipeline, batch: CloningBatch) -> None:
    """Fit the observation statistics to ``batch``. Initial observations alone underestimate the range of the inputs."""
    pipeline.update_normalization(batch.histories, batch.episode_steps)
    obs = pipeline.transform_histories(batch.histories, batch.episode_steps)
    ObservationStatisticsUpdater(model.policy).update_extractors(obs)
    _rescale_first_layers(model, obs)


def _is_untrained(layer: nn.Linear) -> bool:
    """SB3 initializes biases to zero, and torch initializes all parameters within ``1 / sqrt(in_features)``."""
    return not layer.bias.any() or max(layer.weight.abs().max(), layer.bias.abs().max()) <= layer.in_features**-0.5


@th.no_grad()
def _rescale_first_layers(model: BaseAlgorithm, obs: Obs) -> None:
    """
    Fold the standardization of ``obs`` into the initial weights of an ``MlpPolicy`` that has no other normalization.

    MountainCar's velocity, for example, is too small for an MLP to learn its sign within thousands of updates.
    """
    policy, space = model.policy, model.observation_space
    has_flat_inputs = policy.features_extractor_class is FlattenExtractor and isinstance(space, spaces.Box)
    if not has_flat_inputs or get_update_count(model) or model.get_vec_normalize_env() is not None:
        return
    inputs = preprocess_obs(th.as_tensor(obs, device=policy.device), space, policy.normalize_images).flatten(1)  # type: ignore[union-attr]
    std = inputs.std(0)
    # An input that is constant in the demonstrations may still vary for the agent.
    std = th.where(std > MIN_RELATIVE_STD * std.max(), std, std.max() if std.any() else 1)
    for module in policy.modules():
        first_layer = module[0] if isinstance(module, nn.Sequential) and len(module) else None
        if isinstance(first_layer, nn.Linear) and first_layer.in_features == len(std) and _is_untrained(first_layer):
            first_layer.weight.div_(std)
            first_layer.bias.sub_(first_layer.weight @ inputs.mean(0))


def run_pretraining(run_update: Callable[[], float], config: CloningConfig) -> list[float]:
    """
    Repeat an update until the loss is low, stops decreasing, or ``config.max_pretraining_updates`` is reached.

    :param run_update: Takes one gradient step and returns its loss
    :param config: Hyperparameters
    :return: Loss of each update
    """
    losses, window = [run_update()], config.plateau_window_updates
    target_loss = config.pretraining_loss_ratio * min(losses[0], MAX_INITIAL_LOSS)
    while len(losses) < config.max_pretraining_updates and losses[-1] > target_loss:
        losses.append(run_update())
        if len(losses) % (2 * window) == 0 and sum(losses[-window:]) > PLATEAU_LOSS_RATIO * sum(losses[-2 * window : -window]):
            break
    return losses
