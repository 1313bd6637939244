"""joblib's Dask back end, with two of its habits mended. Importing this needs the `dask` extra."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib._dask import DaskDistributedBackend


class Cluster(DaskDistributedBackend):
    @classmethod
    def like(cls, backend: DaskDistributedBackend) -> "Cluster":
        """The same cluster and settings as the user's own back end."""
        patience = backend.wait_for_workers_timeout
        return cls(client=backend.client, wait_for_workers_timeout=patience, **backend.submit_kwargs)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """Never 1, at which joblib would leave the cluster idle and do the work here."""
        return max(2, super().effective_n_jobs(n_jobs))

    def submit(self, func: Any, callback: Callable[[Any], None]) -> Future:
        """Also report a job that Dask gave up on, for which joblib would wait for ever."""

        def report(done: Future) -> None:
            if error := done.exception():
                callback(error)

        future = super().submit(func, callback)
        future.add_done_callback(report)
        return future
