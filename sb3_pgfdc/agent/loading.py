"""A trained agent, from a run directory, a zip or a model in memory."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_pgfdc.agent.inference import Agent
from sb3_pgfdc.agent.metadata import METADATA_ATTRIBUTE, AgentMetadata, read_metadata
from sb3_pgfdc.agent.model_files import find_model_path, get_saved_wrapper_state, read_model, requires_vec_normalize
from sb3_pgfdc.agent.resolution import find_unsupported_vec_wrappers
from sb3_pgfdc.agent.user_modules import warn_about_changed_modules
from sb3_pgfdc.agent.wrapper_state import find_normalizing_wrappers, restore_wrapper_state
from sb3_pgfdc.common.transitions import Obs
from sb3_pgfdc.teachers.base import RolloutTeacher
from sb3_pgfdc.teachers.policy import GuidedPolicy


class TrainedAgent(Agent):
    """
    An ``Agent`` that can recreate its env.

    :param data: The model's attributes
    :param policy: The model's policy
    :param vec_normalize: The statistics that the policy was trained under
    :param metadata: The model's metadata
    :param seed: Seed for sampling actions
    """

    def __init__(
        self,
        data: Mapping[str, Any],
        policy: BasePolicy,
        vec_normalize: VecNormalize | None,
        metadata: AgentMetadata,
        seed: int | None = None,
    ) -> None:
        super().__init__(policy, vec_normalize, metadata.deterministic is not False, seed)
        self.metadata, self.mission = metadata, metadata.mission
        self.num_timesteps: int = data["num_timesteps"]
        self.run_seed: int = data["seed"] or 0
        self.exploration_rate: float = data.get("exploration_rate", 0.0)
        self.wrapper_state = get_saved_wrapper_state(data)
        self.unrestored_wrappers = find_normalizing_wrappers(self.wrapper_state)
        self.is_teacher_enabled = True

    @classmethod
    def from_model(cls, model: BaseAlgorithm) -> TrainedAgent:
        """Create an agent that shares the policy of a model from ``build_model``."""
        metadata = AgentMetadata.from_json(getattr(model, METADATA_ATTRIBUTE))
        return cls(vars(model), model.policy, model.get_vec_normalize_env(), metadata)

    @property
    def teacher(self) -> RolloutTeacher | None:
        """The teacher, if it acts instead of the network."""
        return self.policy.acting_teacher if isinstance(self.policy, GuidedPolicy) and self.is_teacher_enabled else None

    def make_env(self, **kwargs: Any) -> gym.Env:
        """
        Create the training env, with its arguments, its wrappers and their running statistics.

        :param kwargs: Keyword arguments that override those of training
        """
        with self.metadata.prefer_modules():
            env = self.metadata.config.make_env(**kwargs)
        warn_about_changed_modules(self.metadata.module_hashes)
        return self.restore_wrapper_state(env)

    def restore_wrapper_state(self, env: gym.Env) -> gym.Env:
        """
        Copy the running statistics from training into the wrappers of ``env``, freeze them, and return ``env``.

        :param env: An env with the same wrappers as in training, such as ``NormalizeObservation``
        """
        self.unrestored_wrappers = set()
        return restore_wrapper_state(env, self.wrapper_state)

    def predict(self, obs: Obs, action_masks: np.ndarray | None = None) -> Any:
        if self.unrestored_wrappers:
            warnings.warn(
                f"This agent was trained with the running statistics of {', '.join(sorted(self.unrestored_wrappers))}, which "
                "a new env lacks. Use agent.make_env(), or call agent.restore_wrapper_state(env).",
                stacklevel=2,
            )
        return super().predict(obs, action_masks)

    def predict_batch(self, policy_obs: Obs, state: Any, action_masks: np.ndarray | None = None) -> tuple[np.ndarray, Any]:
        if isinstance(self.policy, GuidedPolicy) and not self.is_teacher_enabled:
            with self.policy.use_network_only():
                return super().predict_batch(policy_obs, state, action_masks)
        actions, state = super().predict_batch(policy_obs, state, action_masks)
        if self.exploration_rate and not self.deterministic:
            # SB3 implements epsilon-greedy sampling in the DQN model, and not in its policy.
            random_actions = th.randint(spaces.flatdim(self.policy.action_space), actions.shape).numpy()
            actions = np.where(th.rand(actions.shape).numpy() < self.exploration_rate, random_actions, actions)
        return actions, state


def load_agent(path: str | os.PathLike, seed: int | None = None) -> TrainedAgent:
    """
    Load a trained agent for one env, including its observation normalization, frame stacking and memory.

    .. warning::
        A model's zip contains pickles. Load only files that you trust.

    :param path: A run directory, or a model's zip
    :param seed: Seed for an agent that samples its actions
    :return: An agent with ``reset()``, ``predict(obs)`` and ``make_env()``
    """
    model_path = find_model_path(path)
    metadata = read_metadata(model_path)
    with metadata.prefer_modules():
        data, policy, vec_normalize = read_model(model_path)
    if METADATA_ATTRIBUTE not in data:
        if vec_normalize is None and requires_vec_normalize(data, policy.observation_space):
            raise ValueError(
                f"{model_path} was trained under VecNormalize, and its statistics are not beside it. Pass the run directory, "
                f"or save them as {model_path.stem}_vecnormalize.pkl."
            )
        for name in find_unsupported_vec_wrappers((metadata.config.preset or {}).get("vec_env_wrapper")):
            warnings.warn(f"{model_path} was trained under the vec_env_wrapper {name}, which is not applied.", stacklevel=2)
    return TrainedAgent(data, policy, vec_normalize, metadata, seed)
