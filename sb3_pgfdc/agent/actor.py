"""An SB3 model of any algorithm as a function from observations to actions, for recording demonstrations."""

import os
from copy import copy
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_pgfdc.agent.inference import Agent
from sb3_pgfdc.agent.loading import TrainedAgent, load_agent
from sb3_pgfdc.agent.metadata import METADATA_ATTRIBUTE
from sb3_pgfdc.agent.model_files import find_model_path, read_model, requires_vec_normalize
from sb3_pgfdc.common.spaces import get_leaf_spaces
from sb3_pgfdc.envs.registry import get_adapter, get_space_adapter


class ModelActor:
    """
    An agent from ``train`` or ``make_agent`` acts as in evaluation. Any other model acts as the env's adapter prefers.

    :param source: A model, a policy, an ``Agent``, or the path of a trusted zip or run directory
    :param env: The env to act in
    :param seed: Seed for sampling actions
    """

    def __init__(self, source: Any, env: gym.Env, seed: int) -> None:
        self.agent = copy(source) if isinstance(source, Agent) else _create_agent(source, env)
        self.agent.generator = th.Generator().manual_seed(seed)
        self.env, self.adapter = env, get_adapter(env)
        policy = self.agent.policy
        policy_space, env_space = (
            get_space_adapter(space).get_reward_space(space) for space in (policy.observation_space, env.observation_space)
        )
        if policy.action_space != env.action_space or not _is_same_or_stacked(policy_space, env_space):
            raise ValueError(
                f"The model has the spaces {policy.observation_space} and {policy.action_space}, and the env has "
                f"{env.observation_space} and {env.action_space}. Use the env and the wrappers that it was trained on."
            )
        if isinstance(self.agent, TrainedAgent):
            self.agent.restore_wrapper_state(env)

    def reset(self) -> None:
        self.agent.reset()

    def __call__(self, obs: Any) -> Any:
        self.agent.mission = self.adapter.get_mission(self.env)
        return self.agent.predict(obs, self.agent.get_action_masks(self.env))


def _create_agent(source: Any, env: gym.Env) -> Agent:
    if isinstance(source, str | os.PathLike):
        data, policy, vec_normalize = read_model(find_model_path(source))
        if METADATA_ATTRIBUTE in data:
            return load_agent(source)
    elif hasattr(source, METADATA_ATTRIBUTE):
        return TrainedAgent.from_model(source)
    elif isinstance(source, BaseAlgorithm):
        data, policy, vec_normalize = vars(source), source.policy, source.get_vec_normalize_env()
    else:
        data, policy, vec_normalize = {}, source, None
    if vec_normalize is None and requires_vec_normalize(data, env.observation_space):
        raise ValueError(
            "The model was trained under VecNormalize, and its statistics are missing. Save them beside its zip as "
            "vecnormalize.pkl. If only rewards were normalized, record from a function that calls the model (--policy)."
        )
    return Agent(policy, vec_normalize, deterministic=get_adapter(env).deterministic_actions)


def _is_same_or_stacked(policy_space: spaces.Space, env_space: spaces.Space) -> bool:
    """A size that is a multiple of the env's may also belong to another env, so a stack must have the env's bounds."""
    if spaces.flatdim(policy_space) == spaces.flatdim(env_space):
        return True
    stacks, frames = get_leaf_spaces(policy_space), get_leaf_spaces(env_space)
    return len(stacks) == len(frames) and all(
        isinstance(stack, spaces.Box)
        and isinstance(frame, spaces.Box)
        # VecNormalize changes the bounds of images.
        and (frame.dtype == np.uint8 or np.array_equal(np.unique(stack.high), np.unique(frame.high)))
        for stack, frame in zip(stacks, frames, strict=True)
    )
