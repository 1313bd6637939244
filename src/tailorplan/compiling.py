"""Compile kernels with numba, and run them on a thread pool."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import current_thread
from typing import Any, TypeVar

import numba

T = TypeVar("T")
R = TypeVar("R")
_POOL_NAME = "tailorplan"


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, release the GIL, and keep the machine code where a folder is writable."""
    compiled = numba.njit(nogil=True, error_model="numpy", fastmath={"contract"})(function)
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def threads() -> int:
    """The cores that this process may use. joblib lowers NUMBA_NUM_THREADS in its workers."""
    if current_thread().name.startswith(_POOL_NAME):
        return 1
    return int(os.environ.get("NUMBA_NUM_THREADS") or vars(numba.config)["NUMBA_NUM_THREADS"])


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map in order. The pool lives for one call, so forking and users' own threads stay safe."""
    jobs = list(items)
    workers = min(threads(), len(jobs))
    if workers <= 1:
        return [work(job) for job in jobs]
    with ThreadPoolExecutor(workers, _POOL_NAME) as pool:
        return list(pool.map(work, jobs))
