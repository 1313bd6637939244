"""Weights that make the log's rows stand for a policy's.

    w(row) = (trace * w(previous row) + (1 - trace) * marginal ratio) * 1[the policy's action] / propensity

With a trace of 1 these are per-decision weights, which assume nothing about the state but grow
exponentially. With 0 they are marginal weights (Kallus and Uehara's double reinforcement learning). Either
way, each stage's weights are then calibrated to carry on the weighted flow of cases that reaches it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from tailorplan.off_policy.balancing import Basis, balance, implied
from tailorplan.off_policy.behaviour import Behaviour


@dataclass(frozen=True, eq=False)
class Weights:
    """For each of m rows. They include the sampling weights, and the discount only in an ongoing log."""

    arriving: np.ndarray  # the flow of cases from the rows before, or from the start
    prior: np.ndarray  # before the row's action
    proposed: np.ndarray  # after it
    capped: np.ndarray
    final: np.ndarray  # after calibration
    implied: np.ndarray  # by the regressions that use the final ones; some may be negative


def by_steps(
    behaviour: Behaviour,
    ratio: np.ndarray,
    marginal: np.ndarray,
    trace: float,
    basis: Callable[[int], Basis],
    largest: float,
) -> Weights:
    """Go forward through the steps of a log with a horizon.

    ratio (m,): the logged action's probability under the policy, over its propensity.
    marginal (m,): a guess at each row's probability under the policy, over that in the log.
    largest: the level at which `ratio` is truncated.
    """
    log, episodes = behaviour.rows, behaviour.rows.episodes
    flow, implied_flow, prior, proposed, capped, final, influence = np.zeros((7, len(log)))
    flow[episodes.first] = implied_flow[episodes.first] = log.case_weight
    sampled = log.weight
    marginal = marginal * np.exp(episodes.before(-np.log(behaviour.stay)))
    for step, rows in enumerate(log.stages):
        prior[rows] = arriving = flow[rows]
        if not arriving.any():
            continue
        if trace < 1 and step > 0:
            by_state = _marginal(
                marginal[rows], arriving, episodes.state[rows], log.menu[rows], sampled[rows]
            )
            prior[rows] = trace * arriving + (1 - trace) * by_state
        proposed[rows], capped[rows] = prior[rows] * ratio[rows], prior[rows] * ratio[rows].clip(max=largest)
        if trace < 1:
            most = np.sqrt(len(episodes)) * np.maximum(ratio[rows] / 4, 4) * sampled[rows]
            capped[rows] = np.minimum(capped[rows], most)
        if capped[rows].any():
            final[rows] = balance(basis(step), capped[rows], arriving @ basis(step).features)
            influence[rows] = implied(basis(step), final[rows], implied_flow[rows] @ basis(step).features)
        kept = rows[log.followed[rows]]
        if (shares := final[kept] / behaviour.stay[kept]).any():
            for onward, weights in ((flow, final), (implied_flow, influence)):
                carried = weights[kept] / behaviour.stay[kept]
                missing = weights[rows] @ log.going_on[rows] - carried.sum()
                onward[kept + 1] = carried + missing * shares / shares.sum()
    return Weights(flow, prior, proposed, capped, final, influence)


def stationary(
    behaviour: Behaviour, ratio: np.ndarray, reachable: np.ndarray, trace: float, basis: Basis
) -> Weights:
    """For an ongoing log, in which every row may stand for every step of a discounted future.

    The weights solve the flow equation of the discounted occupancy, on the basis:
    Σ w (features - discount * next features) = Σ features of the first rows.
    """
    log, episodes, discount = behaviour.rows, behaviour.rows.episodes, behaviour.rows.schema.discount
    sampled, passed = log.weight * reachable, ratio * behaviour.observed
    level = len(episodes) / max((sampled * passed) @ (1 - discount * log.followed), 1e-9)
    prior, flow = np.zeros((2, len(log)))
    flow[episodes.first] = log.case_weight
    for rows in log.by_step:
        prior[rows] = trace * flow[rows] + (1 - trace) * level * sampled[rows]
        going = rows[log.followed[rows]]
        flow[going + 1] = discount * prior[going] * passed[going]
    final = influence = proposed = prior * passed
    if proposed.any():
        final = balance(basis, proposed, starts := log.case_weight @ basis.features[episodes.first])
        influence = implied(basis, final, starts)
    flow[1:][log.followed[:-1]] = discount * final[log.followed]
    return Weights(flow, prior * behaviour.observed, proposed, proposed, final, influence)


def truncation(ratio: np.ndarray, skew: float) -> float:
    """The level at which to cut ratios (m,) for the narrowest interval, with the lost weight allowed for.

    skew: the size of a rare event, in standard deviations of the residuals.
    """

    def width(level: float) -> float:
        cut, z = ratio.clip(max=level), ndtri(0.975)
        squares = cut @ cut + 1e-300
        shift = z**2 / 2 * skew * (cut * cut) @ cut / squares
        return float((ratio - cut).sum() + shift + np.hypot(z * np.sqrt(squares), shift))

    return float(min(ratio.max() / 2 ** np.arange(0, 8, 0.5), key=width))


def _marginal(
    ratio: np.ndarray, arriving: np.ndarray, state: np.ndarray, menu: np.ndarray, sampled: np.ndarray
) -> np.ndarray:
    """The model's ratio, scaled to the flow, with a tenth from counts in case the model rules a case out.

    Weight is shared only among rows with the same permitted actions, their `menu`:
    a case that may no longer go untreated has been treated.
    """
    cell = state * (menu.max() + 1) + menu
    counted = np.bincount(cell, arriving)[cell] / np.bincount(cell, sampled)[cell]
    ratio = np.minimum(ratio, len(ratio) ** 0.5 * max(counted.max(), 1)) * sampled
    return (
        0.9 * ratio * np.bincount(menu, arriving)[menu] / np.bincount(menu, ratio)[menu]
        + 0.1 * counted * sampled
    )
