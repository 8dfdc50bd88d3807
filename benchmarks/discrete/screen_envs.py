"""Sparse-reward tasks on a 64x64 screen without a grid. Their scripted policies read the env's state."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from benchmarks.robots.simple_envs import CartEnv, StepResult, compute_cart_action

SCREEN_SIZE = 64
PADDLE_ROW, PADDLE_WIDTH, PADDLE_SPEED, BALL_SIZE = 60, 12, 3, 3
PADDLE_MOVES = (0, 1, -1)
RETURN_COUNT = 3
# The radius in pixels and the color of the cart, the parcel and the goal.
CART_SPRITES = ((3.5, (200, 60, 50)), (1.8, (240, 200, 60)), (4.0, (60, 170, 90)))


def _reflect_coordinate(value: float) -> float:
    """Fold a coordinate of the ball into the screen, as bounces off the side walls do."""
    width = SCREEN_SIZE - BALL_SIZE
    return width - abs(value % (2 * width) - width)


class PaddleEnv(gym.Env):
    """
    Return a bouncing ball three times with a paddle. Both are white, and one frame does not show the ball's velocity.

    The ball gets a random velocity at the start and at each return. It can be faster sideways than the paddle.
    Action: stay, right or left. A miss terminates the episode.
    """

    velocity_x: float
    velocity_y: float

    def __init__(self) -> None:
        self.observation_space = spaces.Box(0, 255, (SCREEN_SIZE, SCREEN_SIZE, 3), np.uint8)
        self.action_space = spaces.Discrete(len(PADDLE_MOVES))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.paddle_x = int(self.np_random.integers(SCREEN_SIZE - PADDLE_WIDTH + 1))
        # The ball's x is not folded into the screen.
        self.ball_x, self.ball_y = self.np_random.uniform([0, 0], [SCREEN_SIZE - BALL_SIZE, 8])
        self.return_count = 0
        self._launch_ball(1)
        return self._draw_image(), {}

    def step(self, action: np.ndarray) -> StepResult:
        self.paddle_x = min(max(self.paddle_x + PADDLE_SPEED * PADDLE_MOVES[int(action)], 0), SCREEN_SIZE - PADDLE_WIDTH)
        self.ball_x, self.ball_y = self.ball_x + self.velocity_x, self.ball_y + self.velocity_y
        if self.ball_y < 0:
            self.ball_y, self.velocity_y = -self.ball_y, -self.velocity_y
        is_missed = False
        if self.ball_y >= PADDLE_ROW - BALL_SIZE:
            self.ball_y = PADDLE_ROW - BALL_SIZE
            is_missed = not -BALL_SIZE < _reflect_coordinate(self.ball_x) - self.paddle_x < PADDLE_WIDTH
            self.return_count += not is_missed
            self._launch_ball(-1)
        is_success = self.return_count == RETURN_COUNT
        return self._draw_image(), float(is_success), is_success or is_missed, False, {"is_success": is_success}

    def _launch_ball(self, direction: int) -> None:
        self.velocity_x, self.velocity_y = self.np_random.uniform([-3.5, 2], [3.5, 3]) * [1, direction]

    def _draw_image(self) -> np.ndarray:
        image = np.zeros((SCREEN_SIZE, SCREEN_SIZE, 3), np.uint8)
        image[PADDLE_ROW : PADDLE_ROW + 2, self.paddle_x : self.paddle_x + PADDLE_WIDTH] = 255
        top, left = round(self.ball_y), round(_reflect_coordinate(self.ball_x))
        image[top : top + BALL_SIZE, left : left + BALL_SIZE] = 255
        return image


def compute_paddle_action(env: PaddleEnv) -> int:
    """Move to where the ball will next reach the paddle's row."""
    distance = PADDLE_ROW - BALL_SIZE - env.ball_y * np.sign(env.velocity_y)
    landing_x = _reflect_coordinate(env.ball_x + env.velocity_x * np.ceil(distance / abs(env.velocity_y)))
    error = landing_x + BALL_SIZE / 2 - env.paddle_x - PADDLE_WIDTH / 2
    return PADDLE_MOVES.index(int(np.sign(error)) if abs(error) > PADDLE_SPEED / 2 else 0)


class PixelCartEnv(CartEnv):
    """``CartEnv`` as a picture of three discs. The cart covers the goal, and the parcel covers both."""

    def __init__(self) -> None:
        super().__init__()
        self.observation_space = spaces.Box(0, 255, (SCREEN_SIZE, SCREEN_SIZE, 3), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        return self._draw_image(), {}

    def step(self, action: np.ndarray) -> StepResult:
        outcome = super().step(action)[1:]
        return self._draw_image(), *outcome

    def _draw_image(self) -> np.ndarray:
        image, centers = np.full((SCREEN_SIZE, SCREEN_SIZE, 3), 235, np.uint8), np.arange(SCREEN_SIZE) + 0.5
        for index in (2, 0, 1):
            (x, y), (radius, color) = self.positions[index] * SCREEN_SIZE, CART_SPRITES[index]
            image[(centers[::-1, None] - y) ** 2 + (centers - x) ** 2 <= radius**2] = color
        return image


def compute_pixel_cart_action(env: PixelCartEnv) -> np.ndarray:
    """Move to the parcel, then to the goal."""
    return compute_cart_action(env.positions.flatten(), "pairs")
