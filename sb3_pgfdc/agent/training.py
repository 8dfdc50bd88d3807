"""A complete run: its options, directory and envs. It saves the model however it ends."""

import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rl_zoo3.utils import get_callback_list
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_pgfdc.agent.builder import REPLAY_BUFFER_FILE, build_model, set_thread_count, store_env_state
from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.env_pool import EnvPool
from sb3_pgfdc.agent.evaluation import Evaluation, estimate_evaluation_steps
from sb3_pgfdc.agent.loading import TrainedAgent
from sb3_pgfdc.agent.metadata import AgentMetadata
from sb3_pgfdc.agent.monitor import RunMonitorCallback
from sb3_pgfdc.agent.resolution import resolve_config
from sb3_pgfdc.agent.run_directory import RunDirectory
from sb3_pgfdc.agent.workers import measure_parallel_step_seconds, select_vec_env
from sb3_pgfdc.common.files import atomic_write
from sb3_pgfdc.common.success_evidence import SuccessRule
from sb3_pgfdc.envs.registry import get_adapter


@dataclass(frozen=True)
class TrainOptions:
    """
    The settings of a run that do not change what the model learns from a given number of steps.

    :param log_directory: The parent of the algorithms' directories
    :param directory_suffix: Text to append to the run directory's name
    :param stop_when_solved: Whether the run ends once validation episodes confirm the network. It requires evaluation.
    :param eval_freq: Steps between evaluations. 0 is at the end only, and -1 is never. ``None`` is at the end, with a
        learning curve from training episodes or from a few evaluation episodes.
    :param eval_episodes: Number of episodes in each evaluation
    :param n_eval_envs: Number of evaluation envs that are stepped side by side
    :param deterministic: Whether the agent takes its most likely action. ``None`` decides that on validation episodes.
    :param save_freq: Steps between the checkpoints ``rl_model_STEPS_steps.zip``. A value below 1 disables them.
    :param save_replay_buffer: Whether to save the replay buffer of an off-policy algorithm
    :param checkpoint: A zip to continue from
    :param device: torch device. ``None`` selects the CPU unless the observations contain large images.
    :param num_threads: Number of torch threads. ``None`` selects one unless the observations contain large images.
    :param vec_env: ``"dummy"``, ``"subproc"``, or ``"auto"``, which uses worker processes if the env's steps are slow
    :param verbose: SB3's verbosity
    :param log_interval: SB3's ``log_interval``. ``None`` disables the periodic log.
    :param tensorboard_log: The parent of the envs' TensorBoard directories
    :param sb3_progress_bar: Whether to show SB3's progress bar instead of this module's
    """

    log_directory: str | Path = "logs"
    directory_suffix: str = ""
    stop_when_solved: bool = False
    eval_freq: int | None = None
    eval_episodes: int = 100
    n_eval_envs: int = 10
    deterministic: bool | None = None
    save_freq: int = -1
    save_replay_buffer: bool = False
    checkpoint: Path | None = None
    device: str | None = None
    num_threads: int | None = None
    vec_env: str = "dummy"
    verbose: int = 0
    log_interval: int | None = 20
    tensorboard_log: str | None = None
    sb3_progress_bar: bool = False

    def __post_init__(self) -> None:
        if min(self.eval_episodes, self.n_eval_envs) < 1:
            raise ValueError(
                f"--eval-episodes and --n-eval-envs must be at least 1, got {self.eval_episodes} and {self.n_eval_envs}. "
                "To disable evaluation, pass --eval-freq -1."
            )

    @property
    def is_evaluation_enabled(self) -> bool:
        return self.eval_freq is None or self.eval_freq >= 0


@dataclass(frozen=True)
class RunCost:
    """
    The env steps and the wall-clock seconds of a run.

    :param training_steps: Steps of training in this run
    :param training_seconds: Time of training, without evaluations
    :param evaluation_steps: Steps of all validations and evaluations
    :param evaluation_seconds: Time of all validations and evaluations
    :param final_evaluation_steps: The part of ``evaluation_steps`` that the reported episodes took
    """

    training_steps: int
    training_seconds: float
    evaluation_steps: int
    evaluation_seconds: float
    final_evaluation_steps: int


@dataclass(frozen=True)
class TrainingRun:
    """
    The result of ``train_model``.

    :param model: The trained model
    :param config: The resolved config
    :param directory: The run directory
    :param model_path: The final model's zip
    :param curve: The episodes of each point of the learning curve, by step count. The last is the final evaluation.
    :param training_points: The keys of ``curve`` whose episodes are training episodes
    :param network_evaluation: The final validation of the network alone, if a teacher acts in the agent
    :param confirmation: The validation episodes that ended the run early
    :param cost: Steps and seconds of training and of evaluation
    """

    model: BaseAlgorithm
    config: RunConfig
    directory: Path
    model_path: Path
    curve: dict[int, Evaluation]
    training_points: set[int]
    network_evaluation: Evaluation | None
    confirmation: Evaluation | None
    cost: RunCost

    @property
    def evaluations(self) -> dict[int, Evaluation]:
        """The points of ``curve`` that are not training episodes."""
        return {step: evaluation for step, evaluation in self.curve.items() if step not in self.training_points}


