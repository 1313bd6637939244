"""Fit candidates to a log and to its folds: on this process's threads, or on joblib's workers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailorplan._runtime.blas import one_blas_thread
from tailorplan._runtime.compiling import in_threads
from tailorplan._runtime.workers import in_workers, worker_count
from tailorplan.data.transitions import Transitions
from tailorplan.learners.ensemble import Wrapped
from tailorplan.learners.protocol import Learner, QFunction, as_q_function
from tailorplan.learners.trial_folds import folds_of

Job = tuple[int, int | None]
"""A learner's position, and a fold's, or None for all the rows."""


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What a fit to a fold says of the m rows that the fold holds out."""

    q: np.ndarray  # (m, A)
    actions: np.ndarray | None  # (m,) by its own rule for deciding, if that is wanted


@dataclass(frozen=True, eq=False)
class Jobs:
    learners: Sequence[Learner]
    rows: Transitions
    seed: int
    threaded: bool
    n_jobs: int | None = 1

    def held_out(self, folds: int, own_rules: bool) -> dict[Job, HeldOut]:
        """For each learner, and each of the first `folds`."""
        return self._run([(k, fold) for k in range(len(self.learners)) for fold in range(folds)], own_rules)

    def fits(self, used: list[int]) -> dict[int, QFunction]:
        """These learners', to all the rows."""
        found = self._run([(k, None) for k in used], False)
        return {k: found[k, None] for k in used}

    def _run(self, jobs: list[Job], own_rules: bool) -> dict[Job, Any]:
        """Learners of one `family` share their work on a fold, and so go to one worker.

        A worker is sent the episodes, which are far smaller than their features. All that it makes of them
        follows from the seed, so it is what this process would make.
        """
        batches: dict[Any, list[Job]] = {}
        for k, fold in jobs:
            batches.setdefault((getattr(self.learners[k], "family", k), fold), []).append((k, fold))
        if len(batches) < 2 or worker_count(self.n_jobs) == 1:
            return self._here(jobs, own_rules)
        sent = replace(self, rows=Transitions(self.rows.schema, self.rows.episodes, self.rows.history))
        found = in_workers(lambda batch: sent._here(batch, own_rules), batches.values(), self.n_jobs)
        return {job: result for batch in found for job, result in batch.items()}

    def _here(self, jobs: list[Job], own_rules: bool) -> dict[Job, Any]:
        rows, folds = self.rows, folds_of(self.rows, self.seed)

        def work(job: Job) -> QFunction | HeldOut:
            learner, fold = self.learners[job[0]], None if job[1] is None else folds[job[1]]
            fit = as_q_function(learner.fit(fold.training if fold else rows, self.seed), learner.name)
            if fold is None:
                return fit
            obs = fit.situate(rows.obs, rows.past).take(fold.held_out[rows.episodes.case])
            own = fit.learned.choose(obs).actions if own_rules and isinstance(fit, Wrapped) else None
            return HeldOut(fit.q(obs), own)

        with one_blas_thread():
            for k in sorted({k for k, fold in jobs if fold is not None}):
                getattr(self.learners[k], "prepare", lambda *_: None)(rows, self.seed)
            return dict(zip(jobs, in_threads(work, jobs, self.threaded), strict=True))
