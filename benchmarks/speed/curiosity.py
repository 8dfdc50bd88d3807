"""
Times what each curiosity reward adds to PPO, for this package and for RLeXplore's reward of the same name.

The added time is a few percent of a run, which is less than two runs differ by. So it is measured inside one run: from
the return of the env's step to the end of the callbacks, and in the callbacks at the start and the end of each rollout.
"""

from collections.abc import Callable, Iterator
from statistics import median
from time import perf_counter, process_time
from typing import Any, Literal

import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

import sb3_pgfdc
from benchmarks.peers import RLeXplore
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.experiments.tables import format_table

Library = Literal["sb3_pgfdc", "rlexplore"]

LIBRARIES: tuple[Library, ...] = ("sb3_pgfdc", "rlexplore")
REWARD_NAMES = ("ICM", "RND", "E3B", "RIDE", "NGU", "RE3", "Disagreement", "PseudoCounts")
# The environment id, the steps and the policy of each column.
WORKLOADS: dict[str, tuple[str, int, Any]] = {
    "Vectors": ("Acrobot-v1", 8192, "MlpPolicy"),
    "Grids": ("MiniGrid-MultiRoom-N6-v0", 8192, sb3_pgfdc.PaperPolicy),
    "Pixels": ("ALE/Pong-v5", 2048, sb3_pgfdc.AutoPolicy),
}
N_ENVS = 16
ROLLOUT_SIZE = 1024
BATCH_SIZE = 256
FEATURES_DIM = 32


class Stopwatch:
    """Sums intervals of CPU time, or of wall time if ``device`` is a GPU."""

    def __init__(self, device: str) -> None:
        self.device, self.seconds, self.start_time = device, 0.0, 0.0

    def read_clock(self) -> float:
        if self.device == "cpu":
            return process_time()
        th.accelerator.synchronize()
        return perf_counter()

    def start_interval(self) -> None:
        self.start_time = self.read_clock()

    def end_interval(self) -> None:
        self.seconds += self.read_clock() - self.start_time


class VecStartInterval(VecEnvWrapper):
    """Starts an interval of ``stopwatch`` when a step returns."""

    def __init__(self, venv: VecEnv, stopwatch: Stopwatch) -> None:
        super().__init__(venv)
        self.stopwatch = stopwatch

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        result = self.venv.step_wait()
        self.stopwatch.start_interval()
        return result


class EventCallback(BaseCallback):
    """Calls ``function`` at the start and the end of each rollout and, with ``include_steps``, at each step."""

    def __init__(self, function: Callable[[], None], include_steps: bool) -> None:
        super().__init__()
        self.function, self.include_steps = function, include_steps

    def _on_rollout_start(self) -> None:
        self.function()

    def _on_rollout_end(self) -> None:
        self.function()

    def _on_step(self) -> bool:
        if self.include_steps:
            self.function()
        return True


def time_training(
    venv: VecEnv, policy: Any, n_timesteps: int, reward_name: str, library: Library | None, device: str, seed: int
) -> tuple[float, float]:
    """Return the seconds of the timed intervals and of the whole run. ``library=None`` times PPO without a reward."""
    stopwatch = Stopwatch(device)
    venv = VecStartInterval(venv, stopwatch)
    callbacks: list[BaseCallback] = [EventCallback(stopwatch.start_interval, include_steps=False)]
    if library == "sb3_pgfdc":
        kwargs = {} if reward_name == "ICM" else {"features": FEATURES_DIM}  # ICM always has this many.
        if reward_name != "RE3":
            kwargs |= dict(learn_every=ROLLOUT_SIZE, n_updates=ROLLOUT_SIZE // BATCH_SIZE, batch_size=BATCH_SIZE)
        venv = getattr(sb3_pgfdc, f"Vec{reward_name}")(venv, **kwargs)
        callbacks.append(sb3_pgfdc.IntrinsicRewardCallback(score_rollouts=True))  # The default without EventCallback.
    elif library == "rlexplore":
        callbacks.append(RLeXplore(reward_name, beta=0.01, latent_dim=FEATURES_DIM))
    callbacks.append(EventCallback(stopwatch.end_interval, include_steps=True))
    model = PPO(policy, venv, n_steps=ROLLOUT_SIZE // N_ENVS, batch_size=BATCH_SIZE, n_epochs=4, seed=seed, device=device)
    start_time = stopwatch.read_clock()
    model.learn(n_timesteps, callbacks)
    return stopwatch.seconds, stopwatch.read_clock() - start_time


def generate_rows(workload: str, reward_names: list[str], device: str, repeat_count: int) -> Iterator[list[str]]:
    """Yield the label and the milliseconds per 1,000 steps of PPO, and then of what each reward adds to it."""
    env_id, n_timesteps, policy = WORKLOADS[workload]
    venv, seeds, unit = make_vec_env(lambda: make_env(env_id), N_ENVS), range(repeat_count), 1e6 / n_timesteps
    for library in LIBRARIES:  # Loads the kernels.
        time_training(venv, policy, ROLLOUT_SIZE, "RIDE", library, device, 0)
    plain_runs = [time_training(venv, policy, n_timesteps, "", None, device, seed) for seed in seeds]
    plain_intervals, plain_seconds = map(median, zip(*plain_runs, strict=True))
    yield ["PPO alone", f"{unit * plain_seconds:.0f}"]
    for name in reward_names:
        pairs = [
            [
                time_training(venv, policy, n_timesteps, name, library, device, seed)[0] - plain_intervals
                for library in LIBRARIES
            ]
            for seed in seeds
        ]
        our_seconds, rlexplore_seconds = map(median, zip(*pairs, strict=True))
        yield [name, f"{unit * our_seconds:.0f} / {unit * rlexplore_seconds:.0f} = {our_seconds / rlexplore_seconds:.2f}"]


def print_tables(label_filter: str, device: str, repeat_count: int) -> None:
    """Print each row as soon as it is measured. ``label_filter`` selects by labels such as ``"Pixels ICM"``."""
    for workload in WORKLOADS:
        if reward_names := [name for name in REWARD_NAMES if label_filter in f"{workload} {name}"]:
            print("\n" + format_table([workload, "ms per 1,000 steps, ours / RLeXplore's"], []))
            for row in generate_rows(workload, reward_names, device, repeat_count):
                print(f"| {' | '.join(row)} |", flush=True)
