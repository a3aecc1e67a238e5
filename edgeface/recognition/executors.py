"""Executors for inference jobs: inline for replays, and a thread pool for a running door."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

# One thread per network of a sample, which leaves one of a Raspberry Pi's 4 cores for tracking.
MAX_INFERENCE_THREADS = 3


class JobFuture[Result](Protocol):
    """The subset of `concurrent.futures.Future` that the pipeline uses."""

    def done(self) -> bool:
        """Return whether the job has finished."""

    def result(self) -> Result:
        """Block until the job finishes, then return its result or raise its exception."""


class JobExecutor(Protocol):
    """Runs inference jobs, synchronously or on other threads."""

    def submit[Result](self, job: Callable[[], Result]) -> JobFuture[Result]:
        """Schedule `job` and return its future."""


class InlineExecutor:
    """Runs each job synchronously, which makes replays deterministic."""

    def submit[Result](self, job: Callable[[], Result]) -> JobFuture[Result]:
        future: Future[Result] = Future()
        future.set_result(job())
        return future


class ThreadedExecutor:
    """Runs jobs in a thread pool, and calls `on_done` after each one.

    onnxruntime and OpenCV release the GIL, so the jobs run in parallel.
    """

    def __init__(self, on_done: Callable[[], None]) -> None:
        self._on_done = on_done
        self._pool = ThreadPoolExecutor(
            min(MAX_INFERENCE_THREADS, os.process_cpu_count() or 1), "network"
        )

    def submit[Result](self, job: Callable[[], Result]) -> JobFuture[Result]:
        future = self._pool.submit(job)
        future.add_done_callback(lambda _: self._on_done())
        return future

    def close(self) -> None:
        """Cancel queued jobs and shut down the pool, without waiting for running jobs."""
        self._pool.shutdown(wait=False, cancel_futures=True)
