"""The options that define an env, which all subcommands share."""

import ast
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import gymnasium as gym

ENV_HELP = "a registered env id; for a custom env, module:Name-v0"
SUCCESS_HELP = "success criterion: a key of info, or a function of (obs, reward, terminated, truncated, info)"


def add_list_argument(parser: ArgumentParser, *flags: str, metavar: str, help: str, default: Any = None) -> None:
    """Add an option that takes several values and may be repeated."""
    parser.add_argument(*flags, nargs="+", action="extend", default=default, metavar=metavar, help=help)


def add_constructor_arguments(parser: ArgumentParser) -> None:
    """Add ``--gym-packages`` and ``--env-kwargs``."""
    add_list_argument(parser, "--gym-packages", metavar="MODULE", help="modules that register envs", default=[])
    add_list_argument(parser, "--env-kwargs", metavar="KEY:VALUE", help="env arguments, as Python literals", default=[])


def add_env_arguments(parser: ArgumentParser) -> None:
    """Add the options that define the env, and those that select the arrays of a demonstration."""
    add_constructor_arguments(parser)
    wrapper_help = 'Gymnasium wrappers, innermost first; with arguments, "module.Class(key=value)"'
    add_list_argument(parser, "--wrapper", metavar="MODULE.CLASS", help=wrapper_help, default=[])
    add_list_argument(parser, "--obs-keys", metavar="KEY", help="the demonstration's keys that form the observation, in order")
    parser.add_argument("--action-key", metavar="NAME", help="the demonstration's array that contains the actions")


def parse_env_kwargs(pairs: Sequence[str]) -> dict[str, Any]:
    """Parse ``KEY:VALUE`` pairs whose values are Python literals."""
    try:
        return {key: ast.literal_eval(value) for key, value in (pair.split(":", 1) for pair in pairs)}
    except (ValueError, SyntaxError) as error:
        raise ValueError(f"Cannot parse the env arguments {' '.join(pairs)}. Write size:8 or name:\"'text'\".") from error


def make_env_from_args(args: Namespace, **kwargs: Any) -> gym.Env:
    """
    Create the env of ``args.env``, ``--env-kwargs`` and ``--wrapper``.

    :param args: Parsed arguments
    :param kwargs: Keyword arguments that override ``--env-kwargs``
    """
    from sb3_pgfdc.envs.make import make_env  # Imports MiniGrid and numba, which inspecting a file does not need.

    return make_env(args.env, args.wrapper, **parse_env_kwargs(args.env_kwargs) | kwargs)
