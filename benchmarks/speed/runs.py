"""Times complete training runs of this package and of the baselines."""

from typing import Any

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper

from benchmarks.baselines import make_ppo
from benchmarks.jobs import make_job_config
from benchmarks.speed.matched_networks import PLAIN_POLICY_KWARGS, MatchedICMCallback
from benchmarks.speed.timing import TimerCallback, time_run, time_zoo_entry
from sb3_pgfdc.agent.config import RunConfig

KEY_WORLD = "MiniGrid-KeyWorld"
KEY_CORRIDOR = "MiniGrid-KeyCorridorS3R3-v0"


def load_entry(config_file: str, env_id: str, n_timesteps: int | None, **changes: Any) -> dict[str, Any]:
    """Load an entry of a file in hyperparams/. ``changes`` are the keys of a method in experiments.yml."""
    return make_job_config({"config": config_file, **changes}, env_id, n_timesteps)


def make_stock_env(env_id: str) -> gym.Env:
    """Create the environment as a user of another library would get it, without this package's fast MiniGrid view."""
    env = gym.make(env_id)
    vars(env.unwrapped).pop("gen_obs", None)
    return ImgObsWrapper(env) if isinstance(env.observation_space, gym.spaces.Dict) else env


def time_config(config_file: str, env_id: str, n_timesteps: int, seed: int, algo: str = "ppo", **changes: Any) -> float:
    return time_zoo_entry(env_id, load_entry(config_file, env_id, n_timesteps, **changes), seed, algo)


def time_baseline_stack(config_file: str, env_id: str, n_timesteps: int, seed: int) -> float:
    """Time SB3's PPO with the config's settings, stock MiniGrid, the paper's policy in torch's layers and RLeXplore's ICM."""
    timer = TimerCallback()
    model = make_ppo(load_entry(config_file, env_id, None), lambda: make_stock_env(env_id), seed, **PLAIN_POLICY_KWARGS)
    model.learn(n_timesteps, [timer, MatchedICMCallback()])
    return timer.seconds


def compare_config_with_baseline_stack(config_file: str, env_id: str, n_timesteps: int, seed: int) -> tuple[float, float]:
    return time_config(config_file, env_id, n_timesteps, seed), time_baseline_stack(config_file, env_id, n_timesteps, seed)


def compare_default_with_baseline_stack(env_id: str, n_timesteps: int, seed: int) -> tuple[float, float]:
    seconds = time_run(RunConfig(env_id, n_timesteps=n_timesteps, seed=seed))
    return seconds, time_baseline_stack("pgfdc_plus.yml", env_id, n_timesteps, seed)


def compare_crw_with_plain_dqn(entry_changes: dict[str, Any], seed: int) -> tuple[float, float]:
    arguments = "MountainCar-v0", 1500, seed, "dqn"
    return time_config("crw.yml", *arguments, set=entry_changes), time_config("epsilon_greedy.yml", *arguments)
