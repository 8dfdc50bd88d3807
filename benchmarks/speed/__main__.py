"""Time this package beside other libraries. By default, compare the CPU times of training on one thread."""

import argparse
from functools import partial
from pathlib import Path

import torch as th

from benchmarks.speed import commands, curiosity, processes, wrappers
from benchmarks.speed.learner import compare_learner_with_sac
from benchmarks.speed.runs import (
    KEY_CORRIDOR,
    KEY_WORLD,
    compare_config_with_baseline_stack,
    compare_crw_with_plain_dqn,
    compare_default_with_baseline_stack,
)
from benchmarks.speed.timing import Comparison, print_ratios

COMPARISONS: dict[str, Comparison] = {
    "PGfDC on KeyWorld / the baseline stack": partial(compare_config_with_baseline_stack, "pgfdc.yml", KEY_WORLD, 16_384),
    "Default PGfDC+ on KeyWorld / the baseline stack": partial(compare_default_with_baseline_stack, KEY_WORLD, 20_000),
    "PGfDC+ with `RoutePolicy` on KeyWorld / the baseline stack": partial(
        compare_config_with_baseline_stack, "pgfdc_plus.yml", KEY_WORLD, 20_000
    ),
    "Default PGfDC+ on KeyCorridorS3R3 / the baseline stack": partial(
        compare_default_with_baseline_stack, KEY_CORRIDOR, 20_000
    ),
    "500 updates of `RelationalPolicy` / of SAC's `MlpPolicy`": compare_learner_with_sac,
    "DQN with CRW's defaults / without": partial(compare_crw_with_plain_dqn, {"vec_env_wrapper": ["sb3_pgfdc.VecCRW"]}),
    "DQN with CRW, an update per step / without": partial(compare_crw_with_plain_dqn, {}),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    tables = parser.add_mutually_exclusive_group()
    tables.add_argument("--curiosity", action="store_true", help="time the eight curiosity rewards against RLeXplore's")
    tables.add_argument("--processes", action="store_true", help="time whole runs of train by the wall clock")
    tables.add_argument("--commands", action="store_true", help="time the other commands on a small and a large input")
    tables.add_argument("--wide", action="store_true", help="time each wrapper with 1 to 256 envs, without a baseline")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the rows whose label contains TEXT")
    parser.add_argument("--device", default="cpu", help="for --curiosity")
    parser.add_argument("--robot-data", type=Path, metavar="DIRECTORY", help="for the Adroit row of --processes")
    args = parser.parse_args()
    th.set_num_threads(1)
    if args.curiosity:
        curiosity.print_tables(args.only, args.device, args.repeats)
    elif args.processes:
        processes.print_table(args.only, args.repeats, args.robot_data)
    elif args.commands:
        commands.print_table()
    elif args.wide:
        wrappers.print_table()
    else:
        compare_default_with_baseline_stack(KEY_CORRIDOR, 1000, 0)  # Loads the compiled kernels.
        print_ratios("CPU seconds", [(label, measure, args.repeats) for label, measure in COMPARISONS.items()], args.only)


if __name__ == "__main__":
    main()
