"""Conversion of the values in an RL Zoo entry to the objects that an SB3 algorithm takes."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from rl_zoo3 import exp_manager
from rl_zoo3.utils import SimpleLinearSchedule
from stable_baselines3.common.noise import ActionNoise, NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.utils import LinearSchedule

from sb3_pgfdc.common.sb3_compat import parse_schedules
from sb3_pgfdc.envs.make import resolve_callable

# The keys of an entry that are not arguments of the algorithm.
ENV_AND_CALLBACK_KEYS = ("n_envs", "monitor_kwargs", "vec_env_wrapper", "normalize", "frame_stack", "callback")
NOISE_CLASSES: dict[str, type[ActionNoise]] = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}


def evaluate_expression(value: Any) -> Any:
    """Evaluate a string such as ``"dict(activation_fn=nn.ReLU)"`` with RL Zoo's names. Other values are unchanged."""
    return eval(value, dict(vars(exp_manager))) if isinstance(value, str) else value


def get_algorithm_kwargs(entry: Mapping[str, Any], action_space: spaces.Space) -> dict[str, Any]:
    """
    Return the arguments of the algorithm's constructor, except ``env``.

    In addition to RL Zoo's syntax, ``policy``, ``activation_fn`` and each key that ends in ``_class`` may be a dotted name,
    at any depth. ``action_noise`` may be a dotted name, or ``{dotted name: kwargs}``.

    :param entry: An entry of an RL Zoo config
    :param action_space: The env's action space
    """
    kwargs = parse_schedules({key: value for key, value in entry.items() if key not in ENV_AND_CALLBACK_KEYS})
    for key, value in kwargs.items():
        if isinstance(value, SimpleLinearSchedule):
            # RL Zoo's schedule becomes negative if the last rollout ends after total_timesteps. SB3's stops at 0.
            kwargs[key] = LinearSchedule(value.initial_value, 0.0, end_fraction=1.0)
    for key in {"policy_kwargs", "replay_buffer_kwargs"} & set(kwargs):
        kwargs[key] = evaluate_expression(kwargs[key])
    kwargs = _import_classes(kwargs)
    if "replay_buffer_class" in kwargs:
        kwargs["replay_buffer_class"] = evaluate_expression(kwargs["replay_buffer_class"])
    if isinstance(kwargs.get("train_freq"), list):
        kwargs["train_freq"] = tuple(kwargs["train_freq"])

    noise_type, noise_std = kwargs.pop("noise_type", None), kwargs.pop("noise_std", None)
    if noise_type is not None:
        if noise_type not in NOISE_CLASSES or noise_std is None:
            raise ValueError(
                f"`noise_type` must be in {list(NOISE_CLASSES)}, with a `noise_std`, got {noise_type!r} and {noise_std}."
            )
        kwargs["action_noise"] = _create_noise(NOISE_CLASSES[noise_type], {"mean": 0.0, "sigma": noise_std}, action_space)
    elif isinstance(spec := kwargs.get("action_noise"), str | dict):
        name, noise_kwargs = next(iter(spec.items())) if isinstance(spec, dict) else (spec, {})
        kwargs["action_noise"] = _create_noise(resolve_callable(name, "action noise"), noise_kwargs, action_space)
    return kwargs


def _import_classes(kwargs: Mapping[Any, Any]) -> dict[str, Any]:
    imported = {}
    for key, value in kwargs.items():
        is_class_key = key in ("policy", "activation_fn") or str(key).endswith("_class")
        if is_class_key and isinstance(value, str) and "." in value:
            value = resolve_callable(value, key)
        imported[key] = _import_classes(value) if isinstance(value, dict) else value
    return imported


def _create_noise(noise_class: type[ActionNoise], kwargs: Mapping[str, Any], action_space: spaces.Space) -> ActionNoise:
    """Broadcast ``mean`` and ``sigma`` to the action's shape, and pass ``action_space`` to a class that takes it."""
    if not isinstance(action_space, spaces.Box):
        raise ValueError(f"Action noise requires a Box action space, got {action_space}.")
    env_kwargs: dict[str, Any] = {key: np.zeros(action_space.shape) + kwargs[key] for key in {"mean", "sigma"} & set(kwargs)}
    if "action_space" in inspect.signature(noise_class).parameters:
        env_kwargs["action_space"] = action_space
    return noise_class(**dict(kwargs) | env_kwargs)
