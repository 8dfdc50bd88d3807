"""Early truncation of training episodes."""

from typing import Any, SupportsFloat

import gymnasium as gym


class TruncationWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """
    Let a training hook end an episode, as a time limit would. Inside ``Monitor``, such episodes are logged like any other.

    :param env: The env to wrap
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self._is_truncation_requested = False

    def truncate_next_step(self) -> None:
        self._is_truncation_requested = True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._is_truncation_requested = False
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, terminated, truncated or self._is_truncation_requested, info
