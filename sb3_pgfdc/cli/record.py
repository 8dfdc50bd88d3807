"""``sb3-pgfdc record``: record demonstrations from the keyboard, the solver, a model, a function or a list of actions."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from sb3_pgfdc.cli.options import ENV_HELP, add_env_arguments, make_env_from_args


def add_arguments(parser: ArgumentParser) -> None:
    """
    Define the command's arguments.

    :param parser: The command's subparser
    """
    parser.add_argument("env", help=ENV_HELP)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the .npz file to write")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--solver", action="store_true", help="use the planner for MiniGrid and BabyAI tasks")
    source.add_argument("--model", metavar="PATH", help="use a saved SB3 model: its zip or a run directory")
    source.add_argument("--policy", metavar="MODULE:FUNCTION", help="use a function from an observation to an action")
    source.add_argument(
        "--actions", nargs="+", metavar="A", help="use a list such as 0 2 2 1 or [[0.5, 1], [0, 1]], or a text file of actions"
    )
    parser.add_argument("--episodes", type=int, default=1, help="number of episodes (default: 1)")
    parser.add_argument("--seed", type=int, help="episode i starts from reset(seed=SEED + i)")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    add_env_arguments(parser)


def run_command(args: Namespace) -> None:
    """
    Record the episodes and print their summary.

    :param args: Parsed arguments
    """
    from sb3_pgfdc.agent.recording import record
    from sb3_pgfdc.demos.recording.action_list import read_actions
    from sb3_pgfdc.demos.summary import describe_episodes
    from sb3_pgfdc.envs.make import resolve_callable

    if args.obs_keys or args.action_key:
        raise ValueError("record stores whole observations and actions. Pass --obs-keys and --action-key to train or inspect.")
    uses_keyboard = not args.solver and args.model is None and args.policy is None and args.actions is None
    with make_env_from_args(args, **({"render_mode": "rgb_array"} if uses_keyboard else {})) as env:
        source: Any = "solver" if args.solver else "keyboard"
        if args.model is not None:
            source = Path(args.model)
        elif args.policy is not None:
            policy = resolve_callable(args.policy, "policy")
            source = policy() if isinstance(policy, type) else policy
        elif args.actions is not None:
            source = read_actions(" ".join(args.actions), env.action_space)
        episodes = record(env, args.output, source, args.episodes, args.seed, args.overwrite)
    print(f"{describe_episodes(episodes)}\nWritten to {args.output}")
