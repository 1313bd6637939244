"""Spread work over joblib's workers: processes by default, or a Dask cluster.

`n_jobs` means what it does in scikit-learn. None is one process, unless `joblib.parallel_config` says more.
"""

import pickle
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from numbers import Integral
from typing import Any, TypeVar

from tailorplan._runtime.compiling import limited_to, threads
from tailorplan.errors import InputError

T = TypeVar("T")
R = TypeVar("R")
_SECONDS_TO_CONNECT = 10
_SECONDS_FOR_A_WORKER = 60


def checked_jobs(n_jobs: object) -> int | None:
    """Return the argument `n_jobs`, or refuse it."""
    if n_jobs is None:
        return None
    if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise InputError(f"`n_jobs` must be a number of workers, or -1 for every core; found {n_jobs!r}.")
    return int(n_jobs)


def worker_count(n_jobs: int | None) -> int:
    """How many jobs would run at once."""
    if checked_jobs(n_jobs) == 1:  # joblib's Dask back end would use the whole cluster even so
        return 1
    from joblib import effective_n_jobs

    # Even a cluster of one thread does the work, so that this machine does not have to.
    return effective_n_jobs(n_jobs) if _dask() is None else max(2, effective_n_jobs(n_jobs))


def in_workers(work: Callable[[T], R], items: Iterable[T], n_jobs: int | None) -> Iterator[R]:
    """Map lazily and in order. A lone item stays in this process.

    In a worker, each call has its own copy of `work`. It may be repeated if that worker is lost.
    """
    items = iter(items)
    first = list(islice(items, 2))
    items = chain(first, items)
    if len(first) < 2 or (count := worker_count(n_jobs)) == 1:
        yield from map(work, items)
        return
    from joblib import Parallel, delayed

    # Jobs travel as bytes, so that what cannot be copied is named, and threads get copies too.
    packed, jobs = _packed(work), map(_packed, items)
    if (backend := _dask()) is not None:
        yield from _in_cluster(backend, packed, jobs, count)
        return
    calls = (delayed(_run)(packed, job, max(1, threads() // count)) for job in jobs)
    if _backend().supports_return_generator:
        with _unheard_interrupts():  # this call starts the workers, and returns at once
            results = Parallel(count, return_as="generator")(calls)
        yield from results
        return
    with Parallel(count) as parallel:  # as for "multiprocessing": a few jobs at a time keep the map lazy
        while few := list(islice(calls, 4 * count)):
            yield from parallel(few)


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Send the jobs of this block to the Dask scheduler at `address`, if one is given."""
    if address is None:
        yield
        return
    from joblib import parallel_config

    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask. Install it: pip install 'tailorplan[dask]'") from None
    try:
        client = Client(address, timeout=_SECONDS_TO_CONNECT)
        client.wait_for_workers(1, _SECONDS_FOR_A_WORKER)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot use the Dask scheduler at {address!r}: {str(error).rstrip('.')}. Give the address that "
            "`dask scheduler` prints, and start workers with `dask worker ADDRESS`."
        ) from None
    with client, parallel_config("dask"):
        yield


def _backend() -> Any:
    from joblib.parallel import get_active_backend

    return get_active_backend()[0]


@contextmanager
def _unheard_interrupts() -> Iterator[None]:
    """Processes that start in this block leave Ctrl-C to their parent, and so print no traceback."""
    if not hasattr(signal, "pthread_sigmask") or getattr(_backend(), "uses_threads", False):
        yield
        return
    from multiprocessing import resource_tracker

    from joblib.externals.loky.backend import resource_tracker as loky_tracker

    for tracker in (resource_tracker, loky_tracker):  # each unblocks the signal when it starts
        tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _dask() -> Any:
    """joblib's back end if it is Dask's, or else None."""
    return backend if hasattr(backend := _backend(), "submit_kwargs") else None


def _in_cluster(backend: Any, work: bytes, jobs: Iterable[bytes], slots: int) -> Iterator[Any]:
    """Submit to the back end's own client, since joblib would wait for ever for a job that Dask gave up on.

    A cluster has one slot for each of its cores, so a job there gets one thread.
    """
    options, running = backend.submit_kwargs | {"pure": False}, deque[Any]()
    for job in jobs:
        running.append(backend.client.submit(_run, work, job, 1, **options))
        if len(running) > 2 * slots:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _packed(value: object) -> bytes:
    import cloudpickle

    try:
        return cloudpickle.dumps(value)
    except Exception as error:  # a user's own __reduce__ or __getstate__ may raise anything
        raise InputError(
            f"The environment, oracle or dynamics cannot be copied to workers: {error}. Leave `n_jobs` at 1."
        ) from error


def _run(work: bytes, item: bytes, share: int) -> Any:
    """Run one job on its share of the cores. It starts no workers of its own."""
    from joblib import parallel_config

    try:
        function = pickle.loads(work)
    except ImportError as error:
        raise InputError(
            f"A worker cannot import what its job needs: {error}. Install it wherever workers run, or start "
            "them with its folder in PYTHONPATH."
        ) from error
    with limited_to(share), parallel_config("sequential"):
        return function(pickle.loads(item))
