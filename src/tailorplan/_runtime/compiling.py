"""Compile kernels with numba, and run them on a thread pool."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_share = ContextVar("share", default=0)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, release the GIL, and keep the machine code where a folder is writable."""
    import numba  # here, so that reading a table does not wait for it

    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def inlined(function: Callable[..., Any]) -> Any:
    """A stage of one kernel, compiled as a part of it, since passing arrays costs more than a short loop."""
    import numba

    return numba.njit(**_OPTIONS, inline="always")(function)


def threads() -> int:
    """The cores that this thread may use.

    In their workers, joblib lowers both of the variables below, and Dask only OMP_NUM_THREADS.
    """
    asked = os.environ.get("NUMBA_NUM_THREADS") or os.environ.get("OMP_NUM_THREADS", "")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _share.get() or (asked.isdecimal() and int(asked)) or cores or 1


@contextmanager
def limited_to(cores: int) -> Iterator[None]:
    """Set `threads()` inside this block."""
    token = _share.set(cores)
    try:
        yield
    finally:
        _share.reset(token)


def in_threads(work: Callable[[T], R], items: Iterable[T], threaded: bool = True) -> list[R]:
    """Map in order. The pool lives for one call, so forking and users' own threads stay safe.

    The caller takes the jobs that the pool has not begun, since it is already running on a core.
    A user's code is not `threaded`: it may use every core itself, and need not be thread-safe.
    """
    jobs = list(items)
    if not threaded or len(jobs) <= 1 or (workers := min(threads(), len(jobs))) == 1:
        return [work(job) for job in jobs]

    def alone(job: T) -> R:
        with limited_to(1):
            return work(job)

    pool = ThreadPoolExecutor(workers - 1)
    try:
        futures = [pool.submit(alone, job) for job in jobs]
        own = {i: Context().run(alone, job) for i, job in enumerate(jobs) if futures[i].cancel()}
        return [own[i] if i in own else future.result() for i, future in enumerate(futures)]
    finally:
        pool.shutdown(cancel_futures=True)
