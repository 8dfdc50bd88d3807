"""Runs a job through the arguments and the functions of ``sb3-pgfdc train``."""

from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.demonstrations import record_demonstration
from benchmarks.training import EpisodeRecorderCallback
from sb3_pgfdc import save_demonstrations
from sb3_pgfdc.agent.choices import DEFAULT_REWARD, ON_POLICY_ALGOS
from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.agent.resolution import resolve_config
from sb3_pgfdc.agent.training import TrainingRun, train_model
from sb3_pgfdc.cli.run_options import add_run_arguments, make_run_config, make_train_options
from sb3_pgfdc.experiments.jobs import Job, Result


def merge_recursively(base: Any, override: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {key: merge_recursively(base.get(key), value) for key, value in override.items()}


def resolve_with_overrides(config: RunConfig, overrides: dict[str, Any]) -> RunConfig:
    """Set the fields of ``config`` in ``overrides`` and resolve it. Dicts in ``hyperparams`` are merged into the preset's."""
    config = resolve_config(replace(config, **overrides))
    preset = config.preset or {}
    return replace(
        config, hyperparams={key: merge_recursively(preset.get(key), value) for key, value in config.hyperparams.items()}
    )


def train_with_arguments(
    job: Job, arguments: Sequence[str], directory: Path, callbacks: Sequence[BaseCallback]
) -> TrainingRun:
    """
    Train as ``sb3-pgfdc train`` does, with the steps, the seed, the reward and the ``overrides`` of ``job``.

    :param job: Job to run
    :param arguments: The other command-line arguments, starting with the environment id
    :param directory: Log directory
    :param callbacks: Additional callbacks
    """
    parser = ArgumentParser()
    add_run_arguments(parser)
    args = parser.parse_args([*arguments, "-n", str(job.config["n_timesteps"])])
    reward = job.config.get("reward", "none" if "peer" in job.config else DEFAULT_REWARD)
    config = replace(make_run_config(args), seed=job.seed, reward=reward)
    options = replace(make_train_options(args), log_directory=str(directory))
    return train_model(resolve_with_overrides(config, job.config.get("overrides", {})), options, callbacks)


def _make_rlexplore_callback(job: Job) -> BaseCallback:
    from benchmarks.peers import OffPolicyRLeXplore, RLeXplore

    return (RLeXplore if job.algo in ON_POLICY_ALGOS else OffPolicyRLeXplore)(**job.config["peer"])


def run_command_job(job: Job, directory: Path) -> Result:
    """
    Train with one demonstration without rewards, or with none, and report the command's own evaluations.

    These keys of ``job.config`` apply: ``flags`` (more arguments), ``wrappers`` (for the demonstrator too), ``eval_every``
    (steps between evaluations), ``goal`` (the return that counts as success) and ``peer`` (a reward of RLeXplore).
    """
    wrappers = job.config.get("wrappers", [])
    demos = "none"
    if job.demos is not None:
        episode = replace(record_demonstration(job.demos, job.task, job.seed, wrappers), rews=None)
        demos = str(save_demonstrations(directory / "demo.npz", [episode]))
    arguments = [job.task, "--demos", demos, "--eval-freq", str(job.config.get("eval_every", 0))]
    arguments += ["--eval-episodes", str(job.eval_episodes), *job.config.get("flags", [])]
    for wrapper in wrappers:
        arguments += ["--wrapper", wrapper]
    recorder = EpisodeRecorderCallback()
    rlexplore_callbacks = [_make_rlexplore_callback(job)] if "peer" in job.config else []
    run = train_with_arguments(job, arguments, directory, [*rlexplore_callbacks, recorder])

    evaluations = list(run.evaluations.values())
    curves = {"return": [round(evaluation.mean_return, 4) for evaluation in evaluations]}
    if "goal" in job.config:
        curves["success"] = [float((evaluation.returns >= job.config["goal"]).mean()) for evaluation in evaluations]
    elif evaluations[-1].success_rate is not None:
        curves["success"] = [evaluation.success_rate or 0.0 for evaluation in evaluations]
    result: Result = {key: curve[-1] for key, curve in curves.items()}
    result |= {"best_training": recorder.compute_best_mean_return()} | describe_teacher(run)
    return result | {"evaluations": {"steps": list(run.evaluations), **curves}} if "eval_every" in job.config else result


def describe_teacher(run: TrainingRun) -> Result:
    """Return whether a teacher acts in the trained agent (``"guided"``), and the name of the run's teacher, if it has one."""
    teacher = getattr(run.model.policy, "teacher", None)
    is_acting = getattr(run.model.policy, "is_teacher_acting", False)
    return {"guided": is_acting} | ({} if teacher is None else {"teacher": teacher.name})
