"""The callback that trains, logs and saves the reward wrappers, and one that logs the metric of the CRW paper."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback

from sb3_pgfdc.common.sb3_compat import get_last_obs
from sb3_pgfdc.common.transitions import check_finite
from sb3_pgfdc.policies.features import ObservationStatisticsUpdater
from sb3_pgfdc.policies.ucb import UCBPolicy
from sb3_pgfdc.training.checkpoint import STATE_ATTRIBUTE, LazyTrainingState, load_training_state
from sb3_pgfdc.training.trainer import Trainer
from sb3_pgfdc.wrappers.guards import check_model
from sb3_pgfdc.wrappers.intrinsic import VecIntrinsicReward
from sb3_pgfdc.wrappers.pipeline import iter_vec_wrappers

LOG_INTERVAL_CALLS = 16
# No callback of these packages reads the rewards of a step.
LIBRARY_PACKAGES = ("stable_baselines3", "sb3_contrib", "rl_zoo3", "sb3_pgfdc")


class IntrinsicRewardCallback(BaseCallback):
    """
    Attach a trainer to each reward wrapper of the model's environment, and train, log and save its rewards.

    :param asynchronous: Whether to update each reward in a process of its own while the agent collects steps (PGfDC's
        Algorithm 2). Results then depend on timing, so a seed no longer reproduces a run.
    :param verbose: Verbosity level, as for any SB3 callback
    :param score_rollouts: Whether rewards with networks may score many steps of an on-policy algorithm at once. That fills
        the rollout buffer with the same values faster, but ``locals["rewards"]`` lacks the bonus. ``None`` enables it unless
        ``learn()`` has a custom callback, which might read that.
    """

    def __init__(self, asynchronous: bool = False, verbose: int = 0, *, score_rollouts: bool | None = None) -> None:
        super().__init__(verbose)
        self.asynchronous, self.score_rollouts = asynchronous, score_rollouts
        self.trainers: list[Trainer] = []

    def _on_training_start(self) -> None:
        model = self.model
        wrappers = [wrapper for wrapper in iter_vec_wrappers(model.env) if isinstance(wrapper, VecIntrinsicReward)][::-1]
        self.statistics_updater = ObservationStatisticsUpdater(model.policy)
        if not (wrappers or self.statistics_updater.extractors or isinstance(model.policy, UCBPolicy)):
            raise ValueError(
                "IntrinsicRewardCallback found no reward wrapper. Wrap the env, as in VecPGfDCPlus(venv, demos=...)."
            )
        self.root_callback = self.locals["callback"]
        callbacks = list(_iter_callbacks(self.root_callback))
        if sum(isinstance(callback, IntrinsicRewardCallback) for callback in callbacks) > 1:
            raise ValueError("learn() got two IntrinsicRewardCallbacks. Pass one: it serves all wrappers.")
        score_rollouts = not any(map(_is_custom_callback, callbacks)) if self.score_rollouts is None else self.score_rollouts
        state, rng = load_training_state(model), np.random.default_rng(model.seed)
        self.trainers = []
        for wrapper, (trainer_name, *reward_names) in zip(wrappers, _make_unique_names(wrappers), strict=True):
            check_model(model, wrapper)
            check_finite(wrapper.raw_obs, "an observation of the env")
            # A further learn() with the same model and environment reuses the trainer, with its stored transitions.
            trainer = wrapper.trainer
            if not isinstance(trainer, Trainer) or trainer.model is not model or trainer.env is not model.env:
                trainer = Trainer(wrapper, model, trainer_name, reward_names, rng)
            trainer.load_state_dict(state)
            trainer.start_training(self.asynchronous, score_rollouts)
            wrapper.trainer = trainer
            self.trainers.append(trainer)
        setattr(model, STATE_ATTRIBUTE, LazyTrainingState(self.trainers, state))

    def _on_rollout_start(self) -> None:
        # The policy may change only between an update of the algorithm and its next rollout.
        self.statistics_updater.update(get_last_obs(self.model))
        for trainer in self.trainers:
            for key, value in trainer.start_rollout(self.root_callback).items():
                self.logger.record_mean(key, value)

    def update_child_locals(self, locals_: dict[str, Any]) -> None:
        """SB3 calls this directly after each of its steps, before any callback can use the environment."""
        for trainer in self.trainers:
            actions = locals_.get("clipped_actions", locals_["actions"])
            trainer.finish_algorithm_step(locals_["new_obs"], actions, locals_["rewards"], locals_["dones"])

    def _on_step(self) -> bool:
        self.statistics_updater.add(self.locals["new_obs"])
        if isinstance(self.model.policy, UCBPolicy):
            self.model.policy.count_actions(self.locals["actions"])
        for trainer in self.trainers:
            for key, value in trainer.update_rewards():
                self.logger.record_mean(key, value)
        if self.trainers and (self.n_calls % LOG_INTERVAL_CALLS == 1 or np.count_nonzero(self.locals["dones"])):
            self._log_statistics()
        return True

    def _on_rollout_end(self) -> None:
        self._log_statistics()
        for trainer in self.trainers:
            trainer.phase_tracker.end_rollout()

    def _on_training_end(self) -> None:
        # RL Zoo can call this twice.
        trainers, self.trainers = self.trainers, []
        for trainer in trainers:
            trainer.end_training()
        if trainers:
            setattr(self.model, STATE_ATTRIBUTE, bytes(getattr(self.model, STATE_ATTRIBUTE)))
        for trainer in trainers:
            for function in trainer.wrapper.training_end_callbacks:
                function(self.model)

    def _log_statistics(self) -> None:
        for trainer in self.trainers:
            for name, bonus_mean in zip(trainer.rewards, trainer.bonus_combiner.bonus_means, strict=True):
                self.logger.record(f"{name}/bonus", bonus_mean.mean)
        if self.trainers:
            tracker = self.trainers[0].episode_tracker
            for key, values in (("task/return", tracker.returns), ("task/success_rate", tracker.successes)):
                if values:
                    self.logger.record(key, fmean(values))


def _make_unique_names(wrappers: list[VecIntrinsicReward]) -> Iterator[list[str]]:
    """Yield, per wrapper, the checkpoint keys of its trainer and of its rewards. A repeated name gets a number."""
    name_counts: Counter[str] = Counter()
    for wrapper in wrappers:
        names = []
        for name in ("task", *(reward.name for reward in wrapper.rewards)):
            name_counts[name] += 1
            names.append(name if name_counts[name] == 1 else f"{name}_{name_counts[name]}")
        yield names


def _iter_callbacks(callback: BaseCallback) -> Iterator[BaseCallback]:
    """Yield ``callback`` and all that it contains, as a ``CallbackList`` or an ``EvalCallback`` does."""
    yield callback
    children = [getattr(callback, name, None) for name in ("callback", "callback_on_new_best")]
    for child in (*getattr(callback, "callbacks", ()), *children):
        if isinstance(child, BaseCallback):
            yield from _iter_callbacks(child)


def _is_custom_callback(callback: BaseCallback) -> bool:
    return isinstance(callback, ConvertCallback) or type(callback).__module__.partition(".")[0] not in LIBRARY_PACKAGES


def update_running_reward(previous: float | None, episode_return: float) -> float:
    """Update the CRW paper's metric: an exponential moving average of returns, initialized with the first return."""
    return episode_return if previous is None else 0.99 * previous + 0.01 * episode_return


class RunningRewardCallback(BaseCallback):
    """
    Log ``task/running_reward``, from the returns that ``Monitor`` reports.

    :param max_episodes: Number of episodes, over all environments, after which training stops. ``None`` sets no limit.
    :param verbose: Verbosity level, as for any SB3 callback
    """

    def __init__(self, max_episodes: int | None = None, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.max_episodes = max_episodes
        self.episodes = 0
        self.value: float | None = None

    def _on_step(self) -> bool:
        for info in self.locals["infos"]:
            if "episode" in info and self.episodes != self.max_episodes:
                self.episodes += 1
                self.value = update_running_reward(self.value, float(info["episode"]["r"]))
                self.logger.record("task/running_reward", self.value)
        if self.episodes == self.max_episodes:
            self.logger.dump(self.num_timesteps)
        return self.episodes != self.max_episodes
