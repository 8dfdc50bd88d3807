"""Checks for configurations in which an intrinsic reward would be lost or misreported."""

import sys
from types import FrameType

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnvWrapper, VecMonitor, VecNormalize

from sb3_pgfdc.common.sb3_compat import SETUP_LEARN_METHOD
from sb3_pgfdc.wrappers.pipeline import iter_vec_wrappers

CALLBACK_METHODS = ("on_step", "on_rollout_start", "on_rollout_end")


def check_model(model: BaseAlgorithm, wrapper: VecEnvWrapper) -> None:
    """Raise ``ValueError`` if ``model`` would ignore the bonus of ``wrapper``, or log it as part of the task's return."""
    wrapper_name, algorithm_name = type(wrapper).__name__, type(model).__name__
    inner_wrappers = list(iter_vec_wrappers(wrapper))
    outer_wrappers = [other for other in iter_vec_wrappers(model.env) if other not in inner_wrappers]
    if not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm):
        raise ValueError(
            f"{algorithm_name} does not learn from step rewards, so it would ignore {wrapper_name}. Use PPO, DQN or SAC."
        )
    if isinstance(model, OffPolicyAlgorithm) and any(isinstance(other, VecNormalize) for other in inner_wrappers):
        raise ValueError(
            f"{algorithm_name} stores the reward from under VecNormalize, so it would lose the bonus. "
            f"Wrap in this order: VecNormalize({wrapper_name}(venv))."
        )
    if any(isinstance(other, VecMonitor) for other in outer_wrappers):
        raise ValueError(
            f"VecMonitor would count the bonus as the task's return. Wrap in this order: {wrapper_name}(VecMonitor(venv))."
        )


def check_caller(wrapper: VecEnvWrapper, root_callback: BaseCallback | None) -> None:
    """
    Raise if ``learn()`` calls ``wrapper`` without ``IntrinsicRewardCallback``.

    Without the callback, only the call stack distinguishes training from evaluation. It affects nothing but this error.

    :param wrapper: Wrapper whose ``reset`` or ``step_wait`` is running
    :param root_callback: Outermost callback of the ``learn()`` call that the wrapper's trainer is attached to
    """
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code.co_name not in ("collect_rollouts", SETUP_LEARN_METHOD, *CALLBACK_METHODS):
        frame = frame.f_back
    if frame is None or frame.f_code.co_name in CALLBACK_METHODS:
        return
    if frame.f_code.co_name == SETUP_LEARN_METHOD:
        check_model(frame.f_locals["self"], wrapper)
    elif root_callback is None or frame.f_locals.get("callback", root_callback) is not root_callback:
        raise RuntimeError(
            f"{type(wrapper).__name__} adds no bonus without its callback. Call learn(..., callback="
            "IntrinsicRewardCallback()), or add `callback: sb3_pgfdc.IntrinsicRewardCallback` to the RL Zoo config."
        )
