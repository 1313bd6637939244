"""The mean return against the amount given at one step, with practice at the others."""

from dataclasses import dataclass, replace
from typing import Any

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


def response(cross_fitting: CrossFitting, among: np.ndarray, step: Any) -> dict[float, ResponsePoint]:
    """For the episodes `among` (n,), at a few quantiles of the amounts at a step, by default the first."""
    if not isinstance(behaviour := cross_fitting.behaviour, AmountBehaviour):
        raise InputError("A response is to an amount. Read the log with `continuous=True`.")
    rows, finder = behaviour.rows, behaviour.rows.schema.space.action_finder
    here = rows.stage == (0 if step is None else rows.schema.space.step_index(step)[0])
    if not (counted := here & among[rows.episodes.case]).any():
        raise InputError(f"No case has a row at step {step!r}. Leave `step` out, for the first.")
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
        judged = PolicyEvaluation(cross_fitting, [Target(finder(given), False, mixture=mixture)], None)
        value = judged.reported(judged.policy.unpaired, among)
        found[amount] = ResponsePoint(value, float(supported[counted, k].mean()))
    return found
