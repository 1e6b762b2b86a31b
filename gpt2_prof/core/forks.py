"""Spreading Python's own work over the cores. Forked processes need nothing sent to them, and no imports."""

import multiprocessing
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

from gpt2_prof.core.processes import usable_cores

T = TypeVar("T")

_jobs: list[Callable[[], Any]] = []


def _attempt(number: int) -> list[Any]:
    with suppress(Exception):
        return [_jobs[number]()]
    return []


def in_forks(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Return the jobs' results. One that fails is repeated here, since not every error can be sent back."""
    results: list[list[T]] = [[] for _ in jobs]
    if (workers := min(len(jobs), usable_cores())) > 1:
        _jobs[:] = jobs
        forks = multiprocessing.get_context("fork")
        # The only other threads are idle ones of the GPU's driver and of numpy.
        with warnings.catch_warnings(action="ignore"), ProcessPoolExecutor(workers, forks) as pool:
            results = list(pool.map(_attempt, range(len(jobs))))
        _jobs.clear()
    return [result[0] if result else job() for job, result in zip(jobs, results, strict=True)]
