"""``Agent.preprocess_observation`` in torch, with the stacked frames as an explicit state."""

import math

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from sb3_pgfdc.agent.inference import FrameStacker, get_shapes


class LeafPreprocessor(nn.Module):
    """
    Normalize, stack and transpose one array of a batch of observations.

    :param key: Key of the array, or ``None`` if the observation is not a dict
    :param frame_shape: Shape of the array in the env's observation
    :param policy_shape: Shape of the array in the policy's observation
    :param vec_normalize: The statistics that the policy was trained under
    :ivar state_size: Number of elements of the previous frames
    """

    mean: th.Tensor
    std: th.Tensor

    def __init__(
        self, key: str | None, frame_shape: tuple[int, ...], policy_shape: tuple[int, ...], vec_normalize: VecNormalize | None
    ) -> None:
        super().__init__()
        stacker = FrameStacker(frame_shape, policy_shape)
        self.frame_shape, self.is_transposed = frame_shape, stacker.is_transposed
        self.stack_axis = 1 if stacker.channels_order == "first" else len(frame_shape)
        self.frame_size = math.prod(frame_shape)
        self.state_size = (stacker.frame_count - 1) * self.frame_size
        self.normalized_shape: tuple[int, ...] | None = None
        if vec_normalize is not None and vec_normalize.norm_obs:
            statistics = vec_normalize.obs_rms
            if rms := statistics.get(str(key)) if isinstance(statistics, dict) else statistics:
                shapes = get_shapes(vec_normalize.observation_space)
                self.normalized_shape, self.clip = shapes if key is None else shapes[key], float(vec_normalize.clip_obs)
                self.register_buffer("mean", th.as_tensor(rms.mean))
                self.register_buffer("std", th.as_tensor(np.sqrt(rms.var + vec_normalize.epsilon)))

    def _normalize_values(self, values: th.Tensor) -> th.Tensor:
        # VecNormalize computes in float64, which matters for a large mean with a small variance.
        return ((values.double() - self.mean) / self.std).float().clamp(-self.clip, self.clip)

    def forward(self, frame: th.Tensor, state: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Return the policy's input as float32, and the next state."""
        # The shape of the statistics identifies the position of VecNormalize among the VecEnv wrappers.
        is_normalized_first = self.normalized_shape == self.frame_shape
        values = self._normalize_values(frame) if is_normalized_first else frame.float()
        if self.state_size:
            history = th.cat([state, values.flatten(1)], 1)
            frames = [part.reshape(-1, *self.frame_shape) for part in history.split(self.frame_size, 1)]
            values, state = th.cat(frames, self.stack_axis), history[:, self.frame_size :]
        is_pending = self.normalized_shape is not None and not is_normalized_first
        if is_pending and self.normalized_shape == tuple(map(int, values.shape[1:])):
            values, is_pending = self._normalize_values(values), False
        if self.is_transposed:
            values = values.permute(0, 3, 1, 2).contiguous()
        return self._normalize_values(values) if is_pending else values, state
