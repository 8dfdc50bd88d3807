"""Runners for tests of the workers. This module does not import torch, so that a worker starts quickly."""

import os
import sys
import time
from pathlib import Path

from sb3_pgfdc.agent.signals import interrupt_on_termination
from sb3_pgfdc.experiments.jobs import Job
from sb3_pgfdc.experiments.runner import run_jobs


def run_blocking_job(job, _):
    """Write the process id to ``started-<seed>``, and block until the file ``release`` exists."""
    signal_directory = Path(job.config["signal_directory"])
    (signal_directory / f"pid-{job.seed}").write_text(str(os.getpid()))
    (signal_directory / f"pid-{job.seed}").replace(signal_directory / f"started-{job.seed}")
    while not (signal_directory / "release").exists():
        time.sleep(0.05)
    return {"return": job.seed}


def run_failing_job(job, _):
    raise RuntimeError("out of memory")


if __name__ == "__main__":
    config = {"signal_directory": sys.argv[1]}
    jobs = [Job("A", "Task", seed, "tests.blocking_job.run_blocking_job", "ppo", config, None) for seed in range(4)]
    with interrupt_on_termination():
        run_jobs(jobs, Path(sys.argv[1], "results"), Path.cwd(), worker_count=2)
