"""The wrapper that passes each raw step to a trainer, and adds the bonuses it returns to the task's reward."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, Protocol

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from sb3_pgfdc.common.spaces import check_space
from sb3_pgfdc.common.transitions import Obs, check_finite, get_leaves, map_obs
from sb3_pgfdc.rewards.base import Reward
from sb3_pgfdc.wrappers.cloning_config import CloningConfig, CloningOption, parse_cloning_option
from sb3_pgfdc.wrappers.guards import check_caller
from sb3_pgfdc.wrappers.pipeline import ObservationPipeline, iter_vec_wrappers

DEFAULT_DEMO_BATCH_FRACTION = 0.25


class StepProcessor(Protocol):
    """
    What a wrapper requires of the trainer that ``IntrinsicRewardCallback`` attaches to it.

    :ivar bonus_info_key: Key under which ``process_step`` stores each bonus in ``info`` for HER
    """

    bonus_info_key: str

    @property
    def root_callback(self) -> BaseCallback | None:
        """Outermost callback of the running ``learn()`` call."""

    @property
    def is_collecting(self) -> bool:
        """Whether a step that is taken now belongs to the algorithm's rollout."""

    def interrupt_episodes(self) -> None:
        """Discard the running episodes, after a reset or a step outside the rollout."""

    def process_step(
        self, obs: Obs, actions: np.ndarray, next_obs: Obs, rewards: np.ndarray, dones: np.ndarray, infos: Sequence[dict]
    ) -> np.ndarray | None:
        """Process one raw training step, and return the bonus of each environment, or ``None`` if it is deferred."""


