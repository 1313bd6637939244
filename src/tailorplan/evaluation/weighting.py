"""Weights that make the log's rows stand for a policy's.

    w(row) = (memory * w(previous row) + (1 - memory) * marginal ratio) * 1[the policy's action] / propensity

With memory 1 these are per-decision weights, which assume nothing about the state but grow exponentially.
With memory 0 they are marginal state-action weights (Kallus and Uehara's double reinforcement learning).
The marginal ratio comes from the same model as the values, so it gets two safeguards that do not. Each
step's weights are calibrated to carry on the weighted flow of cases that the log delivered from the step
before, and the memory is as long as the interval's width allows.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tailorplan.evaluation.balancing import Basis, balance, effective_size
from tailorplan.evaluation.crossfit import Reading
from tailorplan.evaluation.overlap import LEAST_EFFECTIVE, shortfall, unsupported
from tailorplan.evaluation.practice import Practice


@dataclass(frozen=True, eq=False)
class Weights:
    of_rows: np.ndarray  # (m,)
    effective: np.ndarray  # (H,) effective sample sizes
    uncovered: np.ndarray  # (H,) the share of all cases whose fate the log does not show
    clipped: np.ndarray  # (H,) the share of weight that was cut off


def weigh(
    practice: Practice,
    reading: Reading,
    ratio: np.ndarray,
    memory: float,
    basis: Callable[[np.ndarray], Basis] | None = None,
) -> Weights:
    """Go forward through the steps. With no `basis` for a step's rows, only their total is calibrated.

    ratio (m,): the logged action's probability under the policy, over its propensity.
    """
    episodes, n = practice.episodes, len(practice.episodes)
    weights, flow = np.zeros((2, len(ratio)))
    flow[episodes.first] = 1
    marginal = reading.ratio * np.exp(episodes.before(-np.log(practice.stay)))
    effective, uncovered, clipped = np.zeros((3, len(practice.by_step)))
    for step, rows in enumerate(practice.by_step):
        prior = arriving = flow[rows]
        if not arriving.any():
            continue
        if memory < 1 and step > 0:
            forgetful = _marginal(marginal[rows], arriving, episodes.state[rows])
            prior = memory * arriving + (1 - memory) * forgetful
        capped = proposed = prior * ratio[rows]
        if memory < 1:
            capped = np.minimum(proposed, np.sqrt(n) * np.maximum(ratio[rows] / 4, 4))
        if capped.any():
            shares = balance(basis(rows), capped, arriving) if basis else capped / capped.sum()
            weights[rows], clipped[step] = shares * arriving.sum(), 1 - capped.sum() / proposed.sum()
        effective[step] = effective_size(weights[rows])
        if effective[step] < min(LEAST_EFFECTIVE, arriving.sum() / 2):  # a few rows may stand for themselves
            uncovered[step] += arriving.sum() / n
        else:
            uncovered[step] += unsupported(practice, reading.action[rows], rows, prior, proposed) / n

        kept = practice.kept[rows]
        going_on = weights[rows] * (kept | practice.lost[rows])
        carried = weights[rows] * kept / practice.stay[rows]
        if going_on.any():
            uncovered[step + 1] += shortfall(going_on, carried, practice.stay[rows] < 0.02) / n
        if carried.any():
            flow[rows[kept] + 1] = carried[kept] * going_on.sum() / carried.sum()
    return Weights(weights, effective, uncovered, clipped)


def _marginal(ratio: np.ndarray, arriving: np.ndarray, state: np.ndarray) -> np.ndarray:
    """The model's ratio, scaled to the flow, with a tenth from counts in case the model rules a case out."""
    counted = np.bincount(state, arriving)[state] / np.bincount(state)[state]
    ratio = np.minimum(ratio, len(ratio) ** 0.5 * max(counted.max(), 1))
    return 0.9 * ratio * arriving.sum() / ratio.sum() + 0.1 * counted
