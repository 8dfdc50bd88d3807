"""Conversion between raw observations and the output of ``VecNormalize``, ``VecFrameStack`` and ``VecTransposeImage``."""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import (
    StackedObservations,
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_pgfdc.common.spaces import get_subspaces
from sb3_pgfdc.common.transitions import Obs, get_leaves, index_obs, map_obs

OBSERVATION_WRAPPERS = (VecNormalize, VecFrameStack, VecTransposeImage)
UNNORMALIZED_TERMINAL_KEY = "unnormalized_terminal_observation"


def iter_vec_wrappers(venv: VecEnv | None) -> Iterator[VecEnvWrapper]:
    """Yield the wrappers of ``venv``, outermost first."""
    while isinstance(venv, VecEnvWrapper):
        yield venv
        venv = venv.venv


class VecCopyTerminalObservation(VecEnvWrapper):
    """Inserted under ``VecNormalize``, which clips ``info["terminal_observation"]`` and does not keep the original."""

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        for env_index in np.flatnonzero(dones):
            infos[env_index][UNNORMALIZED_TERMINAL_KEY] = deepcopy(infos[env_index].get("terminal_observation"))
        return obs, rewards, dones, infos


def _get_stacks(wrapper: VecFrameStack) -> StackedObservations | dict[str, StackedObservations]:
    """Return the frame stack of ``wrapper``, or one per key of a ``Dict`` space."""
    return getattr(wrapper.stacked_obs, "sub_stacked_observations", wrapper.stacked_obs)


def _get_newest_frame(stacked_obs: np.ndarray, stack: StackedObservations) -> np.ndarray:
    return np.split(stacked_obs, stack.n_stack, axis=stack.stack_dimension)[-1]


def _transpose_images(wrapper: VecTransposeImage, obs: Obs, axes: tuple[int, ...]) -> Obs:
    if wrapper.skip:
        return obs
    if isinstance(obs, dict):
        return {key: array.transpose(axes) if key in wrapper.image_space_keys else array for key, array in obs.items()}
    return obs.transpose(axes)


def _cast_to_space(array: np.ndarray, space: spaces.Space) -> np.ndarray:
    needs_rounding = array.dtype.kind == "f" and np.dtype(space.dtype).kind != "f"
    return np.array(array.round() if needs_rounding else array, dtype=space.dtype, order="C").reshape(-1, *space.shape or ())


def unstack_observations(obs: Obs, wrappers: list[VecEnvWrapper]) -> Obs:
    """Undo the frame stacking and transposing of ``wrappers`` (outermost first), keeping the newest frame."""
    for wrapper in wrappers:
        if isinstance(wrapper, VecFrameStack):
            obs = map_obs(_get_newest_frame, obs, _get_stacks(wrapper))
        elif isinstance(wrapper, VecTransposeImage):
            obs = _transpose_images(wrapper, obs, (0, 2, 3, 1))
    return obs


class ObservationPipeline:
    """
    The wrappers between the observations of ``venv`` and the raw ones, which demonstrations contain and rewards score.

    Any other wrapper that changes the observation space cannot be inverted, so its output is treated as raw.

    :param venv: Vectorized environment
    :ivar wrappers: The instances of ``OBSERVATION_WRAPPERS``, outermost first
    :ivar raw_space: Space of the raw observations
    :ivar normalizer: Innermost ``VecNormalize``, if any
    :ivar unnormalized_depth: Index in ``wrappers`` of the first wrapper under ``normalizer``; 0 without one
    """

    def __init__(self, venv: VecEnv) -> None:
        self.wrappers: list[VecEnvWrapper] = []
        raw_space = venv.observation_space
        for wrapper in iter_vec_wrappers(venv):
            if isinstance(wrapper, OBSERVATION_WRAPPERS):
                self.wrappers.append(wrapper)
                raw_space = wrapper.venv.observation_space
            elif wrapper.observation_space != wrapper.venv.observation_space:
                break
        self.raw_space = deepcopy(raw_space)  # A VecNormalize that is added later modifies a Dict space in place.
        self.normalizer = next((wrapper for wrapper in reversed(self.wrappers) if isinstance(wrapper, VecNormalize)), None)
        self.unnormalized_depth = self.wrappers.index(self.normalizer) + 1 if self.normalizer else 0

    def preserve_terminal_observations(self) -> None:
        """Insert the wrapper that ``get_raw_terminal_obs`` requires under ``normalizer``."""
        if self.normalizer is not None and not isinstance(self.normalizer.venv, VecCopyTerminalObservation):
            self.normalizer.venv = VecCopyTerminalObservation(self.normalizer.venv)

    def get_raw_obs(self, obs: Obs) -> Obs:
        """Return a raw copy of ``obs``, which must be the latest batch that the environment returned."""
        unnormalized_obs = obs if self.normalizer is None else self.normalizer.old_obs
        obs = unstack_observations(unnormalized_obs, self.wrappers[self.unnormalized_depth :])
        if self.normalizer is not None and isinstance(self.raw_space, spaces.Dict):
            # VecNormalize has overwritten the space of each image that it normalizes.
            for key, subspace in self.raw_space.items():
                if obs[key].dtype == np.uint8 and obs[key].ndim == 4 and subspace.dtype != np.uint8:
                    self.raw_space[key] = spaces.Box(0, 255, subspace.shape, np.uint8)
        return map_obs(_cast_to_space, obs, get_subspaces(self.raw_space))

    def get_raw_terminal_obs(self, info: dict[str, Any]) -> Obs:
        """Return the raw final observation of an episode from the ``info`` of its last step, as a batch of size 1."""
        terminal_obs = info[UNNORMALIZED_TERMINAL_KEY if self.normalizer else "terminal_observation"]
        batch = map_obs(lambda array: np.asarray(array)[None], terminal_obs)
        obs = unstack_observations(batch, self.wrappers[self.unnormalized_depth :])
        return map_obs(_cast_to_space, obs, get_subspaces(self.raw_space))

    def gather_histories(
        self, raw_obs: Obs, indices: np.ndarray, episode_steps: np.ndarray, stride: int = 1
    ) -> tuple[Obs, np.ndarray]:
        """
        Collect the arguments of ``transform_histories`` for the observations ``raw_obs[indices]``.

        :param raw_obs: Batch that contains these observations and their predecessors
        :param indices: Rows of ``raw_obs``
        :param episode_steps: Number of steps that precede each of these rows in its episode
        :param stride: Number of rows between consecutive steps of an episode
        :return: Each observation followed along axis 1 by as many predecessors as are stacked, and ``episode_steps``
        """
        max_lag = sum(wrapper.stacked_obs.n_stack - 1 for wrapper in self.wrappers if isinstance(wrapper, VecFrameStack))
        lags = np.minimum(np.arange(max_lag + 1), episode_steps[:, None])
        return index_obs(raw_obs, indices[:, None] - stride * lags), episode_steps

    def transform_histories(self, histories: Obs, episode_steps: np.ndarray, depth: int = 0, lag: int = 0) -> Obs:
        """
        Compute the observations that the wrappers would return, with their current normalization statistics.

        :param histories: From ``gather_histories``
        :param episode_steps: From ``gather_histories``
        :param depth: Number of outermost wrappers to skip
        :param lag: Number of steps to go back in each history
        """
        if depth == len(self.wrappers):
            return index_obs(histories, (slice(None), lag))
        wrapper = self.wrappers[depth]
        get_input = partial(self.transform_histories, histories, episode_steps, depth + 1)
        if isinstance(wrapper, VecNormalize):
            return wrapper.normalize_obs(get_input(lag))
        if isinstance(wrapper, VecTransposeImage):
            return _transpose_images(wrapper, get_input(lag), (0, 3, 1, 2))
        assert isinstance(wrapper, VecFrameStack)
        frame_lags = range(lag + wrapper.stacked_obs.n_stack - 1, lag - 1, -1)

        def stack_frames(stack: StackedObservations, *frames: np.ndarray) -> np.ndarray:
            # Frames from before the start of the episode are zero.
            masked = [(frame.T * (episode_steps >= frame_lag)).T for frame_lag, frame in zip(frame_lags, frames, strict=True)]
            return np.concatenate(masked, axis=stack.stack_dimension)

        return map_obs(stack_frames, _get_stacks(wrapper), *map(get_input, frame_lags))

    def transform_episode(self, raw_obs: Obs, depth: int = 0) -> Obs:
        """
        Compute the observations that the wrappers would return during one episode.

        :param raw_obs: Consecutive observations, starting with the initial one
        :param depth: Number of outermost wrappers to skip
        """
        steps = np.arange(len(get_leaves(raw_obs)[0]))
        return self.transform_histories(*self.gather_histories(raw_obs, steps, steps), depth)

    def update_normalization(self, histories: Obs, episode_steps: np.ndarray) -> None:
        """Add the result of ``gather_histories`` to the observation statistics of each ``VecNormalize`` in training."""
        for depth, wrapper in reversed(list(enumerate(self.wrappers))):
            if isinstance(wrapper, VecNormalize) and wrapper.training and wrapper.norm_obs:
                inputs = self.transform_histories(histories, episode_steps, depth + 1)
                map_obs(lambda statistics, obs: statistics.update(obs), wrapper.obs_rms, inputs)
