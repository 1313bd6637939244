"""Plan for many cases on one model, block by block, in positions rather than labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan._runtime.simd import padded
from tailorplan._runtime.workers import checked_jobs, in_workers, worker_count
from tailorplan.planning.induction import Solution, plan
from tailorplan.planning.mdps import MDPs
from tailorplan.values.tabular.model import Model

R = TypeVar("R")
_FEWEST_FOR_A_WORKER = 2048
_MOST_FOR_A_WORKER = 4_000_000  # bytes of contexts in one message


@dataclass(frozen=True, eq=False)
class Situations:
    """n cases, each at a state and a step."""

    contexts: np.ndarray  # (n, d)
    eligible: np.ndarray  # (n, A)
    state: np.ndarray  # (n,)
    step: np.ndarray  # (n,) from 0

    def __len__(self) -> int:
        return len(self.state)

    def take(self, rows: slice | np.ndarray) -> "Situations":
        return Situations(self.contexts[rows], self.eligible[rows], self.state[rows], self.step[rows])


def over_blocks(
    model: Model,
    contexts: np.ndarray,
    eligible: np.ndarray | None,
    work: Callable[[MDPs, slice], R],
    untried: bool = False,
) -> list[R]:
    """Call `work(mdps, block)` on each block of cases, in threads.

    The MDPs are padded to whole lanes with copies of the block's last case.
    """

    def run(block: slice) -> R:
        cases = padded(np.arange(block.start, block.stop))
        return work(
            model.mdps(contexts[cases], None if eligible is None else eligible[cases], untried), block
        )

    return in_threads(run, model.blocks(len(contexts)))


def over_workers(work: Callable[[Situations], R], at: Situations, n_jobs: int | None) -> list[R]:
    """Call `work` on consecutive parts of the cases, in joblib's workers if there are any."""
    n_jobs = checked_jobs(n_jobs)
    if len(at) <= _FEWEST_FOR_A_WORKER or (count := worker_count(n_jobs)) == 1:
        return [work(at)]
    parts = count * (1 + at.contexts.nbytes // (count * _MOST_FOR_A_WORKER))
    size = max(_FEWEST_FOR_A_WORKER, -(-len(at) // parts))
    return list(in_workers(work, (at.take(slice(i, i + size)) for i in range(0, len(at), size)), n_jobs))


def cautious_plan(model: Model, mdps: MDPs, active: np.ndarray | None = None) -> Solution:
    """The plan that decisions follow: the best one after the penalty for uncertainty."""
    return plan(mdps, bonus=None if model.penalty is None else -model.penalty, active=active)


def best_actions(model: Model, at: Situations) -> tuple[np.ndarray, np.ndarray]:
    """Each case's action (n,), and whether the model cut its state (n,)."""
    actions, cut = np.empty(len(at), np.int64), np.zeros(len(at), bool)
    active = _remaining(model, at)

    def work(mdps: MDPs, block: slice) -> None:
        here = at.step[block], at.state[block], np.arange(block.stop - block.start)
        actions[block] = cautious_plan(model, mdps, active).choices[here]
        if mdps.cut is not None:
            cut[block] = mdps.cut[here]

    over_blocks(model, at.contexts, at.eligible, work)
    return actions, cut


def action_values(model: Model, at: Situations, untried: bool = False) -> np.ndarray:
    """(n, A) the expected return of each action and the best ones after it; -inf if it is not permitted."""
    values = np.empty(at.eligible.shape)
    active = _remaining(model, at)

    def work(mdps: MDPs, block: slice) -> None:
        state, case = at.state[block], np.arange(block.stop - block.start)
        q = plan(mdps, active=active, keep_q=True).q[at.step[block], state, :, case]
        values[block] = np.where(mdps.permitted[state, :, case % mdps.permitted.shape[2]], q, -np.inf)

    over_blocks(model, at.contexts, at.eligible, work, untried)
    return values


def action_table(model: Model, contexts: np.ndarray, eligible: np.ndarray | None = None) -> np.ndarray:
    """(n, H, S) each case's action at every step and state; -1 where there is none."""
    table = np.empty((len(contexts), *model.visits.shape[:2]), np.int16)

    def work(mdps: MDPs, block: slice) -> None:
        table[block] = np.moveaxis(cautious_plan(model, mdps).choices, -1, 0)[: block.stop - block.start]

    over_blocks(model, contexts, eligible, work)
    return table


def _remaining(model: Model, at: Situations) -> np.ndarray:
    """(H, S) the cells that a plan for these cases needs."""
    active = np.zeros(model.visits.shape[:2], bool)
    active[at.step.min(initial=len(active)) + 1 :] = True
    active[at.step, at.state] = True
    return active
