"""What would more staff or money buy?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tailorplan.evaluation.policy_evaluation import PolicyEvaluation
from tailorplan.off_policy.doubly_robust import Scores
from tailorplan.off_policy.intervals import Interval

_MULTIPLES = np.array([0, 0.5, 1, 1.5, 2, 4])
_FROM_NOTHING = 0.05  # of the cases: the scale of the curve for a limit of 0


@dataclass(frozen=True)
class CapacityCurve:
    """The gain over the baseline as one limit changes and the others stay.

    Attributes:
        limit: Which one, in words.
        is_share: Whether amounts are shares of the cases at a step, or else a budget per case.
        current: The amount that was judged.
        amounts: Those on the curve.
        gains: The gain per case at each.
        slope: What one more unit at every step adds to the return of all cases together.
    """

    limit: str
    is_share: bool
    current: float
    amounts: tuple[float, ...]
    gains: tuple[Interval, ...]
    slope: Interval


def capacity_curves(
    evaluation: PolicyEvaluation, among: np.ndarray, baseline: Sequence[Scores]
) -> tuple[CapacityCurve, ...]:
    """One for each limit. The policy is not learned anew: it serves more or fewer of the cases it ranks."""
    return tuple(_curve(evaluation, among, baseline, position) for position in range(len(evaluation.limited)))


def _curve(
    evaluation: PolicyEvaluation, among: np.ndarray, baseline: Sequence[Scores], position: int
) -> CapacityCurve:
    limit = evaluation.limited[position]
    assert isinstance(limit.amount, float)
    most = limit.use.max()
    amounts = np.unique(
        np.minimum(_MULTIPLES * (limit.amount or _FROM_NOTHING * most), max(most, limit.amount))
    )

    def at(amount: float) -> PolicyEvaluation:
        changed = [replace(each, amount=amount) if each is limit else each for each in evaluation.limited]
        return evaluation if amount == limit.amount else evaluation.under(changed)

    scored = [at(amount).policy for amount in amounts.tolist()]
    gains = tuple(each.against(baseline).interval(among) for each in scored)
    here = int(np.searchsorted(amounts, limit.amount))
    less, more = max(here - 1, 0), min(here + 1, len(amounts) - 1)
    rise = scored[more].against(scored[less].scores).interval(among)
    slope = rise.times(1 / float(amounts[more] - amounts[less] or 1))
    is_share = bool(limit.use.sum() == most == 1)
    return CapacityCurve(limit.name, is_share, limit.amount, tuple(amounts.tolist()), gains, slope)
