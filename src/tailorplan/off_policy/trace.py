"""Choose the trace: how far the weights go from marginal ones toward per-decision ones.

What a model misses about a case follows it from step to step, and biases marginal weights. A longer trace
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
_EVIDENCE = 0.01  # the level of each comparison
_WITNESSES = 20
# No test sees a bias as small as the standard error. So, as in undersmoothing, the trace goes on from the
# shortest that shows none, until the interval has grown by this factor.
_UNDERSMOOTHING = 1.3
_FOR_NO_ASSUMPTION = 2.0  # the same, for going all the way
# A policy learned inside the folds ties them together: each pair of episodes counts twice, once with
# either as the training one. That adds up to one more marginal variance, and does so when there is
# nothing to gain. So a gain allows for all of it, and a value for this share.
_TIED_VALUE = 0.2


@dataclass(frozen=True, eq=False)
class Scored:
    """One policy's scores for each repeat of the folds."""

    scores: list[Scores]
    trace: float
    biased: bool  # marginal weights showed bias
    marginal: Scores  # of the first repeat
    per_decision: Scores
    tie: float  # what the folds' dependence may add to the variance, as a share of it

    @property
    def worth(self) -> Contrast:
        return Contrast.of(self.scores, inflation=1 + _TIED_VALUE * self.tie)

    def against(self, baseline: Sequence[Scores], tie: float = 0.0) -> Contrast:
        """The paired differences from another policy's scores."""
        return Contrast.of(self.scores, baseline, 1 + max(self.tie, tie))


def score(scorers: Sequence[Scorer], learned: bool) -> Scored:
    """Score each repeat with the trace that the first one calls for.

    learned: the policy was learned inside the folds.
    """
    first = scorers[0]
    traces = _TRACES if first.behaviour.rows.followed.any() else _TRACES[-1:]
    ladder = [first.scores(first.weights(trace))[0] for trace in traces]
    widths = _expected_widths(ladder)
    if first.behaviour.rows.schema.ongoing and len(ladder) > 1:
        widths[-1] = np.inf  # no trace reaches past the log's end, so none is free of assumptions
    witnesses = [i for i, each in enumerate(ladder) if _can_witness(each, ladder[0])]
    chosen = accepted = next(
        i for i, each in enumerate(ladder) if not any(_differ(each, ladder[j]) for j in witnesses if j > i)
    )
    while chosen + 1 < len(ladder) and widths[chosen + 1] <= _UNDERSMOOTHING * widths[accepted] < np.inf:
        chosen += 1
    if widths[-1] <= _FOR_NO_ASSUMPTION * widths[accepted] < np.inf:
        chosen = len(ladder) - 1
    scores = [ladder[chosen], *(each.scores(each.weights(traces[chosen]))[0] for each in scorers[1:])]
    tie = learned * ((widths[0] / widths[chosen]) ** 2 if np.inf > widths[chosen] > widths[0] else 1.0)
    return Scored(scores, traces[chosen], accepted > 0, ladder[0], ladder[-1], float(tie))


def _can_witness(longer: Scores, marginal: Scores) -> bool:
    """Whether its weights leave enough effective cases for a test to hold its level."""
    least = np.minimum(_WITNESSES, marginal.overlap().effective / 2)
    return bool((longer.overlap().effective >= least).all())


def _differ(shorter: Scores, longer: Scores) -> bool:
    """By more than chance, and by enough to matter."""
    gap = Contrast.of([shorter], [longer]).interval(alpha=_EVIDENCE)
    if gap.low <= 0 <= gap.high:
        return False
    alone = Contrast.of([shorter]).interval()
    return abs(gap.value) > (alone.high - alone.low) / 8


def _expected_widths(ladder: list[Scores]) -> list[float]:
    """Of the intervals, from the weights and not from the luck of the rows that got them.

    One is infinite for a longer trace whose weights leave more cases uncovered.
    """
    scorer = ladder[0].scorer
    rows, n = scorer.behaviour.rows, len(ladder[0].values)
    noise = scorer.typical(scorer.td_residual[:, 0] ** 2)
    between = scorer.nuisances.value[rows.episodes.first, 0].var() * (rows.case_weight @ rows.case_weight)
    violated = [each.overlap().violated.sum() for each in ladder]

    def width(scores: Scores) -> float:
        by_row = scores.influence**2 * noise
        variance = between + by_row.sum() + 1e-300
        freedoms = 1 / (np.sum((by_row / variance) ** 2) + 1 / n)
        half = stdtrit(freedoms, 1 - ALPHA / 2) * np.sqrt(variance) / n
        return float(margins(half, scores, scores.influence / n).sum())

    return [
        width(each) if share <= violated[0] + 0.01 else np.inf
        for each, share in zip(ladder, violated, strict=True)
    ]
