"""Choose how far the weights go from marginal ones toward per-decision ones.

What the model misses about a case follows it from step to step, and biases marginal weights long before
any test can see it. Longer memory both lessens that bias and widens the interval. So the memory is the
longest that keeps the interval useful. It depends on widths alone, never on the estimate.
"""

from dataclasses import dataclass

import numpy as np

from tailorplan.evaluation.intervals import Interval, interval
from tailorplan.evaluation.scoring import Scorer, Scores

_MEMORIES = (0.15, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
# Widths, as multiples of the width without memory, and of that for logged practice.
_FREE, _OVER_MARGINAL, _OVER_LOGGED = 1.1, 2.0, 4.3
_SAFE_EFFECTIVE = 15
# A policy learned inside the folds ties them together: each pair of episodes counts twice, once with
# either as the training one. That adds up to one more memoryless variance, and does so when there is
# nothing to gain. So a gain allows for all of it, and a value for this share.
_TIED_VALUE = 0.2


@dataclass(frozen=True)
class Judged:
    """One policy's scores for each repeat."""

    scores: list[Scores]
    memory: float
    tie: float  # what the folds' dependence may add to the variance, as a share of it
    worth: Interval


def score_repeats(
    scorers: list[Scorer], logged: Scores, *, markov: bool, learned: bool, longest: float = 1.0
) -> Judged:
    """Score each repeat with one memory: 1 unless the state is `markov`, and else at most `longest`.

    learned: the policy was learned inside the folds.
    """
    first, group = scorers[0], scorers[0].practice.group
    usual, least = interval(group, [logged]), first.forecast(0.0)[0]
    candidates = sorted({min(each, longest) for each in _candidates(first, logged)}) if markov else [1.0]
    for memory in reversed(candidates):
        scores, actual = [each.scores(memory) for each in scorers], first.forecast(memory)[0]
        tie = learned * (least / actual if actual > least else 1.0)
        worth = interval(group, scores, inflation=1 + _TIED_VALUE * tie)
        if worth.high - worth.low <= _OVER_LOGGED * (usual.high - usual.low):
            break
    return Judged(scores, memory, tie, worth)


def _candidates(scorer: Scorer, logged: Scores) -> list[float]:
    """The memories that a quick forecast finds affordable; only 1 if that costs next to nothing."""
    least, effective = scorer.forecast(0.0)
    budget = min(_OVER_MARGINAL**2 * least, _OVER_LOGGED**2 * logged.values.var())
    busy = np.array([len(rows) for rows in scorer.practice.by_step]) > 0.1 * len(logged.values)
    found = [0.0]
    for memory in _MEMORIES:
        variance, sizes = scorer.forecast(memory)
        if (sizes < np.minimum(_SAFE_EFFECTIVE, 0.7 * effective))[busy].any():
            break
        if variance > max(_FREE**2 * least, budget):
            break
        if memory == 1 and variance <= _FREE**2 * least:
            return [1.0]
        found.append(memory)
    return found
