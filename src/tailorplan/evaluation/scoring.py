"""Doubly robust scores, one for each episode, whose mean estimates a policy's value.

    score = V(first row) + sum over rows of w (reward + V(next row) - Q(row))

Per-decision weights w multiply 1[the policy's action] / propensity along the episode. Marginal weights
replace all but the last factor by the ratio of state probabilities (Kallus and Uehara's double
reinforcement learning). That ratio comes from the same model as V, so each step's weights are then
calibrated on the log alone: they must carry on the weighted flow of cases that the last step delivered.
A backward regression on the same features corrects V, and brings the calibration's noise into the scores.
"""

from dataclasses import dataclass

import numpy as np

from tailorplan.evaluation.balancing import Basis, balance, effective_size, regress
from tailorplan.evaluation.chances import standardised
from tailorplan.evaluation.crossfit import Reading
from tailorplan.evaluation.overlap import LEAST_EFFECTIVE, shortfall, unsupported
from tailorplan.evaluation.practice import Practice, commonest

_MOST_STATES = 40


@dataclass(frozen=True, eq=False)
class Scores:
    """One policy's scores on n episodes with m rows and H steps."""

    values: np.ndarray  # (n,)
    jackknifed: np.ndarray  # (n,) with each residual as large as if its row were left out of the fit
    weights: np.ndarray  # (m,)
    luck: np.ndarray  # (m,) how far a row's squared residual falls short of the mean of its cell
    effective: np.ndarray  # (H,) effective sample sizes
    uncovered: np.ndarray  # (H,) the share of all cases whose fate the log does not show
    clipped: np.ndarray  # (H,) the share of weight that was cut off
    span: float  # the range of the residuals: how wrong the model may be where nothing checks it


def surprises(practice: Practice, reading: Reading) -> np.ndarray:
    """(m,) reward + V(next row) - Q(row), with censored rows made up for by those that stayed."""
    going_on = practice.kept | practice.lost
    seen = practice.kept / practice.stay * (np.roll(reading.value, -1) - reading.ahead)
    return practice.episodes.reward + going_on * reading.ahead + seen - reading.expected


def score_policy(practice: Practice, reading: Reading, marginal: bool) -> Scores:
    """The scores of a deterministic policy."""
    agrees = reading.action == practice.episodes.action
    return _score(practice, reading, agrees / practice.propensity, surprises(practice, reading), marginal)


def score_logged(practice: Practice, reading: Reading) -> Scores:
    """The scores of logged practice: the returns themselves, corrected for censoring where there is any."""
    episodes, ones = practice.episodes, np.ones(len(practice.kept))
    if practice.lost.any():
        return _score(
            practice, reading, ones, surprises(practice, reading) + reading.expected - reading.value
        )
    rows = np.array([len(rows) for rows in practice.by_step], float)
    return Scores(episodes.returns, episodes.returns, ones, 0 * ones, rows, 0 * rows, 0 * rows, 0.0)


def _score(
    practice: Practice, reading: Reading, ratio: np.ndarray, surprise: np.ndarray, marginal: bool = False
) -> Scores:
    episodes, n = practice.episodes, len(practice.episodes)
    earlier = episodes.before(surprise)
    weights, (effective, uncovered, clipped) = _weigh(practice, reading, ratio, earlier, marginal)

    correction, residual, leverage = np.zeros((3, len(ratio)))
    for rows in filter(len, reversed(practice.by_step)):
        kept, outcome = practice.kept[rows], surprise[rows].copy()
        later, inverse = correction[rows[kept] + 1], 1 / practice.stay[rows[kept]]
        carried = weights[rows[kept]] * inverse
        usual = carried @ later / carried.sum() if carried.any() else 0.0
        outcome[kept] += usual + inverse * (later - usual)
        outcome[practice.lost[rows]] += usual
        basis = _basis(practice, reading, earlier, rows)
        correction[rows], leverage[rows] = regress(basis, weights[rows], outcome)
        residual[rows] = outcome - correction[rows]

    start = (reading.value + correction)[episodes.first]
    cell = episodes.step * len(practice.schema.space.states) + episodes.state
    squares, agrees = residual**2 * (ratio > 0), ratio > 0
    typical = np.bincount(cell, squares)[cell] / np.maximum(np.bincount(cell, agrees)[cell], 1)
    return Scores(
        values=start + np.bincount(episodes.case, weights * residual, n),
        jackknifed=start + np.bincount(episodes.case, weights * residual / (1 - leverage), n),
        weights=weights,
        luck=(typical - squares) * agrees,
        effective=effective,
        uncovered=uncovered,
        clipped=clipped,
        span=float(np.ptp(surprise)),
    )


