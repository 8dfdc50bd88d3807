"""The callback that shows the progress of a run, evaluates it, saves it and stops it."""

import math
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from stable_baselines3.common.callbacks import BaseCallback
from tqdm import tqdm

from sb3_pgfdc.agent.builder import store_env_state
from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.early_stopping import EarlyStopping
from sb3_pgfdc.agent.env_pool import EnvCreationError, EnvPool
from sb3_pgfdc.agent.evaluation import (
    Evaluation,
    evaluate_agent,
    get_evaluation_seed,
    is_significantly_greater,
    make_assessor,
    pool_evidence,
)
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.agent.metadata import METADATA_ATTRIBUTE, AgentMetadata
from sb3_pgfdc.agent.run_directory import BEST_MODEL_FILE, RunDirectory
from sb3_pgfdc.agent.training_episodes import TrainingEpisodeLog
from sb3_pgfdc.agent.validation import VALIDATION_EPISODES, Validator, compute_step_budget, estimate_max_length
from sb3_pgfdc.common.success_evidence import SuccessRule
from sb3_pgfdc.teachers.policy import GuidedPolicy
from sb3_pgfdc.training.trainer import get_trainers

if TYPE_CHECKING:
    from sb3_pgfdc.agent.training import TrainOptions

# The fractions of a run at which the default curve gets a point, and those that are added if it may stop early.
CURVE_FRACTIONS, EARLY_CURVE_FRACTIONS = (0.25, 0.5, 0.75), (1 / 64, 1 / 32, 1 / 16, 1 / 8)
# If training episodes cannot give a point, its evaluation takes at most this fraction of the steps since the previous one.
CURVE_STEP_FRACTION, MAX_CURVE_EPISODES = 0.06, 20
# Training steps between two checks of the conditions for early stopping.
STOP_CHECK_INTERVAL = 100
# The most training time that SIGKILL or a power failure can lose.
AUTOSAVE_INTERVAL_SECONDS = 300


