"""The benchmark's jobs, stored results, report and workers."""

import json
import math
import os
import pkgutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import yaml
from stable_baselines3 import DQN

from benchmarks.claims import check_claim
from benchmarks.command import resolve_with_overrides
from benchmarks.demonstrations import GRID_WORLD_ROUTES, record_demonstration
from benchmarks.jobs import BENCHMARKS_DIRECTORY, is_outdated, list_current_commits, load_benchmark, select_jobs
from benchmarks.metrics import METRICS
from benchmarks.report import load_result_grids, write_report
from benchmarks.rescoring import Rescoring
from benchmarks.table import main
from sb3_pgfdc import IntrinsicRewardCallback, VecRND
from sb3_pgfdc.agent.config import RunConfig
from sb3_pgfdc.experiments.jobs import Job
from sb3_pgfdc.experiments.provenance import format_commit, get_provenance
from sb3_pgfdc.experiments.runner import run_jobs
from tests.utils import (
    PROJECT_ROOT,
    RandomObservationEnv,
    make_small_model,
    make_test_vec_env,
    make_transitions,
    start_process,
    wait_until,
)

TABLE_COMMAND = (sys.executable, "-m", "benchmarks.table")
BLOCKING_RUNNER = "tests.blocking_job.run_blocking_job"


@pytest.fixture(scope="module")
def benchmark_definition():
    return load_benchmark()


def write_benchmark(task="MiniGrid-GridWorld", threshold=None, **method):
    """Write and load an experiments.yml with the method "A" on 7 steps and 4 seeds."""
    data = dict(
        methods={"A": {"config": "ppo.yml", "entry": "MiniGrid-GridWorld", **method}},
        thresholds={task: threshold or {"return": 0.3}},
        priors={"waypoints": "positions"},
        experiments={"one": dict(title="One", tasks={task: 7}, methods=["A"], seeds=[0, 1, 2, 3], show=["return"])},
    )
    Path("experiments.yml").write_text(yaml.safe_dump(data))
    return load_benchmark(Path("experiments.yml"))


def save_results(benchmark, *results):
    for job, result in zip(benchmark.experiments["one"].jobs, results, strict=False):
        job.save_result(Path("results"), result)


def render_report(benchmark):
    return write_report(benchmark, Path("results"), Path("report")).read_text()


def get_table_arguments():
    paths = {"--experiments": "experiments.yml", "--results": "results", "--out": "report"}
    return [text for flag, path in paths.items() for text in (flag, os.path.abspath(path))]


def test_report_matches_committed_results(benchmark_definition, tmp_path, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    report_path = write_report(benchmark_definition, BENCHMARKS_DIRECTORY / "results", tmp_path)
    assert report_path.read_text() == (PROJECT_ROOT / "docs/results/README.md").read_text()
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in (PROJECT_ROOT / "docs/results").iterdir()}


def test_report_row_states_its_conditions():
    """The step budget includes ``step_factor``, and a failed seed is distinguished from one that has not run."""
    benchmark = write_benchmark(step_factor=2, demos="solver")
    save_results(
        benchmark,
        {"return": 0.2, "commit": "0123456789ab", "guided": True, "teacher": "waypoints"},
        {"return": 0.4, "commit": "fedcba987654", "guided": False, "uncommitted_changes": True},
        {"error": "a | b"},
    )
    report = render_report(benchmark)
    assert (
        "| GridWorld | A | 14 | 0.300 | return 0.300 | 1 of 2 solved, 1 failed, 1 not run "
        "| teacher in 1 of 2 seeds, else network | positions | script | 0123456, fedcba9-dirty |"
    ) in report
    assert "a \\| b" in report


def test_report_lists_results_of_an_earlier_config_separately():
    save_results(write_benchmark(), {"return": 0.25, "commit": "0123456789ab"})
    current_section, _, other_section = render_report(write_benchmark(set={"gamma": 0.5})).partition("## Other stored results")
    assert "| not run |" in current_section
    assert "0.250" not in current_section
    assert "| MiniGrid-GridWorld | A | 0 | 0.250 | 0123456 |" in other_section