def _weigh(
    practice: Practice, reading: Reading, ratio: np.ndarray, earlier: np.ndarray, marginal: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Weights (m,), and by step the effective size and the uncovered and clipped shares (3, H)."""
    episodes, n = practice.episodes, len(practice.episodes)
    weights, flow = np.zeros((2, len(ratio)))
    flow[episodes.first] = 1
    observed = np.exp(episodes.before(-np.log(practice.stay)))
    effective, uncovered, clipped = by_step = np.zeros((3, len(practice.by_step)))
    for step, rows in enumerate(practice.by_step):
        arriving = flow[rows]
        if not arriving.any():
            continue
        prior = arriving
        if marginal and step > 0:
            prior = _marginal(reading.ratio[rows] * observed[rows], arriving, episodes.state[rows])
        proposed = prior * ratio[rows]
        capped = (
            np.minimum(proposed, 2 * np.sqrt(n) * np.maximum(ratio[rows] / 10, 1)) if marginal else proposed
        )
        w = weights[rows] = balance(_basis(practice, reading, earlier, rows), capped, arriving)

        effective[step] = effective_size(w)
        clipped[step] = 1 - capped.sum() / proposed.sum() if proposed.any() else 0
        missing = unsupported(practice, reading.action[rows], rows, prior, proposed)
        # A few rows are enough only where they stand for no more than themselves.
        few = effective[step] < min(LEAST_EFFECTIVE, arriving.sum() / 2)
        uncovered[step] += (arriving.sum() if few else missing) / n

        kept, going_on = practice.kept[rows], w * (practice.kept[rows] | practice.lost[rows])
        carried = w * kept / practice.stay[rows]
        if going_on.any():
            uncovered[step + 1] += shortfall(going_on, carried, practice.stay[rows] < 0.02) / n
        if carried.any():
            flow[rows[kept] + 1] = carried[kept] * going_on.sum() / carried.sum()
    return weights, by_step


def _marginal(ratio: np.ndarray, arriving: np.ndarray, state: np.ndarray) -> np.ndarray:
    """The model's ratio, scaled to the flow, with a tenth from counts in case the model rules a case out."""
    counted = np.bincount(state, arriving)[state] / np.bincount(state)[state]
    ratio = np.minimum(ratio, len(ratio) ** 0.5 * max(counted.max(), 1))
    return 0.9 * ratio * arriving.sum() / ratio.sum() + 0.1 * counted


def _basis(practice: Practice, reading: Reading, earlier: np.ndarray, rows: np.ndarray) -> Basis:
    """The state, the model's value and ratio, earlier surprises, and the context alone and by state."""
    state, x = practice.episodes.state[rows], practice.features[practice.episodes.case[rows]]
    level = np.bincount(state, reading.value[rows])[state] / np.bincount(state)[state]
    summaries = [level, reading.value[rows], np.log(reading.ratio[rows] + 0.05), earlier[rows]]
    summary = standardised(np.column_stack(summaries).astype(np.float32))
    blocks = [state[:, None] == commonest(state, _MOST_STATES), summary, x, x * summary[:, :1]]
    ridge = [3, 20, 10 + 4 * x.shape[1], 20 + 8 * x.shape[1]]
    return Basis(np.column_stack(blocks), np.repeat(ridge, [block.shape[1] for block in blocks]))
