"""The manual's examples and the notebooks run, and its links resolve."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import dask
import nbformat
import pytest
import yaml
from nbclient import NotebookClient
from rl_zoo3.train import train
from stable_baselines3 import PPO

import sb3_pgfdc
from benchmarks import table
from sb3_pgfdc.cli.main import main
from tests.cli_utils import run_zoo_script
from tests.utils import PROJECT_ROOT, load_intrinsic_state, wait_until

PAGES = [PROJECT_ROOT / "README.md", PROJECT_ROOT / "CHANGELOG.md", *sorted(PROJECT_ROOT.glob("docs/*.md"))]
# Flags that are appended to the documented commands to shorten them.
SHORT_RUN_FLAGS = {
    "train": ["-n", "64", "--eval-freq", "0", "--eval-episodes", "2"],
    "evaluate": ["--episodes", "2"],
    "rl_zoo3.train": ["-n", 1, "--eval-freq", -1, "-params", "n_envs:2"],
    "rl_zoo3.enjoy": ["-n", 9, "--no-render"],
}


def find_code_blocks(page, language):
    return re.findall(f"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def write_example_modules(page):
    """Save each Python block whose first line is a comment with a file name."""
    for code in find_code_blocks(page, "python"):
        if match := re.match(r"# (\w+\.py)\n", code):
            Path(match[1]).write_text(code)


def parametrize_pages(language, excluded_name=None):
    """Select the pages with code in ``language``. The tutorial is run by test_package.py instead."""
    pages = [page for page in PAGES if find_code_blocks(page, language) and page.name not in (excluded_name, "tutorial.md")]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.mark.slow
@parametrize_pages("sh")
@pytest.mark.usefixtures("short_pretraining")
def test_docs_shell_examples_run(page, monkeypatch):
    """The benchmark commands only build the report here. test_benchmarks.py runs jobs, and test_zoo.py a whole process."""
    write_example_modules(page)
    monkeypatch.syspath_prepend(Path.cwd())
    for name in ("hyperparams", "custom_envs.py", "benchmarks"):
        Path(name).symlink_to(PROJECT_ROOT / name)
    lines = "".join(find_code_blocks(page, "sh")).replace(" --run", "").replace(" --quick", "").splitlines()
    for program, *args in dict.fromkeys(tuple(shlex.split(line, comments=True)) for line in lines):
        if program == "sb3-pgfdc":
            main([*args, *SHORT_RUN_FLAGS.get(args[0], [])])
        elif args[1] == "benchmarks.table":
            table.main([*args[2:], "--out", "report"])
        else:
            assert [program, args[0]] == ["python", "-m"]
            run_zoo_script(args[1].removeprefix("rl_zoo3."), *args[2:], *SHORT_RUN_FLAGS[args[1]])


@pytest.mark.slow
@parametrize_pages("python", excluded_name="benchmarks.md")
@pytest.mark.usefixtures("short_pretraining")
def test_docs_python_examples_run(page):
    exec("".join(find_code_blocks(page, "python")), {"__name__": "example"})


def test_docs_slurm_example_requests_single_threaded_workers(tmp_path, monkeypatch):
    """dask-jobqueue submits to a fake ``sbatch``, which appends each job script to a file."""
    submitted_scripts = tmp_path / "submitted"
    submitted_scripts.touch()
    for name, script in dict(sbatch=f'cat "$1" >> {submitted_scripts}; echo $$', scancel="true").items():
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def find_workers():
        return re.findall(r"(tcp://\S+) .*--nthreads (\d+)", submitted_scripts.read_text())

    namespace = {}
    with dask.config.set({"jobqueue.slurm.scheduler-options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}}):
        exec("".join(find_code_blocks(PROJECT_ROOT / "docs/benchmarks.md", "python")), namespace)
        with namespace["cluster"] as cluster:
            wait_until(lambda: len(find_workers()) >= 4)
            assert find_workers() == [(cluster.scheduler_address, "1")] * 4


def test_docs_yaml_example_enables_the_method_in_rl_zoo(monkeypatch):
    (documented_keys,) = map(yaml.safe_load, find_code_blocks(PROJECT_ROOT / "docs/rl_zoo.md", "yaml"))
    shutil.copy(PROJECT_ROOT / "demos/MountainCar-v0.npz", "my_demo.npz")
    config = {"MountainCar-v0": dict(policy="MlpPolicy", n_timesteps=64, n_steps=64, **documented_keys)}
    Path("config.yml").write_text(yaml.safe_dump(config))
    monkeypatch.setattr(sys, "argv", shlex.split("train --env MountainCar-v0 -conf config.yml --seed 0 --eval-freq -1"))
    train()
    (model_path,) = Path("logs").rglob("*.zip")
    assert load_intrinsic_state(PPO.load(model_path))["milestones"]["steps"] == 64


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_docs_links_resolve(page):
    """This checks the Markdown as GitHub shows it. ``make docs`` checks the site."""
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target_path = page.parent / (target or page.name)
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_docs_api_page_lists_each_public_name():
    documented_names = re.findall(
        r"^\.\. auto\w+:: sb3_pgfdc\.(\w+)$", (PROJECT_ROOT / "docs/api.md").read_text(), re.MULTILINE
    )
    assert sorted(documented_names) == sb3_pgfdc.__all__


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(PROJECT_ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook_runs_and_plots(path):
    notebook = NotebookClient(nbformat.read(path, as_version=4), timeout=600).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))
