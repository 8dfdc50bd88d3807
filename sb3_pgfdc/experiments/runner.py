"""Runs jobs, locally or on a Dask cluster, and stores each result as soon as it is available."""

import io
import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from pathlib import Path

from tqdm import tqdm

from sb3_pgfdc.experiments.jobs import Job, Result
from sb3_pgfdc.experiments.provenance import get_provenance


def execute_job(job: Job, source_directory: Path) -> Result:
    """
    Run ``job`` in this process. An exception becomes a result with the key ``"error"``.

    :param job: Job to run
    :param source_directory: Directory from which ``job.runner`` and the user's environment are imported
    :return: The runner's result, with the CPU time and the provenance
    """
    if str(source_directory) not in sys.path:
        sys.path.append(str(source_directory))
    provenance = get_provenance(source_directory)
    start_time = time.process_time()
    try:
        with tempfile.TemporaryDirectory() as temporary_directory, redirect_stdout(io.StringIO()):
            result = pkgutil.resolve_name(job.runner)(job, Path(temporary_directory))
    except (Exception, SystemExit) as error:
        result = {"error": "".join(traceback.format_exception_only(error)).strip()}
        if sys.flags.dev_mode:
            traceback.print_exc()
    return result | {"cpu_seconds": round(time.process_time() - start_time, 1)} | provenance


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _initialize_worker(temporary_directory: str) -> None:
    """Leave Ctrl-C and the removal of temporary files to the parent, and exit if the parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tempfile.tempdir = temporary_directory
    threading.Thread(target=_exit_with_parent, daemon=True).start()


@contextmanager
def _start_process_pool(worker_count: int | None) -> Iterator[Executor]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(worker_count, context, _initialize_worker, (temporary_directory,)) as pool:
            try:
                yield pool
            except BaseException:
                pool.kill_workers()  # shutdown() would wait for the running jobs and for those already sent to a worker.
                raise


@contextmanager
def _connect_to_cluster(scheduler_address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError('--scheduler requires Dask. Run: pip install "dask[distributed]"') from error
    with Client(scheduler_address) as client:
        thread_count = max(client.nthreads().values(), default=1)
        if thread_count > 1:
            raise ValueError(
                f"Jobs seed global random generators, so each Dask worker must have 1 thread, got {thread_count}. "
                "Start the workers with --nthreads 1."
            )
        yield client.get_executor(pure=False)


def _collect_results(executor: Executor, jobs: Sequence[Job], source_directory: Path) -> Iterator[tuple[Job, Result]]:
    # partial() keeps Dask from traversing the fields of a job as if they were a task graph.
    futures = {executor.submit(partial(execute_job, job, source_directory)): job for job in jobs}
    for future in as_completed(futures):
        # execute_job() catches the job's own exceptions, so this one means that the worker was lost.
        yield futures[future], {"error": repr(future.exception())} if future.exception() else future.result()


def run_jobs(
    jobs: Sequence[Job],
    results_directory: Path,
    source_directory: Path,
    scheduler_address: str | None = None,
    worker_count: int | None = None,
) -> list[str]:
    """
    Run ``jobs`` in order and store their results. ``KeyboardInterrupt`` stops all local workers.

    :param jobs: Jobs to run. Duplicates run once. A job that fails does not overwrite an earlier complete result.
    :param results_directory: Directory for the result files
    :param source_directory: Directory from which the runners and the user's environment are imported
    :param scheduler_address: Address of a Dask scheduler. ``None`` runs the jobs on this machine.
    :param worker_count: Number of local processes. 1 uses this process, and ``None`` starts one per core.
    :return: One message for each job that failed
    """
    jobs = list({job.get_result_path(results_directory): job for job in jobs}.values())
    if not jobs:
        return []
    errors = []
    with ExitStack() as stack:
        results: Iterator[tuple[Job, Result]]
        if scheduler_address is None and (worker_count == 1 or len(jobs) == 1):
            results = ((job, execute_job(job, source_directory)) for job in jobs)
        else:
            executor = _connect_to_cluster(scheduler_address) if scheduler_address else _start_process_pool(worker_count)
            results = _collect_results(stack.enter_context(executor), jobs, source_directory)
        for job, result in tqdm(results, total=len(jobs), unit="run", smoothing=0, file=sys.stdout):
            if "error" in result:
                errors.append(f"{job.method} on {job.task} with seed {job.seed}: {result['error']}")
            if "error" not in result or not job.is_complete(results_directory):
                job.save_result(results_directory, result)
    return errors
