"""Times the other commands, and ``load_agent(...).predict``, on a small and a large input. It measures CPU time."""

import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np

from benchmarks.speed.processes import EXECUTABLE, TUTORIAL_ENV_ID, prepare_tutorial, time_process
from sb3_pgfdc import load_agent, make_agent
from sb3_pgfdc.experiments.tables import format_table

PIXEL_ENV_ID = "ALE/Pong-v5"
PREDICTION_COUNT = 500


def _time_command(directory: Path, *command: str) -> str:
    def get_child_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start_seconds = get_child_seconds()
    time_process(directory, *command)
    return f"{get_child_seconds() - start_seconds:.1f} s"


def _time_prediction(model_path: Path) -> str:
    agent = load_agent(model_path)
    with agent.make_env() as env:
        obs, _ = env.reset(seed=0)
    agent.predict(obs)
    start_time = process_time()
    for _ in range(PREDICTION_COUNT):
        agent.predict(obs)
    return f"{(process_time() - start_time) / PREDICTION_COUNT * 1e3:.2f} ms"


def _write_pixel_demo(path: Path, step_count: int = 20_000) -> None:
    rng = np.random.default_rng(0)
    obs = rng.integers(256, size=(100, 84, 84, 1), dtype=np.uint8)[np.arange(step_count) % 100]
    np.savez(path, obs=obs, acts=rng.integers(6, size=step_count), dones=np.arange(step_count) % 1000 == 999)


def _generate_rows(directory: Path) -> Iterator[list[str]]:
    prepare_tutorial(directory)
    _write_pixel_demo(directory / "pixels.npz")
    time_process(directory, EXECUTABLE, "train", TUTORIAL_ENV_ID, "--demos", "demo.npz", "-n", "500", "--teacher", "none")
    make_agent(PIXEL_ENV_ID, "none", seed=0).save(directory / "pixels.zip")
    models = "logs", "pixels.zip"
    record = EXECUTABLE, "record", "--overwrite", "-o", "new.npz", "--seed", "0"
    commands: dict[str, list[tuple[str, ...]]] = {
        "`record`": [
            (*record, TUTORIAL_ENV_ID, "--policy", "parcel:get_scripted_action"),
            (*record, "MiniGrid-MultiRoom-N6-v0", "--solver", "--episodes", "100"),
        ],
        "`inspect`": [(EXECUTABLE, "inspect", name) for name in ("demo.npz", "pixels.npz")],
        "`evaluate`": [(EXECUTABLE, "evaluate", "logs"), (EXECUTABLE, "evaluate", "pixels.zip", "--episodes", "2")],
        "`export`": [(EXECUTABLE, "export", model) for model in models],
        "`load_agent`": [(sys.executable, "-c", f"import sb3_pgfdc; sb3_pgfdc.load_agent({model!r})") for model in models],
        "`import stable_baselines3`": [(sys.executable, "-c", "import stable_baselines3")],
    }
    for label, variants in commands.items():
        yield [label, *(_time_command(directory, *command) for command in variants)]
    yield ["one `predict`", *(_time_prediction(directory / model) for model in models)]


def print_table() -> None:
    print(format_table(["CPU time", "Small", "Large"], []))
    with TemporaryDirectory() as directory:
        for row in _generate_rows(Path(directory)):
            print(f"| {' | '.join(row)} |", flush=True)
