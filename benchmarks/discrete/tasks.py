"""Importing this module registers the tasks. Each has a reward of 1 on success and 0 otherwise, and reports ``is_success``."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym

from benchmarks.discrete import grid_envs, screen_envs, vector_envs

# For each env id: the class, its arguments, the time limit, and the demonstrator as a function of the env and the observation.
TASKS: dict[str, tuple[type[gym.Env], dict[str, Any], int, Callable[[Any, Any], Any] | None]] = {
    "CartDiscrete-v0": (vector_envs.DiscreteCartEnv, {}, 200, lambda _, obs: vector_envs.compute_discrete_cart_action(obs)),
    "Crafting-v0": (vector_envs.CraftingEnv, {}, 70, lambda _, obs: vector_envs.compute_crafting_action(obs)),
    "CraftingStrict-v0": (
        vector_envs.CraftingEnv,
        {"strict": True},
        70,
        lambda _, obs: vector_envs.compute_crafting_action(obs),
    ),
    "PixelKeyDoor-v0": (grid_envs.PixelKeyDoorEnv, {}, 50, lambda _, obs: grid_envs.compute_key_door_action(obs)),
    "OrderedVisits-v0": (grid_envs.OrderedVisitsEnv, {}, 120, lambda _, obs: grid_envs.compute_visit_action(obs)),
    "Paddle-v0": (screen_envs.PaddleEnv, {}, 200, lambda env, _: screen_envs.compute_paddle_action(env)),
    "PixelCart-v0": (screen_envs.PixelCartEnv, {}, 150, lambda env, _: screen_envs.compute_pixel_cart_action(env)),
    "PointRoom-v0": (vector_envs.PointRoomEnv, {}, 150, None),
}

for env_id, (env_class, kwargs, max_episode_steps, _) in TASKS.items():
    gym.register(env_id, f"{env_class.__module__}:{env_class.__name__}", max_episode_steps=max_episode_steps, kwargs=kwargs)
