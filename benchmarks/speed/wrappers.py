"""Times each wrapper with few and many envs, and with a short and a long demonstration."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import sb3_pgfdc
from benchmarks.baselines import make_ppo
from benchmarks.speed.runs import KEY_CORRIDOR, load_entry
from benchmarks.speed.timing import TimerCallback, time_zoo_entry
from sb3_pgfdc.envs.make import make_env
from sb3_pgfdc.experiments.tables import format_table

N_TIMESTEPS = 4096
WRAPPERS_WITH_DEMOS = ("VecDiscriminator", "VecMilestones", "VecPGfDC", "VecPGfDCPlus")
WRAPPERS = ("VecConstant", "VecEpisodicNovelty", "VecICM", "VecRND", "VecCRW", *WRAPPERS_WITH_DEMOS)


def _write_repeated_demo(directory: str, step_count: int) -> str:
    """Repeat the bundled demonstration for ``step_count`` steps, in episodes of up to 1,000 steps."""
    (episode,) = sb3_pgfdc.load_demonstrations(KEY_CORRIDOR)
    path = Path(directory, f"{step_count}.npz")
    steps = np.arange(step_count)
    indices = steps % len(episode)
    np.savez_compressed(path, obs=episode.obs[indices], acts=episode.acts[indices], dones=steps % 1000 == 999)
    return str(path)


def _make_entry(n_envs: int) -> dict[str, Any]:
    return load_entry(
        "pgfdc_plus.yml", KEY_CORRIDOR, N_TIMESTEPS, set=dict(n_envs=n_envs, n_steps=512 // n_envs, batch_size=256)
    )


def _time_wrapper(wrapper_name: str, wrapper_kwargs: dict[str, Any], n_envs: int, asynchronous: bool = False) -> float:
    model = make_ppo(_make_entry(n_envs), lambda: make_env(KEY_CORRIDOR), 0)
    model.set_env(getattr(sb3_pgfdc, wrapper_name)(model.env, **wrapper_kwargs))
    timer = TimerCallback()
    model.learn(N_TIMESTEPS, [timer, sb3_pgfdc.IntrinsicRewardCallback(asynchronous, score_rollouts=True)])
    return timer.seconds


def _measure_wrapper_row(wrapper_name: str, short_demo_path: str, long_demo_path: str) -> list[str]:
    kwargs = {"demos": short_demo_path} if wrapper_name in WRAPPERS_WITH_DEMOS else {}
    _time_wrapper(wrapper_name, kwargs, 256)  # Loads the compiled kernels.
    durations = [
        *(_time_wrapper(wrapper_name, kwargs, n_envs) for n_envs in (1, 16, 256)),
        time_zoo_entry(KEY_CORRIDOR, _make_entry(16) | {"vec_env_wrapper": [{f"sb3_pgfdc.{wrapper_name}": kwargs}]}),
        _time_wrapper(wrapper_name, kwargs, 16, asynchronous=True),
        _time_wrapper(wrapper_name, {"demos": long_demo_path}, 16) if kwargs else None,
    ]
    return [wrapper_name, *("" if seconds is None else f"{seconds / N_TIMESTEPS * 1e6:.0f}" for seconds in durations)]


def print_table() -> None:
    with TemporaryDirectory() as directory:
        short_path, long_path = (_write_repeated_demo(directory, steps) for steps in (20, 10**5))
        header = ["µs per step", "1 env", "16 envs", "256 envs", "from a config", "asynchronous", "100k-step demonstration"]
        print(format_table(header, (_measure_wrapper_row(name, short_path, long_path) for name in WRAPPERS)))
