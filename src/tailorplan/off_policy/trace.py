"""Choose the trace: how far the weights go from marginal ones toward per-decision ones.

A model's errors are correlated within a case, and that biases marginal weights. A longer trace
lessens that bias and widens the interval. So the estimates of all traces are compared, by Lepski's method:
a trace shows bias if its estimate differs from a longer one's by more than chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from tailorplan.off_policy.doubly_robust import Scorer, Scores
from tailorplan.off_policy.intervals import ALPHA, Contrast, margins

_TRACES = (0.0, 0.25, 0.5, 0.75, 1.0)
_LEVEL = 0.01  # the level of each comparison
_LEAST_FOR_A_TEST = 20  # effective cases
# No test sees a bias as small as the standard error. So, as in undersmoothing, the trace goes on from the
# shortest that shows none, until the interval has grown by this factor.
_UNDERSMOOTHING = 1.3
_FOR_NO_ASSUMPTION = 2.0  # the same, for going all the way
# A policy learned inside the folds makes them dependent: each pair of episodes counts twice, once with
# either as the training one. That adds up to one more marginal variance, and does so when there is
# nothing to gain. So a gain allows for all of it, and a value for this share.
_DEPENDENCE_IN_A_VALUE = 0.2


@dataclass(frozen=True, eq=False)
class Scored:
    """One policy's scores for each repeat of the folds."""

    scores: list[Scores]
    trace: float
    biased: bool  # marginal weights showed bias
    marginal: Scores  # of the first repeat
    per_decision: Scores
    dependence: float  # what the folds' dependence may add to the variance, as a share of it

    @property
    def unpaired(self) -> Contrast:
        """For the value itself."""
        return Contrast.of(self.scores, inflation=1 + _DEPENDENCE_IN_A_VALUE * self.dependence)

    def against(self, baseline: Sequence[Scores], dependence: float = 0.0) -> Contrast:
        """The paired differences from another policy's scores."""
        return Contrast.of(self.scores, baseline, 1 + max(self.dependence, dependence))


def score(scorers: Sequence[Scorer], learned: bool) -> Scored:
    """Score each repeat with the trace that the first one calls for.

    learned: the policy was learned inside the folds.
    """
    first = scorers[0]
    traces = _TRACES if first.behaviour.rows.followed.any() else _TRACES[-1:]
    by_trace = [first.scores(first.weights(trace))[0] for trace in traces]
    widths = _expected_widths(by_trace)
    if first.behaviour.rows.schema.ongoing and len(by_trace) > 1:
        widths[-1] = np.inf  # no trace reaches past the log's end, so none is free of assumptions
    testable = [i for i, each in enumerate(by_trace) if _is_testable(each, by_trace[0])]
    chosen = accepted = next(
        i for i, each in enumerate(by_trace) if not any(_differ(each, by_trace[j]) for j in testable if j > i)
    )
    while chosen + 1 < len(by_trace) and widths[chosen + 1] <= _UNDERSMOOTHING * widths[accepted] < np.inf:
        chosen += 1
    if widths[-1] <= _FOR_NO_ASSUMPTION * widths[accepted] < np.inf:
        chosen = len(by_trace) - 1
    scores = [by_trace[chosen], *(each.scores(each.weights(traces[chosen]))[0] for each in scorers[1:])]
    dependence = learned * ((widths[0] / widths[chosen]) ** 2 if np.inf > widths[chosen] > widths[0] else 1.0)
    return Scored(scores, traces[chosen], accepted > 0, by_trace[0], by_trace[-1], float(dependence))


def _is_testable(longer: Scores, marginal: Scores) -> bool:
    """Whether its weights leave enough effective cases for a test to hold its level."""
    least = np.minimum(_LEAST_FOR_A_TEST, marginal.overlap().effective / 2)
    return bool((longer.overlap().effective >= least).all())


def _differ(shorter: Scores, longer: Scores) -> bool:
    """By more than chance, and by enough to matter."""
    gap = Contrast.of([shorter], [longer]).interval(alpha=_LEVEL)
    if gap.low <= 0 <= gap.high:
        return False
    alone = Contrast.of([shorter]).interval()
    return abs(gap.value) > (alone.high - alone.low) / 8


def _expected_widths(by_trace: list[Scores]) -> list[float]:
    """Of the intervals, from the weights and each cell's mean squared residual, not the rows' own.

    One is infinite for a longer trace whose weights leave more cases uncovered.
    """
    scorer = by_trace[0].scorer
    rows, n = scorer.behaviour.rows, len(by_trace[0].values)
    noise = scorer.typical(scorer.td_residual[:, 0] ** 2)
    between = scorer.nuisances.value[rows.episodes.first, 0].var() * (rows.case_weight @ rows.case_weight)
    violated = [each.overlap().violated.sum() for each in by_trace]

    def width(scores: Scores) -> float:
        by_row = scores.influence**2 * noise
        variance = between + by_row.sum() + 1e-300
        freedoms = 1 / (np.sum((by_row / variance) ** 2) + 1 / n)
        half = stdtrit(freedoms, 1 - ALPHA / 2) * np.sqrt(variance) / n
        return float(margins(half, scores, scores.influence / n).sum())

    return [
        width(each) if share <= violated[0] + 0.01 else np.inf
        for each, share in zip(by_trace, violated, strict=True)
    ]
