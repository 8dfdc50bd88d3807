"""Sparse-reward tasks with vector observations, and a scripted policy for those that have a demonstration."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.robots.simple_envs import CONTACT_RADIUS, CartEnv, StepResult

CART_DIRECTIONS = np.array([[0, 1], [0, -1], [-1, 0], [1, 0]])

# For each item: the consumed ingredients, the required tools and the produced count. Action i produces item i.
RECIPES: dict[str, tuple[dict[str, int], tuple[str, ...], int]] = {
    "log": ({}, (), 1),
    "plank": ({"log": 1}, (), 2),
    "stick": ({"plank": 1}, (), 2),
    "table": ({"plank": 3}, (), 1),
    "wood_pickaxe": ({"plank": 2, "stick": 2}, ("table",), 1),
    "stone": ({}, ("wood_pickaxe",), 1),
    "coal": ({}, ("wood_pickaxe",), 1),
    "stone_pickaxe": ({"stone": 2, "stick": 2}, ("table",), 1),
    "furnace": ({"stone": 4}, ("table",), 1),
    "ore": ({}, ("stone_pickaxe",), 1),
    "ingot": ({"ore": 1, "coal": 1}, ("furnace",), 1),
    "bowl": ({"plank": 2}, ("table",), 1),
    "iron_pickaxe": ({"ingot": 3, "stick": 2}, ("table",), 1),
    "iron_sword": ({"ingot": 2, "stick": 1}, ("table",), 1),
    "shield": ({"ingot": 1, "plank": 4}, ("table",), 1),
}
ITEMS = list(RECIPES)
TARGET_ITEMS = ["iron_pickaxe", "iron_sword", "shield"]
MAX_ITEM_COUNT = 9

# The wall of the room is the rectangle between these corners. It leaves a gap at the top.
WALL_LOW, WALL_HIGH = np.array([0.47, -1.0]), np.array([0.53, 0.7])
POINT_SPEED, GOAL_RADIUS = 0.04, 0.06


class DiscreteCartEnv(CartEnv):
    """``CartEnv`` with four moves."""

    def __init__(self) -> None:
        super().__init__()
        self.action_space = spaces.Discrete(len(CART_DIRECTIONS))

    def step(self, action: np.ndarray) -> StepResult:
        return super().step(CART_DIRECTIONS[int(action)])


def compute_discrete_cart_action(observation: np.ndarray) -> int:
    """Move along the axis with the larger distance to the parcel, then to the goal."""
    cart, parcel, goal = observation.reshape(3, 2)
    target = goal if np.linalg.norm(cart - parcel) < CONTACT_RADIUS else parcel
    return int((CART_DIRECTIONS @ (target - cart)).argmax())


def find_missing_item(item: str, inventory: np.ndarray) -> str | None:
    """Return the first tool or ingredient of ``item`` that ``inventory`` lacks."""
    ingredients, tools, _ = RECIPES[item]
    requirements = dict.fromkeys(tools, 1) | ingredients
    return next((name for name, count in requirements.items() if inventory[ITEMS.index(name)] < count), None)


class CraftingEnv(gym.Env):
    """
    Craft a random target item from a random initial inventory.

    Observation: the item counts, then the one-hot target.

    :param strict: Whether an action outside ``action_masks()`` raises ``ValueError``. Otherwise it has no effect.
    """

    def __init__(self, strict: bool = False) -> None:
        self.strict = strict
        self.observation_space = spaces.Box(0, MAX_ITEM_COUNT, (len(ITEMS) + len(TARGET_ITEMS),), np.float32)
        self.action_space = spaces.Discrete(len(ITEMS))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.inventory = np.zeros(len(ITEMS), int)
        for item in ("log", "plank", "stick", "stone", "coal"):
            self.inventory[ITEMS.index(item)] = self.np_random.integers(3)
        self.target_index = int(self.np_random.integers(len(TARGET_ITEMS)))
        return self._get_observation(), {}

    def action_masks(self) -> np.ndarray:
        return np.array([find_missing_item(item, self.inventory) is None for item in ITEMS])

    def step(self, action: np.ndarray) -> StepResult:
        index = int(action)
        if find_missing_item(ITEMS[index], self.inventory) is None:
            ingredients, _, produced_count = RECIPES[ITEMS[index]]
            for name, count in ingredients.items():
                self.inventory[ITEMS.index(name)] -= count
            self.inventory[index] = min(MAX_ITEM_COUNT, self.inventory[index] + produced_count)
        elif self.strict:
            raise ValueError(f"action {index} ({ITEMS[index]}) is excluded by action_masks()")
        is_success = bool(self.inventory[ITEMS.index(TARGET_ITEMS[self.target_index])])
        return self._get_observation(), float(is_success), is_success, False, {"is_success": is_success}

    def _get_observation(self) -> np.ndarray:
        return np.concatenate([self.inventory, np.eye(len(TARGET_ITEMS))[self.target_index]]).astype(np.float32)


def compute_crafting_action(observation: np.ndarray) -> int:
    """Return the first feasible action in a depth-first expansion of the target's recipe."""
    item = TARGET_ITEMS[observation[len(ITEMS) :].argmax()]
    while (missing_item := find_missing_item(item, observation)) is not None:
        item = missing_item
    return ITEMS.index(item)


def _is_in_wall(position: np.ndarray) -> bool:
    return bool(((position > WALL_LOW) & (position < WALL_HIGH)).all())


class PointRoomEnv(gym.Env):
    """
    A point moves to a goal in a unit square with one wall. A move into the wall has no effect.

    Action: the point's velocity.
    Observation: the positions of the point and the goal, which start at least 0.3 apart.
    """

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, 1, (4,), np.float32)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        while True:
            self.positions = self.np_random.uniform(0.05, 0.95, (2, 2))
            if np.linalg.norm(self.positions[0] - self.positions[1]) > 0.3 and not any(map(_is_in_wall, self.positions)):
                return self.positions.flatten().astype(np.float32), {}

    def step(self, action: np.ndarray) -> StepResult:
        position = np.clip(self.positions[0] + POINT_SPEED * np.clip(action, -1, 1), 0, 1)
        if not _is_in_wall(position):
            self.positions[0] = position
        is_success = bool(np.linalg.norm(self.positions[0] - self.positions[1]) < GOAL_RADIUS)
        return self.positions.flatten().astype(np.float32), float(is_success), is_success, False, {"is_success": is_success}
