"""Describes the conditions of a row of the report: its step budget, what acts, its prior knowledge and its demonstrator."""

from benchmarks.jobs import Benchmark
from benchmarks.robots.tasks import get_robot_task
from sb3_pgfdc.experiments.tables import SeedResults

# Keyed by Job.demos. An environment id stands for the solver's episode in that environment.
DEMONSTRATORS = {None: "none", "clumsy": "script, with detours", "random": "random actions"}
# Keyed by Job.demos, for the tasks of benchmarks.robots, where the task determines the demonstrator.
ROBOT_DEMO_SUFFIXES = {"one": "", "ten": ", ten episodes"}


def describe_step_budget(benchmark: Benchmark, results: SeedResults) -> str:
    job = results.jobs[0]
    return "0" if benchmark.methods[job.method].get("offline") else f"{job.config['n_timesteps']:,}"


def describe_actor(benchmark: Benchmark, results: SeedResults) -> str:
    """The stored key ``"guided"`` says whether a teacher acts in the saved agent."""
    teacher_flags = [result["guided"] for result in results.completed if "guided" in result]
    if not teacher_flags:
        return benchmark.methods[results.jobs[0].method].get("actor", "network")
    if len(set(teacher_flags)) == 1:
        return "teacher" if teacher_flags[0] else "network"
    return f"teacher in {sum(teacher_flags)} of {len(teacher_flags)} seeds, else network"


def describe_prior(benchmark: Benchmark, results: SeedResults) -> str:
    job = results.jobs[0]
    method = benchmark.methods[job.method]
    teachers = [result["teacher"] for result in results.completed if "teacher" in result] or [method.get("teacher")]
    names = [job.config.get("policy"), *(result.get("prior") for result in results.completed), *teachers]
    return "; ".join(dict.fromkeys(benchmark.priors[name] for name in names if name in benchmark.priors)) or "none"


def describe_demonstrator(benchmark: Benchmark, results: SeedResults) -> str:
    job = results.jobs[0]
    if job.demos in ROBOT_DEMO_SUFFIXES:
        return get_robot_task(job.task).demonstrator + ROBOT_DEMO_SUFFIXES[job.demos]
    return benchmark.methods[job.method].get("demonstrator", DEMONSTRATORS.get(job.demos, "script"))
