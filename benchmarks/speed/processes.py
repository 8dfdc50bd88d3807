"""Times whole processes of ``sb3-pgfdc train`` by the wall clock. The machine must be otherwise idle."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.robots.demonstrators import record_demonstrations
from benchmarks.robots.policies import load_expert_policy
from benchmarks.robots.tasks import get_robot_task
from benchmarks.speed.sleep import STEP_SECONDS, SleepWrapper
from benchmarks.speed.timing import print_ratios
from sb3_pgfdc import save_demonstrations

PROJECT_ROOT = Path(__file__).parents[2]
EXECUTABLE = str(Path(sys.executable).with_name("sb3-pgfdc"))
TUTORIAL_ENV_ID = "parcel:Parcel-v0"
DOOR_ENV_ID = "AdroitHandDoorSparse-v1"
DOOR_STEPS = 10_000
SLEEPING_STEPS = 5000


def time_process(directory: Path, *command: str, core_count: int | None = None) -> tuple[float, str]:
    """Return the seconds and the output of ``command``. ``core_count`` restricts it and its children, on Linux."""
    cores = core_count and sorted(os.sched_getaffinity(0))[:core_count]
    search_path = os.pathsep.join(filter(None, [str(PROJECT_ROOT), os.environ.get("PYTHONPATH")]))
    start_time = perf_counter()
    result = subprocess.run(
        command,
        cwd=directory,
        env=os.environ | {"PYTHONPATH": search_path},
        preexec_fn=partial(os.sched_setaffinity, 0, cores) if cores else None,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise ChildProcessError(f"{' '.join(command)} exited with status {result.returncode}:\n{result.stderr}")
    return perf_counter() - start_time, result.stdout


def prepare_tutorial(directory: Path) -> None:
    """Write the tutorial's parcel.py, and record its demo.npz."""
    (source,) = re.findall(r"^# parcel\.py\n.*?(?=^```)", (PROJECT_ROOT / "docs/tutorial.md").read_text(), re.M | re.S)
    (directory / "parcel.py").write_text(source)
    arguments = ["-o", "demo.npz", "--policy", "parcel:get_scripted_action", "--seed", "0"]
    time_process(directory, EXECUTABLE, "record", TUTORIAL_ENV_ID, *arguments)


def compare_tutorial_with_import(directory: Path, seed: int) -> tuple[float, float]:
    seconds, output = time_process(directory, EXECUTABLE, "train", TUTORIAL_ENV_ID, "--demos", "demo.npz", "--seed", str(seed))
    if "\nSolved" not in output:
        raise RuntimeError(f"The run with seed {seed} did not solve {TUTORIAL_ENV_ID}:\n{output}")
    return seconds, time_process(directory, sys.executable, "-c", "import stable_baselines3")[0]


def compare_sleeping_env_with_serial_steps(directory: Path, seed: int) -> tuple[float, float]:
    """The second value is the time that the run's steps sleep in total, which no run in one process can undercut."""
    arguments = ["--demos", "demo.npz", "-n", str(SLEEPING_STEPS), "--seed", str(seed)]
    wrapper_name = f"{SleepWrapper.__module__}.{SleepWrapper.__name__}"
    seconds, output = time_process(directory, EXECUTABLE, "train", TUTORIAL_ENV_ID, *arguments, "--wrapper", wrapper_name)
    training_steps, evaluation_steps = re.findall(r"^(?:Training|Evaluation): ([\d,]+) steps", output, re.M)
    return seconds, STEP_SECONDS * sum(int(text.replace(",", "")) for text in (training_steps, evaluation_steps))


def compare_door_on_two_cores_with_one(directory: Path, robot_data: Path, seed: int) -> tuple[float, float]:
    task = get_robot_task(DOOR_ENV_ID)
    expert = load_expert_policy(robot_data / str(task.expert_file))
    with task.make_env() as env:
        save_demonstrations(directory / "door.npz", record_demonstrations(env, seed, 1, lambda _: expert), overwrite=True)
    command = EXECUTABLE, "train", DOOR_ENV_ID, "--demos", "door.npz", "-n", str(DOOR_STEPS), "--seed", str(seed)
    return time_process(directory, *command, core_count=2)[0], time_process(directory, *command, core_count=1)[0]


def _iter_comparisons(directory: Path, repeat_count: int, robot_data: Path | None) -> Iterator[tuple]:
    yield "The tutorial's task until solved / importing SB3", partial(compare_tutorial_with_import, directory), repeat_count
    if robot_data is not None:
        yield "Adroit's door on two cores / on one", partial(compare_door_on_two_cores_with_one, directory, robot_data), 1
    yield "A sleeping env / its steps in series", partial(compare_sleeping_env_with_serial_steps, directory), 1


def print_table(label_filter: str, repeat_count: int, robot_data: Path | None) -> None:
    with TemporaryDirectory() as name:
        prepare_tutorial(Path(name))
        print_ratios("Wall seconds", _iter_comparisons(Path(name), repeat_count, robot_data), label_filter)
