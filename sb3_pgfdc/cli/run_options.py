"""The options of a training run, which ``train`` and ``compare`` share. Those that RL Zoo has keep its names."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sb3_pgfdc.agent.choices import MINIGRID_POLICIES, TEACHER_CHOICES
from sb3_pgfdc.cli.options import ENV_HELP, SUCCESS_HELP, add_env_arguments, add_list_argument, parse_env_kwargs

if TYPE_CHECKING:
    from sb3_pgfdc.agent.config import RunConfig
    from sb3_pgfdc.agent.training import TrainOptions


def add_run_arguments(parser: ArgumentParser, is_env_optional: bool = False) -> None:
    """
    Add the options that ``make_run_config`` and ``make_train_options`` read.

    :param parser: The parser of a subcommand
    :param is_env_optional: Whether the env may be omitted
    """
    parser.add_argument("env", nargs="?" if is_env_optional else None, help=ENV_HELP)
    add_env_arguments(parser)
    add_list_argument(parser, "--demos", metavar="FILE", help="or none (default: the env's bundled demonstration, if any)")
    parser.add_argument("--success", metavar="KEY|MODULE:FUNCTION", help=SUCCESS_HELP)
    parser.add_argument("--algo", type=str.lower, help="any of RL Zoo's except ARS (default: selected from the env)")
    parser.add_argument("--policy", choices=MINIGRID_POLICIES, help="on MiniGrid (default: map for PPO, otherwise route)")
    parser.add_argument(
        "--teacher", choices=TEACHER_CHOICES, help="whether a teacher may collect episodes or label actions (default: auto)"
    )
    steps_help = "training steps (default: the preset's, but train stops once the task is solved)"
    parser.add_argument("-n", "--n-timesteps", type=int, metavar="STEPS", help=steps_help)
    hyperparams_help = "values that override the preset's, as Python expressions"
    add_list_argument(parser, "-params", "--hyperparams", metavar="KEY:VALUE", help=hyperparams_help, default=[])

    parser.add_argument("--eval-freq", type=int, metavar="STEPS", help="-1: never (default: a full evaluation at the end)")
    parser.add_argument("--eval-episodes", type=int, default=100, metavar="N", help="episodes in each evaluation")
    parser.add_argument("--n-eval-envs", type=int, default=10, metavar="N", help="evaluation envs that run side by side")
    add_list_argument(parser, "--eval-env-kwargs", metavar="KEY:VALUE", help="override --env-kwargs in evaluation", default=[])

    parser.add_argument("--save-freq", type=int, default=-1, metavar="STEPS", help="also keep a checkpoint at this interval")
    parser.add_argument("--save-replay-buffer", action="store_true", help="also save the replay buffer")
    parser.add_argument("--device", help="torch device (default: cpu, or auto for large images)")
    parser.add_argument("--num-threads", type=int, metavar="N", help="torch threads (default: 1, or all for large images)")
    add_vec_env_argument(parser)
    parser.add_argument("--verbose", type=int, default=0, help="1 prints SB3's log")
    parser.add_argument("--log-interval", type=int, default=20, metavar="N", help="SB3's log_interval; -2 disables the log")
    parser.add_argument("-tb", "--tensorboard-log", metavar="DIRECTORY", help="write TensorBoard logs")
    parser.add_argument("-P", "--progress", action="store_true", help="show SB3's progress bar")


def add_vec_env_argument(parser: ArgumentParser) -> None:
    """Add ``--vec-env`` to ``parser``. Its default is ``None``, which each command replaces."""
    vec_env_help = "subproc runs each env in a process (default in train and evaluate: auto, which does so for slow envs)"
    parser.add_argument("--vec-env", choices=("auto", "dummy", "subproc"), help=vec_env_help)


def get_config_fields(args: Namespace) -> dict[str, Any]:
    """Return the fields of ``RunConfig`` that the user has set."""
    if args.n_timesteps is not None and args.n_timesteps < 1 and args.n_timesteps != -1:  # -1 is RL Zoo's default.
        raise ValueError(f"-n must be at least 1, got {args.n_timesteps}.")
    fields = dict(
        env_id=args.env,
        env_kwargs=parse_env_kwargs(args.env_kwargs),
        eval_env_kwargs=parse_env_kwargs(args.eval_env_kwargs),
        wrappers=tuple(args.wrapper),
        gym_packages=tuple(args.gym_packages),
        success=args.success,
        demos=tuple(args.demos or ()),
        obs_keys=tuple(args.obs_keys or ()),
        action_key=args.action_key,
        algo=args.algo,
        policy=args.policy,
        teacher=args.teacher,
        hyperparams=parse_hyperparams(args.hyperparams),
        n_timesteps=max(args.n_timesteps or 0, 0),
    )
    return {name: value for name, value in fields.items() if value}


def make_run_config(args: Namespace) -> RunConfig:
    """Return the unresolved config of ``args``."""
    from sb3_pgfdc.agent.config import RunConfig

    return RunConfig(**get_config_fields(args))


def make_train_options(args: Namespace) -> TrainOptions:
    """Return the evaluation, logging and hardware options of ``args``."""
    from sb3_pgfdc.agent.training import TrainOptions

    return TrainOptions(
        eval_freq=args.eval_freq,
        eval_episodes=args.eval_episodes,
        n_eval_envs=args.n_eval_envs,
        save_freq=args.save_freq,
        save_replay_buffer=args.save_replay_buffer,
        device=args.device,
        num_threads=args.num_threads,
        vec_env=args.vec_env or "dummy",
        verbose=args.verbose,
        log_interval=None if args.log_interval < -1 else max(args.log_interval, 1),
        tensorboard_log=args.tensorboard_log,
        sb3_progress_bar=args.progress,
    )


def parse_hyperparams(pairs: Sequence[str]) -> dict[str, Any]:
    """Evaluate the ``KEY:VALUE`` pairs of ``-params``, as RL Zoo does."""
    hyperparams = {}
    for pair in pairs:
        from sb3_pgfdc.agent.hyperparams import evaluate_expression

        key, _, expression = pair.partition(":")
        try:
            value = evaluate_expression(expression)
        except (AttributeError, NameError, SyntaxError) as error:
            raise ValueError(
                f"Cannot evaluate -params {pair} ({error}). Write gamma:0.9 or policy:\"'MlpPolicy'\"."
            ) from error
        # RL Zoo's enjoy requires this value as text.
        hyperparams[key] = expression if key == "replay_buffer_class" and isinstance(value, type) else value
    return hyperparams
