"""``sb3-pgfdc train``: train an agent, or continue a run, and print the evaluation summary."""

import shlex
import uuid
from argparse import SUPPRESS, ArgumentParser, Namespace
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from sb3_pgfdc.agent.choices import DEFAULT_REWARD, REWARD_WRAPPERS, parse_reward_name
from sb3_pgfdc.cli import experiment_tools
from sb3_pgfdc.cli.run_options import add_run_arguments, get_config_fields, make_train_options

if TYPE_CHECKING:
    from sb3_pgfdc.agent.config import RunConfig
    from sb3_pgfdc.agent.training import TrainingRun


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser, is_env_optional=True)
    reward_help = f"one of: {', '.join(REWARD_WRAPPERS)} (default: {DEFAULT_REWARD})"
    parser.add_argument("--reward", type=parse_reward_name, metavar="NAME", help=reward_help)
    parser.add_argument("--seed", type=int, default=-1, help="default: a random one")
    parser.add_argument("-f", "--log-folder", dest="log_directory", default="logs", metavar="DIRECTORY", help="default: logs")
    parser.add_argument("-uuid", "--uuid", action="store_true", help="append a UUID to the run directory's name")
    resume_help = "continue from a run directory or a zip, with its env, demonstrations and settings unless they are given"
    parser.add_argument("-i", "--trained-agent", metavar="RUN", help=resume_help)
    parser.add_argument("-conf", "--conf-file", help=SUPPRESS)
    experiment_tools.add_arguments(parser)


def run_command(args: Namespace) -> None:
    if args.conf_file:
        raise ValueError("-conf would replace the preset. Change values with -params, or use `python -m rl_zoo3.train`.")
    if args.env is None and not args.trained_agent:
        raise ValueError("The env is missing. Pass its id, or -i RUN to continue a run.")

    from sb3_pgfdc.agent.resolution import resolve_config

    with ExitStack() as exit_stack:
        config, checkpoint = _make_config(args, exit_stack)
        config = experiment_tools.apply_trial(resolve_config(config), args)
        options = replace(
            make_train_options(args),
            log_directory=args.log_directory,
            directory_suffix=f"_{uuid.uuid4()}" if args.uuid else "",
            checkpoint=checkpoint,
            stop_when_solved=not _has_step_count(args),
        )
        if args.optimize_hyperparameters:
            # RL Zoo's search creates the envs itself, and has no automatic choice.
            vec_env = "subproc" if args.vec_env == "subproc" else "dummy"
            experiment_tools.optimize_hyperparams(config, replace(options, vec_env=vec_env), args)
            return

        from sb3_pgfdc.agent.training import train_model

        options = replace(options, vec_env=args.vec_env or "auto")
        run = train_model(config, experiment_tools.start_tracking(config, options, args))
    print(f"\n{_report_run(run, options.eval_episodes)}")


def _has_step_count(args: Namespace) -> bool:
    fields = get_config_fields(args)
    return "n_timesteps" in fields or "n_timesteps" in fields.get("hyperparams", {})


def _make_config(args: Namespace, exit_stack: ExitStack) -> tuple[RunConfig, Path | None]:
    """Return the config, and the zip of ``-i``. ``exit_stack`` keeps the modules of that run importable."""
    from sb3_pgfdc.agent.config import RunConfig

    fields = get_config_fields(args) | ({"reward": args.reward} if args.reward else {})
    fields |= {"seed": args.seed} if args.seed >= 0 else {}
    if not args.trained_agent:
        return RunConfig(**fields), None

    from sb3_pgfdc.agent.metadata import read_metadata
    from sb3_pgfdc.agent.model_files import find_model_path
    from sb3_pgfdc.agent.resolution import resolve_config
    from sb3_pgfdc.agent.resuming import make_resumed_config
    from sb3_pgfdc.agent.user_modules import warn_about_changed_modules

    checkpoint = find_model_path(args.trained_agent)
    metadata = read_metadata(checkpoint)
    # An env that is named with its module comes from the working directory, unless only the run has that module.
    exit_stack.enter_context(metadata.prefer_modules(is_fallback=":" in (args.env or "")))
    config = resolve_config(make_resumed_config(checkpoint, metadata, fields))
    warn_about_changed_modules(metadata.module_hashes)
    return config, checkpoint


def _report_run(run: TrainingRun, requested_episodes: int) -> str:
    """Draw the learning curve, and return the text that ends the command's output."""
    from sb3_pgfdc.agent.loading import TrainedAgent
    from sb3_pgfdc.cli.summary import CURVE_FILE, format_evaluation_summary, format_output_paths, format_run_cost
    from sb3_pgfdc.experiments.plots import plot_evaluations

    command = f"sb3-pgfdc evaluate {shlex.quote(str(run.directory))}"
    if not run.evaluations:
        returns = [episode["r"] for episode in run.model.ep_info_buffer or ()]
        training_text = (
            f" The last {len(returns)} training episodes have a mean return of {fmean(returns):.3f}." if returns else ""
        )
        paths = format_output_paths(run.model_path)
        return f"{format_run_cost(run)}\nNot evaluated.{training_text}\n{paths}\nTo evaluate it: {command}"

    agent, evaluations = TrainedAgent.from_model(run.model), list(run.curve.values())
    success_rates = [evaluation.success_rate for evaluation in evaluations if evaluation.success_rate is not None]
    plot_evaluations(
        list(run.curve),
        [step in run.training_points for step in run.curve],
        [evaluation.mean_return for evaluation in evaluations],
        success_rates if len(success_rates) == len(evaluations) else None,
        [outcome.episode_return for outcome in agent.metadata.demo_outcomes],
        run.directory / CURVE_FILE,
    )
    can_render = run.config.probe is not None and run.config.probe.can_render
    summary = format_evaluation_summary(
        agent, evaluations[-1], run.network_evaluation, run.model_path, can_render, requested_episodes, "validation episodes"
    )
    return f"{format_run_cost(run)}\n{summary}" + (f"\nTo see it: {command} --video agent.gif" if can_render else "")
