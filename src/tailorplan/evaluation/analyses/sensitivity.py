"""What if something was not recorded: the marginal sensitivity model (Tan, 2006).

An unrecorded trait may multiply or divide the odds of the policy's action by up to Γ, at every step. Given
that, the worst bias is that of tilting the future of the cases that did not get the action toward its
worst 1 / (1 + Γ) (Dorn and Guo, 2023). The steps' biases are added, which is right to first order.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import logit

from tailorplan.evaluation.analyses.secondary_outcomes import MOST_ACTIONS
from tailorplan.evaluation.analyses.subgroups import levels, recorded
from tailorplan.off_policy.behaviour import Behaviour
from tailorplan.off_policy.doubly_robust import Scores
from tailorplan.off_policy.intervals import Interval

LARGEST = 1000.0
"""The odds ratio at which the search stops."""
_SMALLEST_LEVEL = 0.05  # as a share of the rows


@dataclass(frozen=True)
class Benchmark:
    """The recorded column that moves the odds of an action most, and by what ratio."""

    column: str
    odds_ratio: float


def least_odds_ratio(scores: Scores, gain: Interval, among: np.ndarray, rival: Scores | None = None) -> float:
    """The Γ at which the bias would bring the gain's interval to zero: 1 if it holds zero already.

    rival: a baseline other than logged practice, whose value may be biased the other way.
    """
    if (margin := max(gain.low, -gain.high)) <= 0:
        return 1.0
    stages = _futures(scores, np.sign(gain.value), among)
    stages += [] if rival is None else _futures(rival, -np.sign(gain.value), among)

    def excess(log_ratio: float) -> float:
        share, loss = 1 / (1 + np.exp(log_ratio)), 0.0
        for outcome, mass, total in stages:
            gap = outcome - outcome[np.searchsorted(total, share * total[-1])]
            loss += mass @ (gap * (share - (gap < 0)))
        return 2 * np.sinh(log_ratio) * loss - margin

    return float(np.exp(brentq(excess, 0, np.log(LARGEST))) if excess(np.log(LARGEST)) > 0 else LARGEST)


def _futures(scores: Scores, sign: float, among: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """For each stage: the return's residuals in order, the unseen mass that each stands for, and its sum."""
    behaviour, log = scores.scorer.behaviour, scores.scorer.behaviour.rows
    future = sign * scores.scorer.td_residual[:, :1]
    for rows in reversed(log.by_step):
        future[rows] += log.schema.discount * log.at_next_row(future, rows)
    weight = scores.weights.final * log.schema.discount**log.stage * among[log.episodes.case]
    unseen = weight * (1 - behaviour.propensity) / (log.case_weight @ among)
    used = [rows[unseen[rows] > 0] for rows in log.stages]
    ordered = [rows[np.argsort(future[rows, 0])] for rows in used if len(rows)]
    return [(future[rows, 0], unseen[rows], np.cumsum(unseen[rows])) for rows in ordered]


def strongest_column(behaviour: Behaviour) -> Benchmark | None:
    """The largest ratio between an action's odds in one level or quartile of a column, and in all rows.

    It is the Γ that the column would amount to, if it were the one thing that drove the actions and had
    not been recorded. Steps are compared with themselves, and of many actions the commonest count.
    None if nothing is recorded.
    """
    log = behaviour.rows
    probabilities = behaviour.probabilities
    probabilities = probabilities[:, np.sort(np.argsort(-probabilities.sum(0), kind="stable")[:MOST_ACTIONS])]
    sizes = np.maximum(np.bincount(log.stage), 1)
    usual = np.column_stack([np.bincount(log.stage, each) / sizes for each in probabilities.T])[log.stage]

    def strength(cells: np.ndarray) -> float:
        codes = levels(cells)[1]
        counts = np.bincount(codes)
        common = counts >= _SMALLEST_LEVEL * len(codes)
        found, expected = (
            logit(np.array([np.bincount(codes, each) / counts for each in table.T]).clip(0.01, 0.99))
            for table in (probabilities, usual)
        )
        return float(np.exp(np.abs(found - expected)[:, common].max(initial=0)))

    found = [Benchmark(name, strength(cells)) for name, cells in recorded(log).items()]
    return max(found, key=lambda each: each.odds_ratio, default=None)
