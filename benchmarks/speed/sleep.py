"""Stands in for a simulator that runs in another process."""

import time
from typing import Any

import gymnasium as gym

STEP_SECONDS = 0.05


class SleepWrapper(gym.Wrapper):
    """Sleeps for ``STEP_SECONDS`` in each step."""

    def step(self, action: Any) -> Any:
        time.sleep(STEP_SECONDS)
        return super().step(action)
