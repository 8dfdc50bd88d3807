"""``sb3-pgfdc inspect``: describe demonstrations, validate them against an environment, and draw one."""

import warnings
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from sb3_pgfdc.cli.options import ENV_HELP, add_env_arguments, make_env_from_args

if TYPE_CHECKING:
    from sb3_pgfdc.demos.env_validation import ValidatedDemos


def add_arguments(parser: ArgumentParser) -> None:
    """
    Define the command's arguments.

    :param parser: The command's subparser
    """
    parser.add_argument(
        "file", nargs="+", help="an .npz or HDF5 file, an imitation, Minari or LeRobot dataset, or a directory"
    )
    parser.add_argument("--env", help=f"check that this env could have produced the demonstrations: {ENV_HELP}")
    parser.add_argument("--gif", metavar="FILE", help="draw the first episode")
    parser.add_argument("--overwrite", action="store_true", help="replace the GIF if it exists")
    add_env_arguments(parser)


def describe_validation(demos: ValidatedDemos, env_id: str, has_mismatch: bool) -> str:
    """
    State what the validation confirmed and what it did not.

    :param demos: Result of the validation
    :param env_id: Id of the env
    :param has_mismatch: Whether the validation issued an ``EnvMismatchWarning``
    """
    cost = f"({demos.probe_step_count} env steps taken to check)"
    if has_mismatch:
        return f"It may not fit {env_id}: see the warning {cost}."
    lines = ["Confirmed: the shapes and ranges of its observations and actions, and no episode exceeds a TimeLimit."]
    if demos.response_confirmation:
        lines.append(f"Confirmed: {demos.response_confirmation}.")
    else:
        lines.append(
            "Not confirmed: that the env responds to its actions as recorded, because no steps were comparable or the "
            "comparison was inconclusive. Actions in other units, or misaligned by one step, may have gone unnoticed."
        )
    if demos.has_unchecked_images:
        lines.append("Not confirmed: the contents of its images, which are not compared.")
    is_complete = demos.response_confirmation and not demos.has_unchecked_images
    headline = f"It fits {env_id}" if is_complete else f"Its spaces fit {env_id}, but the check is incomplete"
    return "\n  ".join([f"{headline} {cost}.", *lines])


def run_command(args: Namespace) -> None:
    """
    Print the summary of the demonstrations and the result of their validation.

    :param args: Parsed arguments
    """
    from sb3_pgfdc.common.files import prepare_output_path
    from sb3_pgfdc.demos.env_validation import load_demos_for_env
    from sb3_pgfdc.demos.loading import load_demonstrations
    from sb3_pgfdc.demos.summary import describe_episodes, write_gif
    from sb3_pgfdc.demos.validation import EnvMismatchWarning
    from sb3_pgfdc.envs.registry import get_adapter, render_observations

    if not args.env and (args.wrapper or args.env_kwargs):
        raise ValueError("--wrapper and --env-kwargs require --env.")
    gif_path = prepare_output_path(args.gif, args.overwrite) if args.gif else None
    if args.env:
        with make_env_from_args(args) as env, warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always", EnvMismatchWarning)
            has_family_rule = get_adapter(env).get_success_rule(env) is not None
            demos = load_demos_for_env(args.file, env, args.obs_keys, args.action_key, requires_reward=has_family_rule)
        for warning in caught_warnings:
            warnings.warn(warning.message, stacklevel=1)
        has_mismatch = any(warning.category is EnvMismatchWarning for warning in caught_warnings)
        episodes = demos.episodes
        print(describe_episodes(episodes), describe_validation(demos, args.env, has_mismatch), sep="\n", flush=True)
    else:
        episodes = load_demonstrations(args.file, args.obs_keys, args.action_key)
        print(describe_episodes(episodes), flush=True)
    if gif_path:
        write_gif(episodes[0], gif_path, render_observations)
        print(f"Drew the first episode in {gif_path}")