class RunMonitorCallback(BaseCallback):
    """
    Show the progress, record the learning curve, save the model, and stop once the network is confirmed.

    :param config: The resolved config
    :param options: The run's options
    :param directory: The run directory
    :param pool: The evaluation envs
    :param family_rule: The success rule of the training env's family
    :param exit_stack: Closes the progress bar
    :ivar curve: The points of the learning curve, by step count
    :ivar training_points: The keys of ``curve`` whose episodes are training episodes
    """

    def __init__(
        self,
        config: RunConfig,
        options: TrainOptions,
        directory: RunDirectory,
        pool: EnvPool,
        family_rule: SuccessRule | None,
        exit_stack: ExitStack,
    ) -> None:
        super().__init__()
        assert config.n_timesteps is not None
        self.config, self.options, self.directory, self.pool, self.exit_stack = config, options, directory, pool, exit_stack
        self.total_timesteps, self.family_rule = config.n_timesteps, family_rule
        self.may_stop = options.stop_when_solved and options.is_evaluation_enabled
        self.validator = Validator(pool, config.seed or 0)
        self.early_stopping = EarlyStopping(self.validator, self.total_timesteps, options.deterministic)
        fractions = (*(EARLY_CURVE_FRACTIONS if self.may_stop else ()), *CURVE_FRACTIONS) if options.eval_freq is None else ()
        self.pending_curve_steps = [fraction * self.total_timesteps for fraction in fractions]
        self.curve: dict[int, Evaluation] = {}
        self.training_points: set[int] = set()
        self.best_step: int | None = None
        self.episode_log: TrainingEpisodeLog | None = None
        self.can_validate = True
        self.last_evaluation_step = self.last_checkpoint_step = self.last_stop_check_step = 0
        self.unbudgeted_step_count = 0
        self.last_save_time = time.monotonic()

    @property
    def elapsed_steps(self) -> int:
        return self.model.num_timesteps - self.initial_timesteps

    @property
    def is_policy_mixed(self) -> bool:
        """Whether training includes episodes that are not the network's own, such as a teacher's."""
        return getattr(self.model.policy, "rollout_collector", None) is not None

    def _on_training_start(self) -> None:
        self.initial_timesteps = self.model.num_timesteps
        self.progress_bar = self.exit_stack.enter_context(
            tqdm(
                desc="until solved, at most" if self.may_stop else None,
                total=self.total_timesteps,
                unit="step",
                file=sys.stdout,
                mininterval=0.2 if sys.stdout.isatty() else 10,
                disable=self.options.sb3_progress_bar,
            )
        )

    def _on_step(self) -> bool:
        self.progress_bar.update(min(self.elapsed_steps, self.total_timesteps) - self.progress_bar.n)
        if self._is_due(self.options.save_freq, self.last_checkpoint_step):
            self.last_checkpoint_step = self.elapsed_steps
            self.save_model()
            self.directory.save_model(self.model, f"rl_model_{self.model.num_timesteps}_steps.zip")
        if self.n_calls == 1 and (self.may_stop or self.pending_curve_steps):
            self._start_episode_log()
        if self.episode_log is not None and self.trainer.last_step is not None:
            self.episode_log.add_step(self.trainer.last_step)
        # The policy is validated within a rollout, so that no update follows its confirmation.
        if self.may_stop and self.can_validate and self._is_due(STOP_CHECK_INTERVAL, self.last_stop_check_step):
            self.last_stop_check_step = self.elapsed_steps
            with self._tolerate_single_instance():
                self._check_network()
        return self.early_stopping.confirmation is None

    def _on_rollout_start(self) -> None:
        if self._is_due(self.options.eval_freq or 0, self.last_evaluation_step):
            self.last_evaluation_step = self.elapsed_steps
            self._run_periodic_evaluation()
        elif self.pending_curve_steps and self.elapsed_steps >= self.pending_curve_steps[0]:
            self.pending_curve_steps = [step for step in self.pending_curve_steps if step > self.elapsed_steps]
            self.save_model()
            with self._tolerate_single_instance():
                self._extend_default_curve()
        elif time.monotonic() - self.last_save_time > AUTOSAVE_INTERVAL_SECONDS:
            self.save_model()

    def _on_training_end(self) -> None:
        self.progress_bar.close()

    def _is_due(self, interval: int, last_step: int) -> bool:
        return interval > 0 and self.elapsed_steps // interval > last_step // interval

    def _start_episode_log(self) -> None:
        if trainers := get_trainers(self.model.env):
            self.trainer = trainers[-1]
            assess = make_assessor(TrainedAgent.from_model(self.model), self.family_rule)
            self.episode_log = TrainingEpisodeLog(self.model.n_envs, self.options.eval_episodes, assess)

    @contextmanager
    def _tolerate_single_instance(self) -> Iterator[None]:
        try:
            yield
        except EnvCreationError as error:
            self.can_validate = False
            warnings.warn(f"{error}. The agent is evaluated only after the training envs have been closed.", stacklevel=1)

    def _update_budget(self) -> None:
        spent_steps = self.pool.step_count - self.unbudgeted_step_count
        self.validator.available_steps = compute_step_budget(self.elapsed_steps, self.config) - spent_steps
        self.validator.max_length = estimate_max_length(self.model)

    def _store_run_state(self) -> None:
        store_env_state(self.model)
        # With eval_env_kwargs, the training env may have other rewards than the evaluation env.
        if self.episode_log is not None and not self.config.eval_env_kwargs:
            metadata = AgentMetadata.from_json(getattr(self.model, METADATA_ATTRIBUTE))
            metadata.max_training_reward = self.episode_log.max_reward
            metadata.attach_to(self.model)

    def _make_agent(self) -> TrainedAgent:
        self._store_run_state()
        return TrainedAgent.from_model(self.model)

    def _check_network(self) -> None:
        if self.episode_log is None:
            return
        self._update_budget()
        policy = self.model.policy
        selector = policy.selector if isinstance(policy, GuidedPolicy) and self.is_policy_mixed else None
        network_successes = None if selector is None else list(selector.network_successes)
        if not self.early_stopping.is_attempt_due(
            self.elapsed_steps, self.episode_log.assess_recent_episodes(), network_successes
        ):
            return
        agent = self._make_agent()
        if self.early_stopping.attempt_confirmation(self.elapsed_steps, agent):
            agent.metadata.deterministic = agent.deterministic
            agent.metadata.attach_to(self.model)
            if isinstance(policy, GuidedPolicy):
                policy.selector.is_network_selected = True

    def _extend_default_curve(self) -> None:
        """Use training episodes if they are the agent's own in the evaluation env, and otherwise a few new episodes."""
        if self.episode_log is not None and not (self.is_policy_mixed or self.config.eval_env_kwargs):
            if (episodes := self.episode_log.pop_episodes()) is not None:
                self.training_points.add(self.model.num_timesteps)
                self._add_curve_point(episodes)
            return
        self._update_budget()
        max_steps = CURVE_STEP_FRACTION * (self.elapsed_steps - self.last_evaluation_step)
        if self.can_validate and max_steps >= self.validator.max_length:
            self.last_evaluation_step = self.elapsed_steps
            episode_count = min(MAX_CURVE_EPISODES, self.options.eval_episodes)
            if (evaluation := self.validator.run_episodes(self._make_agent(), episode_count, max_steps)).outcomes:
                self._add_curve_point(evaluation)

    def _run_periodic_evaluation(self) -> None:
        """The user has asked for this evaluation, so the budget does not apply."""
        agent, initial_step_count = self._make_agent(), self.pool.step_count
        self.validator.available_steps = math.inf
        self._select_action_mode(agent, self.options.eval_episodes // 5)
        self._report_evaluation(agent)
        self.unbudgeted_step_count += self.pool.step_count - initial_step_count

    def run_final_evaluation(self) -> Evaluation | None:
        """
        Select the actor and the action mode, and evaluate the agent. The training envs may be closed.

        :return: The validation of the network alone, if a teacher acts
        """
        agent, network_evaluation = TrainedAgent.from_model(self.model), None
        if self.early_stopping.confirmation is None:
            self._update_budget()
            if self.options.eval_freq:
                self.validator.available_steps = math.inf
            network_evaluation = self.validator.select_actor(agent, VALIDATION_EPISODES)
            self._select_action_mode(agent, self.options.eval_episodes // 2)
        self._report_evaluation(agent, is_final=True)
        return network_evaluation if agent.teacher is not None else None

    def _select_action_mode(self, agent: TrainedAgent, n_episodes: int) -> None:
        if self.options.deterministic is None:
            self.validator.select_action_mode(agent, max(n_episodes, 1))
            agent.metadata.attach_to(self.model)

    def _report_evaluation(self, agent: TrainedAgent, is_final: bool = False) -> None:
        evaluation = evaluate_agent(agent, self.pool, self.options.eval_episodes, get_evaluation_seed(agent.run_seed))
        self.directory.save_model(self.model)
        self.last_save_time = time.monotonic()
        self.training_points.discard(self.model.num_timesteps)
        self._add_curve_point(evaluation, is_preferred=is_final and self.options.eval_freq is None)

    def save_model(self) -> None:
        self._store_run_state()
        self.directory.save_model(self.model)
        self.last_save_time = time.monotonic()

    def _add_curve_point(self, evaluation: Evaluation, is_preferred: bool = False) -> None:
        """With ``is_preferred``, the model becomes the best unless an earlier, less reliable point is clearly better."""
        step = self.model.num_timesteps
        self.curve[step] = evaluation
        self.curve = dict(zip(self.curve, pool_evidence(list(self.curve.values())), strict=True))
        evaluation, best = self.curve[step], None if self.best_step is None else self.curve[self.best_step]
        if (
            best is None
            or evaluation.score > best.score
            or (is_preferred and not is_significantly_greater(best.returns, evaluation.returns))
        ):
            self.best_step = step
            self.directory.save_model(self.model, BEST_MODEL_FILE)
        self.directory.save_evaluations(self.curve, self.training_points)

        rate = evaluation.success_rate
        text = f"return {evaluation.mean_return:.3g}" if rate is None else f"success {rate:.0%}"
        source = "training episodes" if step in self.training_points else "last evaluation"
        self.progress_bar.set_postfix_str(f"{source}: {text} of {len(evaluation.outcomes)}", refresh=False)
        if step not in self.training_points:
            self.logger.record("eval/mean_reward", evaluation.mean_return)
            if rate is not None:
                self.logger.record("eval/success_rate", rate)
