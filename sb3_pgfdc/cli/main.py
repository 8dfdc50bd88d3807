"""The entry point of ``sb3-pgfdc``. Subcommands import slow libraries only when they run, so that ``--help`` is fast."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn, override

from sb3_pgfdc.agent.signals import interrupt_on_termination

COMMANDS = {
    "record": "record a demonstration, from the keyboard or another source",
    "inspect": "describe a demonstration",
    "train": "train an agent, and report whether it solves the task",
    "evaluate": "report whether a trained agent solves its task, and render it",
    "export": "write a trained agent as one ONNX file",
    "compare": "train with several rewards and seeds, and write a table and a plot",
}
INTERRUPTED_EXIT_CODE = 130


class OneLineErrorParser(argparse.ArgumentParser):
    """Report a usage error without the usage text."""

    @override
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See `{self.prog} --help`.")


def make_parser() -> argparse.ArgumentParser:
    """Create the parser of all subcommands."""
    description = "Learn a sparse-reward task from one demonstration."
    parser = OneLineErrorParser(prog="sb3-pgfdc", description=description, allow_abbrev=False)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, help_text in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=help_text, description=f"{help_text.capitalize()}.", allow_abbrev=False)
        import_module(f"sb3_pgfdc.cli.{name}").add_arguments(subparser)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    """
    Run a subcommand. An error becomes one line and a non-zero exit status, unless Python is in development mode.

    :param argv: The arguments. ``None`` uses those of the process.
    """
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # For the user's own modules, as with `python -m rl_zoo3.train`.
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {' '.join(str(message).split())}\n"
    try:
        args = make_parser().parse_args(argv)
        with interrupt_on_termination():
            for module in args.gym_packages:
                import_module(module)
            import_module(f"sb3_pgfdc.cli.{args.command}").run_command(args)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_CODE)
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        message = " ".join(str(error).split())
        if not isinstance(error, ValueError | OSError | ImportError | FloatingPointError):
            message = f"{type(error).__name__}: {message} (PYTHONDEVMODE=1 shows the traceback)"
        sys.exit(f"sb3-pgfdc: {message}")
