"""Callbacks that add RLeXplore's rewards to PPO and SAC. The name ``benchmarks.peers.RLeXplore`` is stored in results."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from rllte.xplore import reward as xplore
from stable_baselines3.common.callbacks import BaseCallback

from sb3_pgfdc.common.sb3_compat import get_last_obs
from sb3_pgfdc.common.transitions import Obs, get_leaves

MIN_IMAGE_SIZE_OF_DEFAULT_ENCODER = 36


def make_rlexplore_reward(name: str, venv: Any, **kwargs: Any) -> Any:
    encoder = "espeholt" if max(venv.observation_space.shape or ()) < MIN_IMAGE_SIZE_OF_DEFAULT_ENCODER else "mnih"
    reward = getattr(xplore, name)(venv, encoder_model=encoder, obs_norm_type="none", **kwargs)
    if name == "NGU":
        reward.mrs = 5.0  # The default of its constructor, which does not store it.
    return reward


def convert_rollout(obs: np.ndarray, actions: np.ndarray, last_obs: np.ndarray, dones: np.ndarray) -> dict[str, th.Tensor]:
    """Convert arrays of shape ``(n_steps, n_envs, ...)`` to the samples that RLeXplore takes."""
    all_obs = th.as_tensor(np.concatenate([obs, last_obs[None]])).float()
    done_flags = th.as_tensor(dones)
    return {
        "observations": all_obs[:-1],
        "next_observations": all_obs[1:],
        "actions": th.as_tensor(actions),
        "rewards": th.zeros(done_flags.shape),
        "terminateds": done_flags,
        "truncateds": done_flags,
    }


class RLeXplore(BaseCallback):
    """
    Adds one of RLeXplore's rewards to each rollout of PPO.

    Unlike RLeXplore's example for SB3, this recomputes the advantages, so that the bonus acts as a reward.

    :param name: Name of a class in ``rllte.xplore.reward``
    :param gain: Factor on the observations. RLeXplore divides MiniGrid's categorical ids by 255, as if they were pixels.
    :param reward_kwargs: Arguments of that class
    """

    def __init__(self, name: str, gain: float = 1, **reward_kwargs: Any) -> None:
        super().__init__()
        self.name = name
        self.gain = gain
        self.reward_kwargs = reward_kwargs

    def _init_callback(self) -> None:
        self.reward = make_rlexplore_reward(self.name, self.training_env, device=str(self.model.device), **self.reward_kwargs)

    def _on_step(self) -> bool:
        obs = self.locals["obs_tensor"].float()
        next_obs = th.as_tensor(self.locals["new_obs"], device=self.model.device).float()
        actions, rewards, dones = (th.as_tensor(self.locals[key]) for key in ("actions", "rewards", "dones"))
        self.reward.watch(self.gain * obs, actions, rewards, dones, dones, self.gain * next_obs)
        return True

    def compute_bonuses(self, samples: dict[str, Any]) -> th.Tensor:
        return self.reward.compute(samples)

    def _on_rollout_end(self) -> None:
        buffer, last_dones = self.locals["rollout_buffer"], self.locals["dones"]
        dones = np.concatenate([buffer.episode_starts[1:], last_dones[None]])
        gain = np.float32(self.gain)
        samples = convert_rollout(gain * buffer.observations, buffer.actions, gain * self.locals["new_obs"], dones)
        buffer.rewards += self.compute_bonuses(samples).numpy(force=True)
        buffer.compute_returns_and_advantage(self.locals["values"], last_dones)


class OffPolicyRLeXplore(RLeXplore):
    """Adds the bonus to each stored step and updates the reward from the replay buffer, as RLeXplore's example for SAC."""

    def _init_callback(self) -> None:
        venv = self.training_env
        observation_space = spaces.flatten_space(venv.observation_space)
        flat_env = SimpleNamespace(observation_space=observation_space, action_space=venv.action_space, unwrapped=venv)
        self.reward = make_rlexplore_reward(self.name, flat_env, **self.reward_kwargs)

    def _convert_batch(self, obs: Obs, actions: Any, next_obs: Obs, dones: Any) -> dict[str, th.Tensor]:
        flat_obs, flat_next_obs = (np.concatenate(get_leaves(value), 1) for value in (obs, next_obs))
        return convert_rollout(flat_obs[None], actions[None], flat_next_obs, dones.reshape(1, -1))

    def _on_step(self) -> bool:
        samples = self._convert_batch(get_last_obs(self.model), *(self.locals[key] for key in ("actions", "new_obs", "dones")))
        self.locals["rewards"] += self.reward.compute(samples, sync=False)[0].numpy()
        return True

    def _on_rollout_end(self) -> None:
        model: Any = self.model
        if model.num_timesteps > model.learning_starts:
            batch = model.replay_buffer.sample(model.batch_size)
            self.reward.update(self._convert_batch(batch.observations, batch.actions, batch.next_observations, batch.dones))
