"""
Sparse-reward control tasks that need no physics engine, and a scripted policy for each. Importing this module registers them.

Each has a random initial state, gives a reward of 1 on success and 0 otherwise, and reports ``info["is_success"]``.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

StepResult = tuple[np.ndarray, float, bool, bool, dict[str, Any]]

MAX_EPISODE_STEPS = 150

LINK_LENGTHS = np.array([0.4, 0.35, 0.25])
JOINT_STEP = 0.08  # Radians per step at an action of 1.
GRASP_RADIUS = 0.06
GOAL_RADIUS = 0.06

ARENA_SIZE = 4.0
LIDAR_ANGLES = np.radians([-90, -55, -25, 0, 25, 55, 90])
LIDAR_RANGE = 1.5
ROBOT_RADIUS = 0.1

CONTACT_RADIUS = 0.03
# The observation is ``positions.flatten()[order] * scale + offset``. Each entry is (order, scale, offset).
CART_ENCODINGS = {
    "pairs": (np.arange(6), np.ones(6), np.zeros(6)),
    # All x coordinates, then all y coordinates.
    "split_axes": (np.array([0, 2, 4, 1, 3, 5]), np.ones(6), np.zeros(6)),
    # The cart in [-1, 1], the parcel and the goal in [0, 1].
    "mixed_scale": (np.arange(6), np.array([2.0, 2, 1, 1, 1, 1]), np.array([-1.0, -1, 0, 0, 0, 0])),
}


def compute_fingertip(joint_angles: np.ndarray) -> np.ndarray:
    link_angles = np.cumsum(joint_angles)
    return np.array([LINK_LENGTHS @ np.cos(link_angles), LINK_LENGTHS @ np.sin(link_angles)])


def compute_jacobian(joint_angles: np.ndarray) -> np.ndarray:
    link_angles = np.cumsum(joint_angles)
    link_derivatives = LINK_LENGTHS * np.array([-np.sin(link_angles), np.cos(link_angles)])
    return np.cumsum(link_derivatives[:, ::-1], axis=1)[:, ::-1]


class PlanarArmEnv(gym.Env):
    """
    A 3-link arm grasps an object and releases it at a goal.

    Action: 3 joint velocities and the gripper (closed if positive).
    Observation: 3 joint angles, then (x, y) of the fingertip, the object and the goal.
    """

    def __init__(self) -> None:
        high = np.array([np.pi] * 3 + [1.0] * 6, np.float32)
        self.observation_space = spaces.Box(-high, high)
        self.action_space = spaces.Box(-1, 1, (4,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.joint_angles = np.array([0.6, 1.0, 1.0]) + self.np_random.uniform(-0.3, 0.3, 3)
        self.object_position = self._sample_position()
        self.goal_position = self._sample_position()
        while np.linalg.norm(self.goal_position - self.object_position) < 0.25:
            self.goal_position = self._sample_position()
        return self._get_observation(), {}

    def step(self, action: np.ndarray) -> StepResult:
        action = np.clip(action, -1, 1)
        distance = np.linalg.norm(compute_fingertip(self.joint_angles) - self.object_position)
        is_grasped = action[3] > 0 and distance < GRASP_RADIUS
        self.joint_angles = np.clip(self.joint_angles + JOINT_STEP * action[:3], -np.pi, np.pi)
        if is_grasped:
            self.object_position = compute_fingertip(self.joint_angles)
        is_success = bool(not is_grasped and np.linalg.norm(self.object_position - self.goal_position) < GOAL_RADIUS)
        return self._get_observation(), float(is_success), is_success, False, {"is_success": is_success}

    def _sample_position(self) -> np.ndarray:
        radius, angle = self.np_random.uniform([0.4, 0.3], [0.85, np.pi - 0.3])
        return radius * np.array([np.cos(angle), np.sin(angle)])

    def _get_observation(self) -> np.ndarray:
        parts = [self.joint_angles, compute_fingertip(self.joint_angles), self.object_position, self.goal_position]
        return np.concatenate(parts).astype(np.float32)


def compute_arm_action(observation: np.ndarray) -> np.ndarray:
    """Return a damped least-squares inverse-kinematics action."""
    joint_angles, fingertip, object_position, goal_position = np.split(observation, [3, 5, 7])
    if np.linalg.norm(object_position - goal_position) < GOAL_RADIUS / 2:
        return np.array([0, 0, 0, -1], np.float32)
    is_near_object = np.linalg.norm(fingertip - object_position) < GRASP_RADIUS / 2
    error = (goal_position if is_near_object else object_position) - fingertip
    error *= min(1.0, 0.04 / (np.linalg.norm(error) + 1e-9))
    jacobian = compute_jacobian(joint_angles)
    velocity = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 1e-3 * np.eye(2), error) / JOINT_STEP
    velocity /= max(1.0, np.abs(velocity).max())
    return np.append(velocity, 1.0 if is_near_object else -1.0).astype(np.float32)


class DifferentialDriveEnv(gym.Env):
    """
    A robot drives to a goal behind a circular obstacle. A collision terminates the episode.

    Action: forward speed and turn rate.
    Observation: x, y, cos and sin of the heading, goal x, goal y, and 7 lidar distances.
    """

    def __init__(self) -> None:
        low = np.array([0, 0, -1, -1, 0, 0] + [0] * len(LIDAR_ANGLES), np.float32)
        high = np.array([ARENA_SIZE] * 2 + [1, 1] + [ARENA_SIZE] * 2 + [LIDAR_RANGE] * len(LIDAR_ANGLES), np.float32)
        self.observation_space = spaces.Box(low, high)
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position, self.goal_position = self.np_random.uniform(0.3, ARENA_SIZE - 0.3, (2, 2))
        while np.linalg.norm(self.position - self.goal_position) < 2.2:
            self.position, self.goal_position = self.np_random.uniform(0.3, ARENA_SIZE - 0.3, (2, 2))
        self.obstacle_position = (self.position + self.goal_position) / 2 + self.np_random.uniform(-0.2, 0.2, 2)
        self.obstacle_radius = self.np_random.uniform(0.25, 0.45)
        self.heading = self.np_random.uniform(-np.pi, np.pi)
        return self._get_observation(), {}

    def step(self, action: np.ndarray) -> StepResult:
        speed, turn_rate = np.clip(action, -1, 1)
        self.heading += 0.25 * turn_rate
        displacement = 0.08 * speed * np.array([np.cos(self.heading), np.sin(self.heading)])
        self.position = np.clip(self.position + displacement, 0, ARENA_SIZE)
        has_collided = bool(np.linalg.norm(self.position - self.obstacle_position) < self.obstacle_radius + ROBOT_RADIUS)
        is_success = bool(np.linalg.norm(self.position - self.goal_position) < 0.2)
        return self._get_observation(), float(is_success), is_success or has_collided, False, {"is_success": is_success}

    def _scan_lidar(self) -> np.ndarray:
        angles = self.heading + LIDAR_ANGLES
        offset = self.obstacle_position - self.position
        projection = np.cos(angles) * offset[0] + np.sin(angles) * offset[1]
        discriminant = projection**2 - offset @ offset + self.obstacle_radius**2
        distances = projection - np.sqrt(np.maximum(discriminant, 0))
        return np.clip(np.where((discriminant > 0) & (projection > 0), distances, LIDAR_RANGE), 0, LIDAR_RANGE)

    def _get_observation(self) -> np.ndarray:
        heading = [np.cos(self.heading), np.sin(self.heading)]
        return np.concatenate([self.position, heading, self.goal_position, self._scan_lidar()]).astype(np.float32)


def compute_drive_action(observation: np.ndarray) -> np.ndarray:
    """Turn towards the goal, or tangentially to the obstacle if the lidar detects it in between."""
    position, (cosine, sine), goal_position, distances = np.split(observation, [2, 4, 6])
    offset = goal_position - position
    bearing = np.arctan2(cosine * offset[1] - sine * offset[0], cosine * offset[0] + sine * offset[1])
    nearest_index = distances.argmin()
    if distances[nearest_index] < min(0.7, np.linalg.norm(offset)):
        obstacle_bearing = LIDAR_ANGLES[nearest_index]
        clearance_angle = np.interp(distances[nearest_index], [0.15, 0.7], [1.8, 0.8])
        if abs(bearing - obstacle_bearing) < clearance_angle:
            side = -np.sign(obstacle_bearing) if obstacle_bearing else (1.0 if bearing > 0 else -1.0)
            bearing = obstacle_bearing + side * clearance_angle
    return np.array([max(0.0, np.cos(bearing)), np.clip(2.5 * bearing, -1, 1)], np.float32)


class CartEnv(gym.Env):
    """
    A cart picks up a parcel on contact and carries it to a goal.

    Action: the cart's velocity.
    Observation: the positions of the cart, the parcel and the goal.

    :param encoding: Order and units of the observation, as a key of ``CART_ENCODINGS``
    """

    def __init__(self, encoding: str = "pairs") -> None:
        self.order, self.scale, self.offset = CART_ENCODINGS[encoding]
        self.observation_space = spaces.Box(self._encode_positions(np.zeros((3, 2))), self._encode_positions(np.ones((3, 2))))
        self.action_space = spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.positions = self.np_random.uniform(0.1, 0.9, (3, 2))
        return self._encode_positions(self.positions), {}

    def step(self, action: np.ndarray) -> StepResult:
        cart, parcel, goal = self.positions
        is_loaded = np.linalg.norm(cart - parcel) < CONTACT_RADIUS
        cart[:] = np.clip(cart + 0.02 * np.clip(action, -1, 1), 0, 1)
        if is_loaded:
            parcel[:] = cart
        is_success = bool(np.linalg.norm(parcel - goal) < CONTACT_RADIUS)
        return self._encode_positions(self.positions), float(is_success), is_success, False, {"is_success": is_success}

    def _encode_positions(self, positions: np.ndarray) -> np.ndarray:
        return (positions.flatten()[self.order] * self.scale + self.offset).astype(np.float32)


def compute_cart_action(observation: np.ndarray, encoding: str) -> np.ndarray:
    """Move to the parcel, then to the goal, with a proportional controller."""
    order, scale, offset = CART_ENCODINGS[encoding]
    cart, parcel, goal = ((observation - offset) / scale)[np.argsort(order)].reshape(3, 2)
    target = goal if np.linalg.norm(cart - parcel) < CONTACT_RADIUS else parcel
    return np.clip(20 * (target - cart), -1, 1).astype(np.float32)


CART_IDS = {"Cart-v0": "pairs", "CartSplitAxes-v0": "split_axes", "CartMixedScale-v0": "mixed_scale"}
SCRIPTED_POLICIES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "PlanarArm-v0": compute_arm_action,
    "DifferentialDrive-v0": compute_drive_action,
    **{env_id: partial(compute_cart_action, encoding=encoding) for env_id, encoding in CART_IDS.items()},
}

gym.register("PlanarArm-v0", f"{__name__}:PlanarArmEnv", max_episode_steps=MAX_EPISODE_STEPS)
gym.register("DifferentialDrive-v0", f"{__name__}:DifferentialDriveEnv", max_episode_steps=MAX_EPISODE_STEPS)
for env_id, encoding in CART_IDS.items():
    gym.register(env_id, f"{__name__}:CartEnv", max_episode_steps=MAX_EPISODE_STEPS, kwargs={"encoding": encoding})