def test_report_counts_only_stacked_cubes():
    benchmark = write_benchmark("PandaStack-v3", {"success": 0.5})
    save_results(benchmark, *[{"success": 0.98, "stacked": 0.02}] * 4)
    assert "| 2% | success 50% | 0 of 4 solved |" in render_report(benchmark)


@pytest.mark.parametrize(("reference", "expected"), [(0.25, "reproduced"), (0.35, "not reproduced"), ("B", "not tested")])
def test_claim_status(reference, expected):
    benchmark = write_benchmark()
    save_results(benchmark, {"return": 0.2}, {"return": 0.4})
    claim = dict(statement="", task="MiniGrid-GridWorld", metric="return", holds_if=["A", ">", reference])
    assert check_claim(claim, load_result_grids(benchmark, Path("results"))["one"])[1] == expected


def test_job_result_name_is_that_of_the_releases(benchmark_definition):
    """The runner's function has been renamed since this file was stored."""
    (job,) = select_jobs(benchmark_definition, ["pgfdc"], ["MiniGrid-GridWorld"], ["Random policy"], [300])
    assert job.get_result_path(Path()) == Path("MiniGrid-GridWorld/300-005379486af0.json")


def test_job_with_a_changed_baseline_has_no_result(benchmark_definition, tmp_path):
    job = benchmark_definition.experiments["style"].jobs[0]
    changed_job = replace(job, baselines=(replace(job.baselines[0], config={"gamma": 0.5}), *job.baselines[1:]))
    job.save_result(tmp_path, {"return": 1})
    assert job.load_result(tmp_path)["return"] == 1
    assert changed_job.load_result(tmp_path) is None


def test_job_runners_exist(benchmark_definition):
    runners = {job.runner for job in select_jobs(benchmark_definition)}
    assert all(callable(pkgutil.resolve_name(runner)) for runner in runners)


def test_job_selection_keeps_the_order_of_the_experiments(benchmark_definition):
    jobs = select_jobs(benchmark_definition, ["montezuma", "crw"], methods=["UCB", "CRW on pixels"], seeds=[1])
    assert [(job.method, job.seed) for job in jobs] == [("CRW on pixels", 1), ("UCB", 1)]


@pytest.mark.parametrize(
    ("filters", "expected_choice"),
    [
        (dict(experiment_names=["CRW"]), "'crw'"),
        (dict(tasks=["Taxi-v4"]), "'MountainCar-v0'"),
        (dict(methods=["PPO"]), "'UCB'"),
        (dict(seeds=[5]), "3, 4"),
    ],
)
def test_job_selection_rejects_a_filter_without_a_match(benchmark_definition, filters, expected_choice):
    with pytest.raises(ValueError, match=f"Choose from.*{expected_choice}"):
        select_jobs(benchmark_definition, **{"experiment_names": ["crw"]} | filters)


def test_overrides_are_merged_into_the_preset():
    overrides = {"hyperparams": {"policy_kwargs": {"optimizer_kwargs": {"eps": 0.5}}}, "reward_kwargs": {"cloning": False}}
    config = RunConfig("CartPole-v1", preset={"policy_kwargs": {"net_arch": [8], "optimizer_kwargs": {"fused": True}}})
    entry = resolve_with_overrides(config, overrides).get_zoo_entry(None)
    assert entry["policy_kwargs"] == {"net_arch": [8], "optimizer_kwargs": {"fused": True, "eps": 0.5}}
    assert entry["vec_env_wrapper"][0]["sb3_pgfdc.VecPGfDCPlus"]["cloning"] is False


@pytest.mark.parametrize(
    ("returns", "expected"), [([0.9, 0.5, 0.8, 0.9], 30), ([0.9] * 4, 10), ([0.9, 0.9, 0.9, 0.1], math.inf)]
)
def test_metric_steps_to_converge(returns, expected):
    assert METRICS["steps_to_converge"].get_value({"evaluations": {"steps": [10, 20, 30, 40], "return": returns}}) == expected


