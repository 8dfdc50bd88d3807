"""The package's exports, and its wheel when installed and used outside the checkout."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sb3_pgfdc
from sb3_pgfdc.common.jit import jit_compile
from tests.utils import PROJECT_ROOT, run_python

# Without a teacher, the network acts from the first step, so even a short run can be exported.
SHORT_TRAINING_FLAGS = ["-n", "200", "--teacher", "none", "--eval-freq", "0", "--eval-episodes", "2"]
SHORT_RUN_FLAGS = {
    "train": SHORT_TRAINING_FLAGS,
    "compare": [*SHORT_TRAINING_FLAGS, "--workers", "1"],
    "evaluate": ["--episodes", "2"],
}
SUMMARY_PATTERN = re.compile(r"^(?:Solved|Partly solved|Not solved): \d of 2 episodes succeeded", re.MULTILINE)


def install_wheel():
    """Build an sdist, build a wheel from it, and install that into the new virtual environment ``env``."""
    ignore = shutil.ignore_patterns(".*", "__pycache__", "build", "logs", "results", "released", "*.egg-info")
    source_directory = shutil.copytree(PROJECT_ROOT, "source", ignore=ignore)
    result = run_python("-m", "build", "--no-isolation", "--outdir", "dist", source_directory)
    assert result.returncode == 0, result.stderr
    shutil.rmtree(source_directory)
    # This shares the dependencies but not the editable install: .pth files in a directory added by a .pth are ignored.
    venv.create("env")
    (next(Path("env").rglob("site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (wheel,) = Path("dist").glob("*.whl")
    result = run_python("-m", "pip", "--python", "env/bin/python", "install", "--no-deps", "--ignore-installed", wheel)
    assert result.returncode == 0, result.stderr


def run_command(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return result.stdout


def list_modules(package_directory):
    return {path.relative_to(package_directory) for path in package_directory.rglob("*.py")}


def convert_command(line):
    """Convert a command to a shortened call of ``main``, so that all commands share one import of torch."""
    program, *args = shlex.split(line, comments=True)
    assert program == "sb3-pgfdc"
    return f"main({[*args, *SHORT_RUN_FLAGS.get(args[0], [])]!r})"


def convert_tutorial_to_python():
    """Save the tutorial's env module, and return its other code blocks as Python source."""
    tutorial, blocks = (PROJECT_ROOT / "docs/tutorial.md").read_text(), []
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", tutorial, re.DOTALL | re.MULTILINE):
        if code.startswith("# parcel.py"):
            Path("parcel.py").write_text(code)
        else:
            blocks += map(convert_command, code.splitlines()) if language == "sh" else [code]
    return blocks


@pytest.mark.slow
def test_wheel_runs_the_tutorial_and_a_bundled_task(tmp_path, monkeypatch):
    """This checks the workflow on short runs. The learner's tests check that the tutorial's task is solved."""
    install_wheel()
    monkeypatch.setenv("PATH", str(tmp_path / "env/bin"), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    installed_directory = next(Path("env").rglob("site-packages")).absolute() / "sb3_pgfdc"
    assert run_command("python", "-c", "import sb3_pgfdc; print(*sb3_pgfdc.__path__)").strip() == str(installed_directory)
    assert list_modules(installed_directory) == list_modules(PROJECT_ROOT / "sb3_pgfdc")
    assert not list(Path("env").rglob("custom_envs.py"))

    script_blocks = [
        *convert_tutorial_to_python(),
        convert_command("sb3-pgfdc compare parcel:Parcel-v0 --demos demo.npz --rewards pgfdc_plus --seeds 1 -o comparison"),
        convert_command("sb3-pgfdc train MiniGrid-KeyWorld --seed 0"),
    ]
    output = run_command("python", "-c", "\n".join(["from sb3_pgfdc.cli.main import main", *script_blocks]))
    assert len(SUMMARY_PATTERN.findall(output)) == 3
    assert output.count("{'is_success': ") == 2
    assert Image.open("agent.gif").n_frames > 50
    assert "| pgfdc_plus |" in Path("comparison/table.md").read_text()
    # Pretraining on the bundled demonstration is enough to reach the goal.
    assert np.load("logs/ppo/MiniGrid-KeyWorld_1/evaluations.npz")["successes"][-1].all()

    Path("parcel.py").unlink()  # The run directory holds a copy.
    assert SUMMARY_PATTERN.search(run_command("sb3-pgfdc", "evaluate", "logs/sac/Parcel-v0_1", "--episodes", "2"))


@pytest.mark.parametrize("name", sb3_pgfdc.__all__)
def test_package_exports_name(name):
    assert getattr(sb3_pgfdc, name).__name__ == name


def test_jit_compile_works_without_cache_directory():
    """Numba cannot cache a function without a source file, as it cannot in a read-only install without a home directory."""
    increment = eval("lambda value: value + 1")
    compiled_function = jit_compile(increment)
    assert compiled_function(2) == 3
    assert compiled_function.signatures
