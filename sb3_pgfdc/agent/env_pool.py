"""Evaluation envs that are stepped side by side, in this process or in workers."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

import gymnasium as gym

from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.workers import EnvFactory, WorkerVecEnv, explain_worker_exit, try_start_workers
from sb3_pgfdc.envs.make import WrapperSpec, wrap_env

type EnvFunction = Callable[[gym.Env, Any], Any]


class EnvCreationError(OSError):
    """Not even one evaluation env could be created."""


class EnvPool:
    """
    Up to ``max_size`` envs, which are created on demand. Unlike in a VecEnv, each is reset and stepped only on request.

    :param make_env: Creates an env
    :param max_size: Maximum number of envs
    :param use_workers: Whether each env runs in a worker process, provided that the workers start
    :ivar step_count: Steps that ``evaluate_agent`` has taken in these envs
    :ivar seconds: Time that ``evaluate_agent`` has spent on them
    """

    def __init__(self, make_env: EnvFactory, max_size: int, use_workers: bool = False) -> None:
        self.make_env, self.max_size, self.use_workers = make_env, max_size, use_workers
        self.envs: list[gym.Env] = []
        self.workers: WorkerVecEnv | None = None
        self.step_count, self.seconds = 0, 0.0

    @classmethod
    def from_config(cls, config: RunConfig, max_size: int, use_workers: bool = False) -> Self:
        """
        Create a pool of the evaluation envs of a run.

        :param config: The run's config
        :param max_size: Maximum number of envs
        :param use_workers: As for the constructor
        """
        constructor = config.get_env_constructor(**config.eval_env_kwargs)
        return cls(partial(_make_wrapped_env, constructor, config.get_wrappers()), max_size, use_workers)

    @classmethod
    def from_envs(cls, envs: Sequence[gym.Env]) -> Self:
        """Create a pool of the existing ``envs``."""
        return cls(iter(envs).__next__, len(envs))

    def open_envs(self, count: int) -> int:
        """Create envs until there are ``count``, and return how many of those are available."""
        if self.use_workers and self.workers is None:
            env_fns = [partial(_make_worker_env, self.make_env, index) for index in range(self.max_size)]
            self.workers = try_start_workers(env_fns)
            self.use_workers = self.workers is not None
        while self.workers is None and len(self.envs) < min(count, self.max_size):
            try:
                self.envs.append(self.make_env())
            except Exception as error:
                if not self.envs:
                    raise EnvCreationError(f"Cannot create an evaluation env: {error!r}") from error
                self.max_size = len(self.envs)
                warnings.warn(f"Evaluating in {self.max_size} env(s), because creating another raised {error!r}", stacklevel=2)
        return min(count, self.max_size)

    def call_function(self, function: EnvFunction, arguments: Mapping[int, Any]) -> dict[int, Any]:
        """
        Return ``function(env, argument)`` by env index. Workers run their calls concurrently.

        :param function: A function that can be imported
        :param arguments: The argument for each env that takes part, by its index
        """
        if self.workers is None:
            return {index: function(self.envs[index], argument) for index, argument in arguments.items()}
        with explain_worker_exit():
            results = self.workers.env_method("call_function", function, arguments, indices=list(arguments))
        return dict(zip(arguments, results, strict=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self.workers is not None:
            self.workers.close()
        for env in self.envs:
            env.close()


class _WorkerEnv(gym.Wrapper):
    """``env_method`` passes the same arguments to all workers, so each selects its own by its index."""

    def __init__(self, env: gym.Env, index: int) -> None:
        super().__init__(env)
        self.index = index

    def call_function(self, function: EnvFunction, arguments: Mapping[int, Any]) -> Any:
        return function(self.env, arguments[self.index])


def _make_worker_env(make_env: EnvFactory, index: int) -> gym.Env:
    return _WorkerEnv(make_env(), index)


def _make_wrapped_env(constructor: EnvFactory, wrappers: Sequence[WrapperSpec]) -> gym.Env:
    return wrap_env(constructor(), wrappers)
