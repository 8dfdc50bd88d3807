"""RL Zoo's options for Optuna and for Weights & Biases, as ``sb3-pgfdc train`` accepts them."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sb3_pgfdc.agent.config import RunConfig
    from sb3_pgfdc.agent.training import TrainOptions

# The arguments of RL Zoo's ExperimentManager for a search, with the type and the default of its command line.
SEARCH_OPTIONS: dict[str, tuple[type, Any]] = {
    "n_trials": (int, 500),
    "max_total_trials": (int, None),
    "n_jobs": (int, 1),
    "sampler": (str, "tpe"),
    "pruner": (str, "median"),
    "n_startup_trials": (int, 10),
    "n_evaluations": (int, None),
    "storage": (str, None),
    "study_name": (str, None),
    "optimization_log_path": (str, None),
}


def add_arguments(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("hyperparameter search and tracking", "See `python -m rl_zoo3.train --help`.")
    group.add_argument("-optimize", "--optimize-hyperparameters", action="store_true")
    for name, (value_type, default) in SEARCH_OPTIONS.items():
        group.add_argument(f"--{name.replace('_', '-')}", type=value_type, default=default)
    group.add_argument("--no-optim-plots", action="store_true")
    group.add_argument("--trial-id", type=int)
    group.add_argument("--track", action="store_true")
    group.add_argument("--wandb-project-name", default="sb3")
    group.add_argument("--wandb-entity")
    group.add_argument("--wandb-group")
    group.add_argument("-tags", "--wandb-tags", nargs="+", default=[])


def optimize_hyperparams(config: RunConfig, options: TrainOptions, args: Namespace) -> None:
    """Run RL Zoo's Optuna search, starting from the resolved ``config``. It saves a report and no model."""
    from rl_zoo3.exp_manager import ExperimentManager

    from sb3_pgfdc.agent.builder import select_device, set_thread_count
    from sb3_pgfdc.agent.run_directory import write_zoo_config

    if options.checkpoint is not None:
        raise ValueError("-optimize trains new models, so it cannot continue from -i. Omit one of the two.")
    set_thread_count(config, options.num_threads)
    with TemporaryDirectory() as directory:
        conf_path = Path(directory, "hyperparams.yml")
        write_zoo_config(config, conf_path)
        manager = ExperimentManager(
            args,
            str(config.algo),
            str(config.env_name),
            str(options.log_directory),
            config=str(conf_path),
            env_kwargs=config.env_kwargs,
            eval_env_kwargs=config.env_kwargs | config.eval_env_kwargs,
            n_eval_episodes=options.eval_episodes,
            n_eval_envs=options.n_eval_envs,
            seed=config.seed or 0,
            verbose=options.verbose,
            vec_env_type=options.vec_env,
            device=select_device(config, options.device),
            optimize_hyperparameters=True,
            no_optim_plots=args.no_optim_plots,
            **{name: getattr(args, name) for name in SEARCH_OPTIONS},
        )
        manager.setup_experiment()
        manager.hyperparameters_optimization()


def apply_trial(config: RunConfig, args: Namespace) -> RunConfig:
    """Add the hyperparameters of ``--trial-id`` to the resolved ``config``. Those of ``-params`` take precedence."""
    if args.trial_id is None:
        return config
    if not (args.storage and args.study_name):
        raise ValueError("--trial-id requires --storage and --study-name.")

    from rl_zoo3.exp_manager import ExperimentManager

    manager = ExperimentManager(args, str(config.algo), str(config.env_name), args.log_directory)
    return replace(config, hyperparams=manager.load_trial(args.storage, args.study_name, args.trial_id) | config.hyperparams)


def start_tracking(config: RunConfig, options: TrainOptions, args: Namespace) -> TrainOptions:
    """With ``--track``, start a Weights & Biases run. Return options with the TensorBoard log that it uploads."""
    if not args.track:
        return options

    import wandb

    run = wandb.init(
        project=args.wandb_project_name,
        entity=args.wandb_entity,
        group=args.wandb_group,
        tags=args.wandb_tags,
        config=config.to_dict(),
        sync_tensorboard=True,
    )
    return replace(options, tensorboard_log=options.tensorboard_log or f"runs/{run.id}")