def train_model(config: RunConfig, options: TrainOptions | None = None, callbacks: Sequence[BaseCallback] = ()) -> TrainingRun:
    """
    Train in a new run directory. On any exception, ``KeyboardInterrupt`` included, the model is saved before it propagates.

    :param config: The run's config. Without a seed, a random one is drawn and stored.
    :param options: Logging, evaluation and hardware options
    :param callbacks: Callbacks that run after those of the config
    """
    options, config = options or TrainOptions(), resolve_config(config)
    if config.seed is None:
        # Each env adds its index to the seed, and NumPy rejects seeds from 2**32 on.
        config = replace(config, seed=int(np.random.default_rng().integers(2**31)))
    set_thread_count(config, options.num_threads)
    callbacks = [*get_callback_list(config.get_zoo_entry(None)), *callbacks]
    # These create an env of their own, so they come before the training envs.
    family_rule = _get_family_rule(config) if options.eval_freq is None or options.stop_when_solved else None
    vec_env, pool = _plan_envs(config, options)

    directory = RunDirectory.create_next(options.log_directory, config, options.directory_suffix)
    with pool, ExitStack() as training_stack:
        try:
            model = _start_run(config, replace(options, vec_env=vec_env), directory)
        except BaseException:
            shutil.rmtree(directory.path)  # RL Zoo's scripts would take it for the latest run.
            raise
        assert model.env is not None
        training_stack.callback(model.env.close)
        monitor = RunMonitorCallback(config, options, directory, pool, family_rule, training_stack)
        network_evaluation, start_time = None, time.perf_counter()
        # After an error, worker processes may be dead or in the middle of a step.
        can_query_envs = isinstance(model.env.unwrapped, DummyVecEnv)
        try:
            model.learn(
                monitor.total_timesteps,
                callback=[monitor, *callbacks],
                log_interval=options.log_interval,  # type: ignore[arg-type]
                reset_num_timesteps=options.checkpoint is None,
                progress_bar=options.sb3_progress_bar,
            )
            training_seconds = time.perf_counter() - start_time - pool.seconds
            monitor.save_model()
            _save_replay_buffer(model, options, directory)
            can_query_envs = False
            training_stack.close()  # A simulator may allow only one instance at a time.
            if options.is_evaluation_enabled:
                network_evaluation = monitor.run_final_evaluation()
                model.logger.dump(model.num_timesteps)
        except BaseException:
            store_env_state(model, include_wrappers=can_query_envs)
            directory.save_model(model)
            _save_replay_buffer(model, options, directory)
            with suppress(OSError):  # After SIGHUP the terminal is gone.
                print(f"\nStopped after {model.num_timesteps:,} steps. The model is in {directory.model_path}")
            raise
    final_steps = int(monitor.curve[model.num_timesteps].lengths.sum()) if monitor.curve else 0
    return TrainingRun(
        model,
        config,
        directory.path,
        directory.model_path,
        monitor.curve,
        monitor.training_points,
        network_evaluation,
        monitor.early_stopping.confirmation,
        RunCost(monitor.elapsed_steps, training_seconds, pool.step_count, pool.seconds, final_steps),
    )


def _get_family_rule(config: RunConfig) -> SuccessRule | None:
    with config.make_env() as env:
        rule = get_adapter(env).get_success_rule(env)
    return rule


def _plan_envs(config: RunConfig, options: TrainOptions) -> tuple[str, EnvPool]:
    """Return the ``vec_env`` of training, and the pool of evaluation envs, which has created none yet."""
    env_count = config.get_zoo_entry(None).get("n_envs", 1)
    pool_size = min(options.n_eval_envs, options.eval_episodes) if options.is_evaluation_enabled else 1
    needs_timing = options.vec_env == "auto" and max(env_count, pool_size) > 1
    step_seconds = measure_parallel_step_seconds(config.make_env) if needs_timing else 0.0
    evaluation_steps = estimate_evaluation_steps(AgentMetadata.from_config(config), options.eval_episodes)
    use_workers = select_vec_env(options.vec_env, step_seconds, pool_size, evaluation_steps) != "dummy"
    vec_env = select_vec_env(options.vec_env, step_seconds, env_count, config.n_timesteps or 0)
    return vec_env, EnvPool.from_config(config, pool_size, use_workers)


def _start_run(config: RunConfig, options: TrainOptions, directory: RunDirectory) -> BaseAlgorithm:
    model = build_model(
        config,
        device=options.device,
        verbose=options.verbose,
        vec_env=options.vec_env,
        monitor_directory=directory.path,
        tensorboard_log=options.tensorboard_log and str(Path(options.tensorboard_log, directory.env_name)),
        checkpoint=options.checkpoint,
    )
    if options.deterministic is not None:
        replace(TrainedAgent.from_model(model).metadata, deterministic=options.deterministic).attach_to(model)
    directory.save_settings(config)

    demo_count = len(config.episodes) if config.uses_demos else 0
    reward_text = f" with the reward {config.reward} and {demo_count or 'no'} demonstrated episode(s)" if config.reward else ""
    print(f"Training {str(config.algo).upper()}{reward_text}. Seed: {config.seed}. Directory: {directory.path}")
    if config.probe and config.probe.step_count:
        print(f"Validating the demonstrations took {config.probe.step_count} env steps in addition to those of training.")
    return model


def _save_replay_buffer(model: BaseAlgorithm, options: TrainOptions, directory: RunDirectory) -> None:
    if options.save_replay_buffer and isinstance(model, OffPolicyAlgorithm):
        with atomic_write(directory.path / REPLAY_BUFFER_FILE) as temporary_path:
            model.save_replay_buffer(temporary_path)
