"""The latest steps of each environment, and the removal of loops from them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sb3_pgfdc.common.hashing import find_unique_rows
from sb3_pgfdc.common.jit import jit_compile
from sb3_pgfdc.common.transitions import Obs, RingBuffer, TrainingStep, index_obs
from sb3_pgfdc.wrappers.pipeline import ObservationPipeline

MAX_STEPS_PER_ENV = 512


class CloningBatch(NamedTuple):
    """The result of ``ObservationPipeline.gather_histories``, and the target and the action mask of each row."""

    histories: Obs
    episode_steps: np.ndarray
    actions: np.ndarray
    action_masks: np.ndarray


@jit_compile
def _find_shortest_path(nodes: np.ndarray) -> np.ndarray:
    """Run Bellman-Ford on the graph in which step ``i`` leads from ``nodes[i]`` to ``nodes[i + 1]``."""
    distances = np.full(nodes.max() + 1, len(nodes) + 1)
    best_steps = np.zeros(len(distances), np.int64)
    distances[nodes[-1]], best_steps[nodes[-1]] = 1, len(nodes) - 1
    has_changed = True
    while has_changed:
        has_changed = False
        for step in range(len(nodes) - 2, -1, -1):
            if distances[nodes[step + 1]] + 1 < distances[nodes[step]]:
                distances[nodes[step]], best_steps[nodes[step]] = distances[nodes[step + 1]] + 1, step
                has_changed = True
    path = np.empty(distances[nodes[0]], np.int64)
    path[0] = best_steps[nodes[0]]
    for index in range(1, len(path)):
        path[index] = best_steps[nodes[path[index - 1] + 1]]
    return path


def remove_loops(obs: Obs) -> np.ndarray:
    """Return the indices of the fewest steps that lead from the first of the consecutive ``obs`` to the last step."""
    return _find_shortest_path(find_unique_rows(obs)[1])


class TrajectoryBuffer:
    """
    Stores the latest ``MAX_STEPS_PER_ENV`` steps of each environment, interleaved.

    :param n_envs: Number of environments
    :param pipeline: Conversion of raw observations for the policy
    :param get_loop_observation: Selects the part of a batch of observations whose repetition is a loop
    """

    def __init__(self, n_envs: int, pipeline: ObservationPipeline, get_loop_observation: Callable[[Obs], Obs]) -> None:
        self.n_envs, self.pipeline, self.get_loop_observation = n_envs, pipeline, get_loop_observation
        self._buffer = RingBuffer(MAX_STEPS_PER_ENV * n_envs)

    def __len__(self) -> int:
        return len(self._buffer)

    def add(self, step: TrainingStep, action_masks: np.ndarray) -> None:
        """Store ``step`` with the masks under which its actions were chosen. They have no columns if there are none."""
        self._buffer.add(step.batch.obs, step.batch.acts, step.episode_steps - 1, action_masks)

    def sample_observations(self, batch_size: int, rng: np.random.Generator) -> tuple[Obs, Obs, np.ndarray]:
        """Return random raw observations, their histories and their episode steps."""
        obs, _, episode_steps, _ = self._buffer.columns
        # The predecessors of the newer half have not been overwritten yet.
        indices = self._buffer.sample_indices(batch_size, rng, -(-self._buffer.capacity // 2))
        return index_obs(obs, indices), *self.pipeline.gather_histories(obs, indices, episode_steps[indices], self.n_envs)

    def get_segment(self, env_index: int, step_count: int, max_length: int) -> CloningBatch:
        """
        Return the latest steps of one environment, without loops.

        :param env_index: Index of the environment
        :param step_count: Number of steps to go back, within the current episode
        :param max_length: Number of final steps to keep after loops are removed
        """
        buffer = self._buffer
        lags = np.arange(max(1, min(step_count, buffer.capacity // self.n_envs)), 0, -1)
        indices = (buffer.total_added - lags * self.n_envs + env_index) % buffer.capacity
        obs, actions, _, action_masks = (index_obs(column, indices) for column in buffer.columns)
        path = remove_loops(self.get_loop_observation(obs))
        kept_steps = np.arange(len(path))[-max_length:]
        histories = self.pipeline.gather_histories(index_obs(obs, path), kept_steps, kept_steps)
        return CloningBatch(*histories, actions[path[kept_steps]], action_masks[path[kept_steps]])
