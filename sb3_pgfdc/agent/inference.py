"""An SB3 policy together with the preprocessing that lay between it and the env in training."""

import inspect
import warnings
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import StackedObservations, VecNormalize

from sb3_pgfdc.common.spaces import get_subspaces
from sb3_pgfdc.common.transitions import Obs, get_leaves, map_obs
from sb3_pgfdc.envs.registry import get_space_adapter


def get_shapes(space: spaces.Space) -> Any:
    """Return the shape of ``space``, or a dict of shapes."""
    return map_obs(lambda subspace: subspace.shape, get_subspaces(space))


class FrameStacker:
    """
    Reproduce ``VecFrameStack`` and ``VecTransposeImage`` for one array and one episode. Both are inferred from the shapes.

    :param frame_shape: Shape of the env's observation
    :param policy_shape: Shape of the policy's observation
    """

    def __init__(self, frame_shape: tuple[int, ...], policy_shape: tuple[int, ...]) -> None:
        self.frame_count = max(1, int(np.prod(policy_shape) // np.prod(frame_shape)))
        last_axis_shape = (*frame_shape[:-1], *(self.frame_count * size for size in frame_shape[-1:]))
        first_axis_shape = (*(self.frame_count * size for size in frame_shape[:1]), *frame_shape[1:])
        layouts = {last_axis_shape[-1:] + last_axis_shape[:-1]: ("last", True)} if len(frame_shape) == 3 else {}
        layouts |= {first_axis_shape: ("first", False), last_axis_shape: ("last", False)}
        if policy_shape not in layouts:
            raise ValueError(
                f"The model takes observations of shape {policy_shape}, which is neither the env's {frame_shape} nor a stack "
                "of it. Use the env and the wrappers that it was trained on."
            )
        self.channels_order, self.is_transposed = layouts[policy_shape]
        self.stack: StackedObservations | None = None

    def stack_frame(self, frame: np.ndarray) -> np.ndarray:
        if self.frame_count == 1:
            return frame
        if self.stack is None:
            frame_space = spaces.Box(0, 1, frame.shape, frame.dtype.type)
            self.stack = StackedObservations(1, self.frame_count, frame_space, self.channels_order)
        return self.stack.update(frame[None], np.zeros(1, bool), [{}])[0][0]

    def transpose_image(self, stacked: np.ndarray) -> np.ndarray:
        return np.moveaxis(stacked, -1, 0) if self.is_transposed else stacked


class Agent:
    """
    Act in one env that is not vectorized. Call ``reset()`` before each episode, and ``predict(obs)`` for each action.

    :param policy: The policy
    :param vec_normalize: The statistics that the policy was trained under. They are never updated.
    :param deterministic: Whether to take the most likely action instead of sampling one
    :param seed: Seed for sampling, which does not use torch's global generator
    :ivar mission: The mission text for observations that do not include it
    """

    def __init__(
        self,
        policy: BasePolicy,
        vec_normalize: VecNormalize | None = None,
        deterministic: bool = True,
        seed: int | None = None,
    ) -> None:
        self.policy, self.vec_normalize, self.deterministic = policy, vec_normalize, deterministic
        self.policy_shapes = get_shapes(policy.observation_space)
        self.uses_action_masks = "action_masks" in inspect.signature(policy.predict).parameters
        self.mission: str | None = None
        self.generator = th.Generator()
        self.generator.manual_seed(self.generator.seed() if seed is None else seed)
        self.reset()

    def reset(self) -> None:
        """Clear the recurrent state, the stacked frames and any other memory of the episode."""
        space = self.policy.observation_space
        self.converter = get_space_adapter(space).make_converter(space)
        self.state: Any = None
        self.stackers: Any = None
        self.last_action: Any = None

    def predict(self, obs: Obs, action_masks: np.ndarray | None = None) -> Any:
        """
        Return the action for the next observation of the episode.

        :param obs: An observation, as the env returned it
        :param action_masks: The result of the env's ``action_masks()``. A maskable policy requires it.
        """
        policy_obs = self.preprocess_observation(obs)
        with th.random.fork_rng(devices=[]):
            th.set_rng_state(self.generator.get_state())
            action, self.state = self.predict_batch(policy_obs, self.state, action_masks)
            self.generator.set_state(th.get_rng_state())
        self.last_action = action[()]
        return self.last_action

    def predict_batch(self, policy_obs: Obs, state: Any, action_masks: np.ndarray | None = None) -> tuple[np.ndarray, Any]:
        """
        Return the actions and the next recurrent state.

        :param policy_obs: One result of ``preprocess_observation``, or a batch of them from episodes that started together
        :param state: The previous recurrent state, or ``None`` at the first step
        :param action_masks: One mask for each observation, if the policy is maskable
        """
        if self.uses_action_masks and action_masks is None:
            raise ValueError(
                "This agent requires `action_masks`, got None. Call predict(obs, action_masks=env.action_masks())."
            )
        array, shape = get_leaves(policy_obs)[0], get_leaves(self.policy_shapes)[0]
        episode_starts = np.full(len(array) if array.ndim > len(shape) else 1, state is None)
        mask_kwargs: dict[str, Any] = {"action_masks": action_masks} if self.uses_action_masks else {}
        return self.policy.predict(policy_obs, state, episode_starts, deterministic=self.deterministic, **mask_kwargs)

    def get_action_masks(self, env: gym.Env) -> np.ndarray | None:
        """Return the current mask of ``env`` if the policy is maskable, and otherwise ``None``."""
        if not self.uses_action_masks:
            return None
        if env.has_wrapper_attr("action_masks"):
            return np.array(env.get_wrapper_attr("action_masks")(), bool)
        warnings.warn(
            "The policy is maskable, but the env has no action_masks() method, so all actions are allowed. "
            "Add the wrapper that provided the masks in training.",
            stacklevel=2,
        )
        space = self.policy.action_space
        return np.ones(spaces.flatdim(space) * (2 if isinstance(space, spaces.MultiBinary) else 1), bool)

    def preprocess_observation(self, obs: Obs) -> Obs:
        """Convert the next observation of the episode to what the policy received in training."""
        shapes = self.policy_shapes
        obs = self.converter.convert_observation(obs, self.last_action, self.mission)
        if isinstance(obs, dict) != isinstance(shapes, dict) or (isinstance(obs, dict) and not set(shapes) <= set(obs)):
            actual = f"the keys {sorted(obs)}" if isinstance(obs, dict) else f"a {type(obs).__name__}"
            raise ValueError(f"The model takes observations of shape {shapes}, got {actual}. Wrap the env as in training.")
        obs = map_obs(lambda _, array: np.array(array), shapes, obs)
        self.stackers = self.stackers or map_obs(FrameStacker, map_obs(np.shape, obs), shapes)
        # VecNormalize may have been inside the stacking, outside it, or outside the transposing. Its space identifies which.
        normalizer = self.vec_normalize if self.vec_normalize is not None and self.vec_normalize.norm_obs else None
        for stage in (lambda _, array: array, FrameStacker.stack_frame, FrameStacker.transpose_image):
            obs = map_obs(stage, self.stackers, obs)
            if normalizer is not None and map_obs(np.shape, obs) == get_shapes(normalizer.observation_space):
                obs, normalizer = normalizer.normalize_obs(obs), None
        if normalizer is not None:
            raise ValueError(
                f"The VecNormalize statistics have shape {get_shapes(normalizer.observation_space)}, and the model takes "
                f"{shapes}. Put the model's own statistics beside it."
            )
        return obs
