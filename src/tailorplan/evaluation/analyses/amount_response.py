"""The mean return against the amount given at one step, with practice at the others."""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan.errors import InputError
from tailorplan.evaluation.cross_fitting import CrossFitting
from tailorplan.evaluation.policy_evaluation import PolicyEvaluation
from tailorplan.evaluation.targets.target import Target
from tailorplan.off_policy.featured_behaviour import AmountBehaviour
from tailorplan.off_policy.intervals import Interval

_POINTS = np.linspace(0.02, 0.98, 13)  # quantiles of the logged amounts


@dataclass(frozen=True)
class ResponsePoint:
    """What follows if each case gets an amount, or else the nearest that the log supports for such a case.

    Attributes:
        value: The mean return per case.
        support: The share of the cases for which the log supports the amount itself.
    """

    value: Interval
    support: float


def response_evaluations(
    cross_fitting: CrossFitting, stage: int
) -> dict[float, tuple[PolicyEvaluation, np.ndarray]]:
    """For each of a few amounts, its evaluation, and the episodes (k,) that support it."""
    if not isinstance(behaviour := cross_fitting.behaviour, AmountBehaviour):
        raise InputError("A response is to an amount. Read the log with `continuous=True`.")
    rows, finder = behaviour.rows, behaviour.rows.schema.space.action_finder
    if not (here := rows.stage == stage).any():
        raise InputError("No case reaches that step. Name an earlier one.")
    amounts = behaviour.of_positions(np.unique(finder(np.quantile(behaviour.logged[here], _POINTS))))
    supported, found = behaviour.supports(amounts), {}
    for k, amount in enumerate(amounts.tolist()):
        nearest = amounts[np.where(supported, np.abs(amounts - amount), np.inf).argmin(1)]
        given = np.where(here, nearest, behaviour.usual)
        window = behaviour.mixture(given[:, None], np.ones((len(rows), 1)))
        mixture = replace(
            window,
            ratio=np.where(here, window.ratio, 1.0),
            suspect=window.suspect & here,
            natural=np.where(here, given, behaviour.logged),
            logged=np.where(here, np.asarray(window.logged), behaviour.logged),
        )
        target = Target(finder(given), False, mixture=mixture)
        evaluation = PolicyEvaluation(cross_fitting, [target], cross_fitting.tabulate([target])[0], ())
        found[amount] = evaluation, rows.episodes.case[here & supported[:, k]]
    return found