@pytest.mark.parametrize(("rewards", "expected"), [([-200, -194, -199], 40), ([-200, -195, -200], math.inf)])
def test_metric_first_progress(rewards, expected):
    assert (
        METRICS["first_progress"].get_value({"by_episode": {"episode": [20, 40, 60], "running_reward": rewards}}) == expected
    )


def commit_file(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(name)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", name], [*identity, "commit", "-q", "-m", name]):
        subprocess.run(["git", *arguments], check=True)
    return get_provenance(Path.cwd())


def test_result_is_outdated_after_a_change_of_the_code():
    """A later commit of documentation leaves a result up to date."""
    results = [commit_file(name) for name in ("sb3_pgfdc/a.py", "sb3_pgfdc/b.py", "docs/c.md")]
    assert [is_outdated(result, list_current_commits(Path.cwd())) for result in results] == [True, False, False]
    assert [is_outdated(result, list_current_commits(Path.cwd(), "HEAD")) for result in results] == [True, True, False]
    assert is_outdated({"commit": ""}, list_current_commits(Path.cwd()))
    with pytest.raises(ValueError, match="got 'v9'"):
        list_current_commits(Path.cwd(), "v9")


def test_provenance_marks_uncommitted_changes():
    commit = commit_file("sb3_pgfdc/a.py")["commit"]
    assert format_commit(get_provenance(Path.cwd())) == commit[:7]
    Path("sb3_pgfdc/a.py").write_text("changed")
    assert format_commit(get_provenance(Path.cwd())) == f"{commit[:7]}-dirty"


def test_table_reruns_only_outdated_results(tmp_path, monkeypatch):
    old_provenance, new_provenance = commit_file("sb3_pgfdc/a.py"), commit_file("sb3_pgfdc/b.py")
    monkeypatch.setattr("benchmarks.table.PROJECT_DIRECTORY", tmp_path)
    benchmark = write_benchmark(runner=BLOCKING_RUNNER, set={"signal_directory": str(tmp_path)})
    Path("release").touch()
    save_results(benchmark, *[{"return": -1, "cpu_seconds": 1} | item for item in (old_provenance, new_provenance) * 2])

    def run_table(flag):
        main([*get_table_arguments(), flag, "--workers", "1", "--no-report"])
        return [job.load_result(Path("results"))["return"] for job in benchmark.experiments["one"].jobs]

    assert run_table("--run") == [-1, -1, -1, -1]
    assert run_table("--rerun-outdated") == [0, -1, 2, -1]


def test_table_skips_tasks_without_their_data(capsys):
    write_benchmark("FrankaKitchen-v1", runner="tests.blocking_job.run_failing_job")
    main([*get_table_arguments(), "--run", "--no-report"])
    assert "Skipping FrankaKitchen-v1: their demonstrations require --robot-data" in capsys.readouterr().out
    assert not Path("results").exists()


def test_runner_keeps_a_complete_result_if_its_rerun_fails(tmp_path):
    jobs = [Job("A", "Task", seed, "tests.blocking_job.run_failing_job", "ppo", {}, None) for seed in range(2)]
    jobs[0].save_result(tmp_path, {"return": 1})
    errors = run_jobs(jobs, tmp_path, PROJECT_ROOT, worker_count=1)
    assert errors == [f"A on Task with seed {seed}: RuntimeError: out of memory" for seed in range(2)]
    assert jobs[0].load_result(tmp_path)["return"] == 1
    assert jobs[1].load_result(tmp_path)["error"] == "RuntimeError: out of memory"


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("send_signal", "signal_number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.kill, signal.SIGKILL)]
)
def test_runner_leaves_no_worker_after_a_signal(tmp_path, send_signal, signal_number):
    """Ctrl-C signals the whole process group, and ``kill`` only the parent. No queued job starts."""
    command = [sys.executable, "-m", "tests.blocking_job", tmp_path]
    with start_process(command, cwd=PROJECT_ROOT, start_new_session=True, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: len(list(tmp_path.glob("started-*"))) == 2, timeout=120)
        children = psutil.Process(process.pid).children(recursive=True)
        send_signal(process.pid, signal_number)
        assert process.wait(60) != 0
    wait_until(lambda: not any(map(is_running, children)))
    assert len(list(tmp_path.glob("started-*"))) == 2
    assert not Path("results").exists()


@pytest.mark.slow
def test_runner_on_a_cluster_survives_a_killed_worker(tmp_path):
    jobs = write_benchmark(runner=BLOCKING_RUNNER, set={"signal_directory": str(tmp_path)}).experiments["one"].jobs
    dask, scheduler_file = Path(sys.executable).with_name("dask"), tmp_path / "scheduler.json"
    local_flags = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    local_flags += ["--scheduler-file", scheduler_file]
    with ExitStack() as stack:

        def start_command(*command):
            return stack.enter_context(start_process(command, cwd=PROJECT_ROOT))

        start_command(dask, "scheduler", "--port", 0, *local_flags)
        wait_until(lambda: scheduler_file.exists() and scheduler_file.stat().st_size, timeout=120)
        arguments = [*get_table_arguments(), "--run", "--scheduler", json.loads(scheduler_file.read_text())["address"]]
        for _ in range(2):
            start_command(dask, "worker", "--nthreads", 1, "--no-nanny", *local_flags)
        table_process = start_command(*TABLE_COMMAND, *arguments)
        wait_until(lambda: any(tmp_path.glob("started-*")), timeout=120)
        psutil.Process(int(next(tmp_path.glob("started-*")).read_text())).kill()
        Path("release").touch()
        assert table_process.wait(120) == 0
    assert [job.load_result(Path("results"))["return"] for job in jobs] == [0, 1, 2, 3]
    main(arguments)  # The scheduler has stopped, so this raises if a job is repeated.


@pytest.mark.slow
def test_quick_benchmark_runs_all_its_jobs(short_pretraining):
    main(["--quick", "--workers", "1", "--results", "results"])
    results = [job.load_result(Path("results")) for job in select_jobs(load_benchmark(quick=True))]
    assert all({"config", "seed", "commit", "versions"} <= result.keys() for result in results)
    assert all({"return", "style"} & result.keys() for result in results)
    assert "not run" not in Path("results/README.md").read_text().partition("## The papers' claims")[0]


def test_rescoring_replaces_stale_bonuses():
    """The stored reward is the task's reward plus the bonus that the final network gives."""
    venv = make_test_vec_env(RandomObservationEnv)
    env = VecRND(venv, weight=0.5, features=1, learn_every=8, learning_rate=0.01, safe_endings=False)
    stale_buffer, rescored_buffer = (
        make_small_model(env, DQN, train_freq=1).learn(64, [IntrinsicRewardCallback(), *callbacks]).replay_buffer
        for callbacks in ([], [Rescoring(interval=64)])
    )
    columns = rescored_buffer.observations, rescored_buffer.actions, rescored_buffer.next_observations
    bonuses = 0.5 * env.rewards[0].score(make_transitions(*(column[:32, 0] for column in columns))).detach().numpy()
    task_rewards = env.trainer.transition_buffer.columns[3][:64:2]
    assert rescored_buffer.rewards[:32, 0] == pytest.approx(task_rewards + bonuses, abs=1e-5)
    assert stale_buffer.rewards[:32, 0] != pytest.approx(task_rewards + bonuses, abs=1e-2)


@pytest.mark.parametrize("route", GRID_WORLD_ROUTES)
def test_style_route_needs_no_memory(route):
    """The demonstration takes only one action in each observation."""
    episode = record_demonstration(route, "MiniGrid-GridWorld", 0)
    pairs = {(obs.tobytes(), action) for obs, action in zip(episode.obs[:-1], episode.acts.tolist(), strict=True)}
    assert episode.terminal
    assert len(pairs) == len(dict(pairs))
