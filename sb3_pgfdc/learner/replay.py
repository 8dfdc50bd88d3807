"""The replay buffer of the learner. It stores raw steps, so features and shaping always use the current relations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from sb3_pgfdc.common.transitions import RingBuffer
from sb3_pgfdc.rewards.relations.relation import RelationSet

# Fractions of each batch. The rest comes from all episodes of the agent and the teachers.
DEMO_FRACTION, SUCCESS_FRACTION = 1 / 16, 3 / 16
SUCCESS_BUFFER_SIZE = 10_000


@dataclass(frozen=True)
class EpisodeData:
    """
    A complete episode.

    :param obs: Flat observations, one more than there are steps
    :param actions: Actions in [-1, 1]
    :param rewards: Rewards of the task. NaN stands for the usual reward of a step.
    :param bonuses: Intrinsic rewards, in units of a success
    :param is_terminated: Whether no value follows the last step
    :param is_success: Whether it ended in success
    """

    obs: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    bonuses: np.ndarray
    is_terminated: bool
    is_success: bool


class EpisodeReplayBuffer(ReplayBuffer):
    """
    Sample n-step transitions with fixed fractions of demonstrations, which are never overwritten, and of successes.

    Rewards are normalized so that a success is worth 1, whether it ends the episode or is rewarded at each further step.

    :param buffer_size: Number of steps of the agent and the teachers
    :param observation_space: Observation space of the env
    :param action_space: Action space of the env
    :param device: Device of the samples
    :param gamma: Discount factor
    :param n_steps: Number of steps of each return
    :param rng: Generator for sampling
    :ivar encode: Maps flat observations and their episode steps to features. It is set during training, and not pickled.
    """

    stores_demonstrations = True

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        device: th.device,
        gamma: float,
        n_steps: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(1, spaces.flatten_space(observation_space), action_space, device)
        self.gamma, self.n_steps, self.rng = gamma, n_steps, rng
        self.steps, self.success_steps = RingBuffer(buffer_size), RingBuffer(SUCCESS_BUFFER_SIZE)
        self.demo_columns: list[np.ndarray] = []
        self.step_cost = self.reward_range = 0.0
        self.relation_set: RelationSet | None = None
        self.shaping_weight = 0.0
        self.encode: Callable[[th.Tensor, th.Tensor], th.Tensor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"encode": None}

    def size(self) -> int:
        return len(self.steps)

    def add(self, *args: Any, **kwargs: Any) -> None:
        """Ignore the algorithm's single steps. The training hook calls ``add_episode``."""

    def set_demos(self, demos: list[EpisodeData]) -> None:
        self.demo_columns = [np.concatenate(arrays) for arrays in zip(*map(self._make_columns, demos), strict=True)]
        for demo in demos:
            self._update_reward_statistics(demo.rewards[np.isfinite(demo.rewards)])

    def add_episode(self, episode: EpisodeData) -> None:
        columns = self._make_columns(episode)
        self.steps.add(*columns)
        if episode.is_success:
            self.success_steps.add(*columns)
        self._update_reward_statistics(episode.rewards)

    def _update_reward_statistics(self, rewards: np.ndarray) -> None:
        """The step cost is removed, since it would make a failure that ends the episode attractive."""
        if len(rewards):
            self.step_cost = min(self.step_cost, float(np.median(rewards)))
            self.reward_range = max(self.reward_range, float(np.abs(rewards - self.step_cost).max()))

    def _make_columns(self, episode: EpisodeData) -> list[np.ndarray]:
        length = len(episode.actions)
        starts = np.arange(length)
        ends = np.minimum(starts + self.n_steps, length)
        is_final = episode.is_terminated & (ends == length)

        def sum_discounted(values: np.ndarray) -> np.ndarray:
            return np.correlate(np.append(values, np.zeros(self.n_steps - 1)), self.gamma ** np.arange(self.n_steps))

        is_known = np.isfinite(episode.rewards)
        scalars = [
            starts,
            ends,
            sum_discounted(np.where(is_known, episode.rewards, 0)),
            sum_discounted(is_known),
            sum_discounted(episode.bonuses) + is_final * episode.is_success * self.gamma ** (ends - starts - 1),
            self.gamma ** (ends - starts) * ~is_final,
        ]
        columns = [episode.obs[starts], episode.obs[ends], episode.actions, np.column_stack(scalars)]
        return [column.astype(np.float32) for column in columns]

    def sample(self, batch_size: int, env: Any = None) -> ReplayBufferSamples:
        assert self.encode is not None
        success_count = int(SUCCESS_FRACTION * batch_size) if len(self.success_steps) else 0
        demo_count = max(int(DEMO_FRACTION * batch_size), 1) if len(self.steps) else batch_size
        demo_indices = self.rng.integers(len(self.demo_columns[0]), size=demo_count)
        parts = [[column[demo_indices] for column in self.demo_columns]]
        for buffer, count in ((self.success_steps, success_count), (self.steps, batch_size - demo_count - success_count)):
            parts += [buffer.sample(count, self.rng, buffer.capacity)] if count else []
        obs, next_obs, actions, scalars = map(np.concatenate, zip(*parts, strict=True))
        starts, ends, task_rewards, known_weights, normalized_rewards, discounts = scalars.T

        both_obs = np.concatenate([obs, next_obs])
        task_scale = (1 - self.gamma) / self.reward_range if self.reward_range else 0.0
        rewards = normalized_rewards + task_scale * (task_rewards - self.step_cost * known_weights)
        if self.relation_set is not None:
            potentials = self.relation_set.compute_potential(both_obs)
            rewards = rewards + self.shaping_weight * (potentials[batch_size:] - potentials[:batch_size])

        def to_tensor(array: np.ndarray) -> th.Tensor:
            return th.as_tensor(array, dtype=th.float32, device=self.device)

        features, next_features = self.encode(to_tensor(both_obs), to_tensor(np.concatenate([starts, ends]))).chunk(2)
        discount_column = to_tensor(discounts[:, None])
        dones = (discount_column == 0).float()
        return ReplayBufferSamples(
            features, to_tensor(actions), next_features, dones, to_tensor(rewards[:, None]), discount_column
        )
