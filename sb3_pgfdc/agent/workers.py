"""Envs in worker processes, and the decision whether they are worth starting."""

import multiprocessing
import os
import pickle
import random
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_pgfdc.common.spaces import get_subspaces
from sb3_pgfdc.common.transitions import map_obs

type EnvFactory = Callable[[], gym.Env]

# Below this duration of a step, the communication with a worker costs most of what it saves.
MIN_STEP_SECONDS = 0.0005
# Starting the workers takes a few seconds, so the steps must take longer than this in total.
MIN_TOTAL_SECONDS = 10.0
TIMED_STEPS = 3
CLOSE_TIMEOUT_SECONDS = 10.0
# The fork server imports this once, so that no worker has to import torch.
PRELOADED_MODULE = "sb3_pgfdc.agent.builder"
WORKER_ERRORS = (EOFError, ConnectionError)


class WorkerVecEnv(SubprocVecEnv):
    """
    A ``SubprocVecEnv`` with the dtypes of ``DummyVecEnv``. It needs no ``__main__`` guard, and ``close()`` ends all workers.

    :param env_fns: Functions that create the envs
    :param seed: Worker ``i`` seeds its global random generators with ``seed + i``
    """

    def __init__(self, env_fns: Sequence[EnvFactory], seed: int = 0) -> None:
        if "forkserver" in multiprocessing.get_all_start_methods():
            multiprocessing.set_forkserver_preload([PRELOADED_MODULE])
        self.remotes, self.processes = (), []
        try:
            with _hide_main_module():
                super().__init__([partial(_make_seeded_env, make_env, seed + index) for index, make_env in enumerate(env_fns)])
        except BaseException:
            self.close()
            raise

    def reset(self) -> Any:
        with explain_worker_exit():
            return self._cast_obs(super().reset())

    def step_wait(self) -> Any:
        with explain_worker_exit():
            obs, rewards, dones, infos = super().step_wait()
        return self._cast_obs(obs), rewards.astype(np.float32), dones.astype(bool), list(infos)

    def _cast_obs(self, obs: Any) -> Any:
        return map_obs(
            lambda space, array: array.astype(space.dtype, copy=False).reshape(self.num_envs, *space.shape),
            get_subspaces(self.observation_space),
            obs,
        )

    def close(self) -> None:
        """Unlike the base class, this tolerates workers that have exited, and a step that was interrupted."""
        for remote in self.remotes:
            with suppress(OSError):
                remote.send(("close", None))
        deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))
            if process.is_alive():
                process.kill()
                process.join()
        for remote in self.remotes:
            remote.close()
        self.closed = True


def _make_seeded_env(make_env: EnvFactory, seed: int) -> gym.Env:
    set_random_seed(seed % 2**32)
    return make_env()


@contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep new processes from running the user's script again. cloudpickle sends what it defines by value."""
    main_module, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


@contextmanager
def explain_worker_exit() -> Iterator[None]:
    """Replace the error of a closed pipe with one that names its cause."""
    try:
        yield
    except WORKER_ERRORS as error:
        raise ChildProcessError(
            "The worker process of an env has exited, after any traceback above. --vec-env dummy runs the envs in one process."
        ) from error


def try_start_workers(env_fns: Sequence[EnvFactory], seed: int = 0) -> WorkerVecEnv | None:
    """
    Start one worker for each env, or warn and return ``None`` if that fails.

    :param env_fns: Functions that create the envs
    :param seed: As for ``WorkerVecEnv``
    """
    try:
        return WorkerVecEnv(env_fns, seed)
    except Exception as error:
        warnings.warn(f"The envs run in one process, because a worker process failed to start ({error!r}).", stacklevel=2)
        return None


def make_base_vec_env(env_fns: list[EnvFactory], vec_env: str, seed: int = 0) -> VecEnv:
    """
    Create the innermost VecEnv.

    :param env_fns: Functions that create the envs
    :param vec_env: ``"dummy"``, ``"subproc"``, or ``"subproc_or_dummy"``, which uses one process if a worker fails to start
    :param seed: As for ``WorkerVecEnv``
    """
    if vec_env == "subproc":
        with explain_worker_exit():
            return WorkerVecEnv(env_fns, seed)
    workers = try_start_workers(env_fns, seed) if vec_env == "subproc_or_dummy" else None
    return workers or DummyVecEnv([lambda env=env: env for env in _create_envs(env_fns)])  # type: ignore[misc]


def _create_envs(env_fns: Sequence[EnvFactory]) -> list[gym.Env]:
    with ExitStack() as exit_stack:
        envs = [exit_stack.enter_context(env_fns[0]())]
        try:
            envs.extend(exit_stack.enter_context(make_env()) for make_env in env_fns[1:])
        except Exception as error:
            raise OSError(
                f"Creating env {len(envs) + 1} of {len(env_fns)} raised {error!r}. If the simulator allows only "
                f"{len(envs)} instance(s), pass -params n_envs:{len(envs)}."
            ) from error
        exit_stack.pop_all()
    return envs


def measure_parallel_step_seconds(make_env: EnvFactory) -> float:
    """
    Return the duration of the fastest of a few steps, or 0 if workers would not be faster or would change the results.

    :param make_env: Creates an env, which is closed afterward
    """
    random_state, durations, cpu_durations = _get_global_random_state(), [], []
    try:
        with make_env() as env:
            env.reset(seed=0)
            env.action_space.seed(0)
            for _ in range(TIMED_STEPS):
                action = _sample_valid_action(env)
                start_time, start_cpu_time = time.perf_counter(), time.process_time()
                _, _, terminated, truncated, info = env.step(action)
                durations.append(time.perf_counter() - start_time)
                cpu_durations.append(time.process_time() - start_cpu_time)
                if durations[-1] < MIN_STEP_SECONDS:
                    return 0.0
                pickle.dumps(info)
                if terminated or truncated:
                    env.reset()
    except Exception:  # An error that is not due to the random action or to pickling recurs in the run itself.
        return 0.0
    # In one process, an env that uses the global generators shares them with the other envs and the algorithm.
    uses_global_generator = _get_global_random_state() != random_state
    is_cpu_bound = min(cpu_durations) > min(durations) / 2
    return 0.0 if uses_global_generator or (is_cpu_bound and os.process_cpu_count() == 1) else min(durations)


def _sample_valid_action(env: gym.Env) -> Any:
    if isinstance(env.action_space, gym.spaces.Discrete) and env.has_wrapper_attr("action_masks"):
        return env.action_space.sample(np.array(env.get_wrapper_attr("action_masks")(), np.int8))
    return env.action_space.sample()


def _get_global_random_state() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), th.get_rng_state().numpy()))


def select_vec_env(vec_env: str, step_seconds: float, env_count: int, step_count: float) -> str:
    """
    Return the ``vec_env`` argument of ``make_base_vec_env``.

    :param vec_env: The user's choice. Only ``"auto"`` is replaced.
    :param step_seconds: Result of ``measure_parallel_step_seconds``
    :param env_count: Number of envs
    :param step_count: Expected number of steps of all envs
    """
    if vec_env != "auto":
        return vec_env
    return "subproc_or_dummy" if env_count > 1 and step_seconds * step_count > MIN_TOTAL_SECONDS else "dummy"