class VecIntrinsicReward(VecEnvWrapper):
    """
    Add intrinsic rewards to the task's reward while a model trains with ``IntrinsicRewardCallback``.

    .. note::
        Outside training, as in evaluation, rewards are returned unchanged, nothing is updated and no file is read.

    :param venv: Vectorized environment to wrap
    :param rewards: Instances of ``Reward``. Each adds its weighted score.
    :param demos: Any source accepted by ``load_demonstrations``
    :param safe_endings: Whether to correct the termination bias of the intrinsic rewards
    :param cloning: Whether to run behavior cloning on ``demos`` and on the agent's high-return episodes. A
        ``CloningConfig``, or a dict of its options, enables it with other hyperparameters.
    :param clone_last: Number of final steps to clone from each such episode. ``None`` sets no extra limit.
    :param replay_demos: Whether an off-policy algorithm also samples ``demos``. Their rewards come from the file, else
        from ``compute_reward``, else from the step reward and success reward observed in training.
    :param demo_batch_fraction: Fraction of each replay batch that ``replay_demos`` takes from ``demos``
    :ivar raw_obs: Latest observations, before any normalization, stacking or transposing
    :ivar task_rewards: Latest rewards, without any bonus or normalization
    :ivar training_end_callbacks: Functions that are called with the model after each ``learn()``
    """

    rewards: tuple[Reward, ...]
    demos: Any
    safe_endings: bool
    cloning: CloningConfig | None
    clone_last: int | None
    replay_demos: bool
    demo_batch_fraction: float
    pipeline: ObservationPipeline
    task_rewards: np.ndarray
    _inner_reward_wrapper: VecIntrinsicReward | None
    _normalizers: list[VecNormalize]

    def __init__(
        self,
        venv: VecEnv,
        *rewards: Reward,
        demos: Any = None,
        safe_endings: bool = True,
        cloning: CloningOption = False,
        clone_last: int | None = None,
        replay_demos: bool = False,
        demo_batch_fraction: float = DEFAULT_DEMO_BATCH_FRACTION,
    ) -> None:
        name = type(self).__name__
        if not isinstance(venv, VecEnv):
            raise ValueError(f"{name} wraps a VecEnv, got {venv!r}. Create one with SB3's make_vec_env.")
        for reward in rewards:
            if not isinstance(reward, Reward):
                raise ValueError(f"{name} takes instances of Reward, got {reward!r}. Pass a demonstration as demos=...")
        if demos is None and any(reward.needs_demos for reward in rewards):
            raise ValueError(f"{name} needs a demonstration. Pass demos=..., or use a curiosity reward such as VecICM.")
        if clone_last is not None and not (isinstance(clone_last, int) and clone_last > 0):
            raise ValueError(f"clone_last must be a positive integer or None, got {clone_last!r}.")
        if not (isinstance(demo_batch_fraction, Real) and 0 < demo_batch_fraction < 1):
            raise ValueError(
                f"demo_batch_fraction must be greater than 0 and less than 1, got {demo_batch_fraction!r}. "
                "To sample no demonstrations, pass replay_demos=False."
            )
        super().__init__(venv)
        self.rewards, self.demos, self.safe_endings = rewards, demos, safe_endings
        self.cloning, self.clone_last = parse_cloning_option(cloning), clone_last
        self.replay_demos, self.demo_batch_fraction = replay_demos, float(demo_batch_fraction)
        self.pipeline = ObservationPipeline(venv)
        self.pipeline.preserve_terminal_observations()
        check_space(self.pipeline.raw_space)
        check_space(self.action_space)
        self._inner_reward_wrapper = next((w for w in iter_vec_wrappers(venv) if isinstance(w, VecIntrinsicReward)), None)
        self._normalizers = [wrapper for wrapper in iter_vec_wrappers(venv) if isinstance(wrapper, VecNormalize)]
        self.trainer: StepProcessor | None = None
        self.training_end_callbacks: list[Callable[[BaseAlgorithm], None]] = []
        self.raw_obs: Obs = None

    def reset(self) -> VecEnvObs:
        check_caller(self, None)
        obs = self.venv.reset()
        self.raw_obs = self.pipeline.get_raw_obs(obs)
        if self.trainer is not None:
            self.trainer.interrupt_episodes()
        return obs

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = np.array(actions, self.action_space.dtype).reshape(-1, *self.action_space.shape or ())
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        obs, rewards, dones, infos = self.venv.step_wait()
        previous_obs, self.raw_obs = self.raw_obs, self.pipeline.get_raw_obs(obs)
        self.task_rewards = self._get_task_rewards(rewards)
        check_caller(self, self.trainer.root_callback if self.trainer else None)
        if self.trainer is None:
            return obs, rewards, dones, infos
        if not self.trainer.is_collecting:
            self.trainer.interrupt_episodes()
            return obs, rewards, dones, infos
        done_mask = np.array(dones, bool)
        next_obs = self._get_next_obs(done_mask, infos)
        bonuses = self.trainer.process_step(previous_obs, self.actions, next_obs, self.task_rewards, done_mask, infos)
        rewards = np.array(rewards, np.float32)
        return obs, rewards if bonuses is None else rewards + bonuses, dones, infos

    def env_method(self, method_name: str, *args: Any, **kwargs: Any) -> list[Any]:
        """Call a method of the environments. When HER calls ``compute_reward``, add the stored bonus of each step."""
        results = super().env_method(method_name, *args, **kwargs)
        if method_name != "compute_reward" or self.trainer is None or len(args) < 3 or not isinstance(args[2], np.ndarray):
            return results
        bonuses = np.array([info.get(self.trainer.bonus_info_key, 0.0) for info in args[2]])
        return [rewards + bonuses for rewards in results]

    def _get_task_rewards(self, rewards: np.ndarray) -> np.ndarray:
        if self._inner_reward_wrapper is not None:
            return self._inner_reward_wrapper.task_rewards
        return np.array(self._normalizers[-1].get_original_reward() if self._normalizers else rewards, np.float32)

    def _get_next_obs(self, dones: np.ndarray, infos: list[dict]) -> Obs:
        """Return ``raw_obs``, with the final observation of each ended episode in place of the one after the reset."""
        if not np.count_nonzero(dones):
            return self.raw_obs
        check_finite(self.raw_obs, "an observation of the env")
        next_obs = map_obs(np.copy, self.raw_obs)
        for env_index in np.flatnonzero(dones):
            if "terminal_observation" not in infos[env_index]:
                raise ValueError(
                    f"{type(self.unwrapped).__name__} ended an episode without info['terminal_observation'], which "
                    f"{type(self).__name__} requires. Store each episode's final observation there, as SB3's VecEnvs do."
                )
            terminal_obs = self.pipeline.get_raw_terminal_obs(infos[env_index])
            for array, terminal_array in zip(get_leaves(next_obs), get_leaves(terminal_obs), strict=True):
                array[env_index] = terminal_array[0]
        return next_obs
