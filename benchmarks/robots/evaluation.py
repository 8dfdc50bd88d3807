"""Evaluates a policy on a continuous-control task, independently of the package's own evaluation."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import onnxruntime

from benchmarks.robots.tasks import get_robot_task
from sb3_pgfdc.agent.evaluation import get_evaluation_seed
from sb3_pgfdc.experiments.jobs import Job, Result

CUBE_SIZE = 0.04
SETTLING_STEPS = 15
ONNX_DTYPES = {f"tensor({name})": np.dtype(name) for name in ("double", "int64", "uint8", "bool")}
ONNX_DTYPES["tensor(float)"] = np.dtype(np.float32)


class Agent(Protocol):
    def reset(self) -> None: ...

    def predict(self, obs: Any) -> Any: ...


@dataclass(frozen=True)
class StatelessAgent:
    """Adapts an SB3 model or policy to ``Agent``. Its actions are deterministic."""

    model: Any

    def reset(self) -> None:
        pass

    def predict(self, obs: Any) -> np.ndarray:
        return self.model.predict(obs, deterministic=True)[0]


class OnnxAgent:
    """Runs a file that ``export_agent`` wrote, with onnxruntime alone."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self.inputs = {node.name: node for node in self.session.get_inputs()}
        self.reset()

    def reset(self) -> None:
        self.state = np.zeros((1, *self.inputs["state"].shape[1:]), np.float32)

    def predict(self, obs: Any) -> np.ndarray:
        values = obs if isinstance(obs, dict) else {"observation": obs}
        feed = {
            key: np.asarray(values[key], ONNX_DTYPES[node.type])[None] for key, node in self.inputs.items() if key != "state"
        }
        actions, self.state = self.session.run(["action", "next_state"], feed | {"state": self.state})
        return actions[0]


@dataclass(frozen=True)
class Rollout:
    """One episode. ``observations`` has one more element than the other lists."""

    observations: list[Any]
    actions: list[np.ndarray]
    rewards: list[float]
    infos: list[dict[str, Any]]
    terminated: bool


def run_episode(env: gym.Env, policy: Callable[[Any], np.ndarray], seed: int) -> Rollout:
    observations = [deepcopy(env.reset(seed=seed)[0])]
    actions, rewards, infos = [], [], []
    terminated = truncated = False
    while not (terminated or truncated):
        actions.append(policy(observations[-1]))
        obs, reward, terminated, truncated, info = env.step(actions[-1])
        observations.append(deepcopy(obs))
        rewards.append(float(reward))
        infos.append(info)
    return Rollout(observations, actions, rewards, infos, bool(terminated))


def is_stacked(obs: dict[str, np.ndarray]) -> bool:
    """Return whether the second cube of PandaStack is one cube's height above the first, with its center over it."""
    lower_cube, upper_cube = obs["achieved_goal"].reshape(2, 3)
    tolerances = np.array([CUBE_SIZE / 2, CUBE_SIZE / 2, CUBE_SIZE / 4])
    return bool(np.all(np.abs(upper_cube - lower_cube - [0, 0, CUBE_SIZE]) < tolerances))


def _measure_stacking(env: gym.Env, agent: Agent, final_obs: dict[str, np.ndarray]) -> dict[str, bool]:
    """PandaStack terminates while the cube is still moving, so also check ``SETTLING_STEPS`` steps later."""
    obs = final_obs
    for _ in range(SETTLING_STEPS):
        obs = env.step(agent.predict(obs))[0]
    return {"stacked": is_stacked(final_obs), "stacked_later": is_stacked(obs)}


def evaluate_on_task(job: Job, env: gym.Env, agent: Agent) -> Result:
    """Return the mean success at the last step, return and length of ``job.eval_episodes`` episodes from unseen seeds."""
    task = get_robot_task(job.task)
    episodes = []
    for index in range(job.eval_episodes):
        agent.reset()
        rollout = run_episode(env, agent.predict, get_evaluation_seed(job.seed) + index)
        values = {"success": task.is_success(rollout.infos[-1]), "return": sum(rollout.rewards), "steps": len(rollout.actions)}
        if job.task.startswith("PandaStack"):
            values |= _measure_stacking(env, agent, rollout.observations[-1])
        episodes.append(values)
    return {key: round(fmean(values[key] for values in episodes), 3) for key in episodes[0]}
