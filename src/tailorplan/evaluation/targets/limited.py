"""A policy as it acts under limits on staff or money."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tailorplan.data.transitions import Transitions
from tailorplan.deciding.allocation import assign
from tailorplan.deciding.capacity import Resource, limits
from tailorplan.evaluation.targets.target import Target

_ROUNDS = 3
_SAMPLE = 4000  # rows


def within_limits(
    target: Target, limited: Sequence[Resource], rows: Transitions, flow: Callable[[Target], np.ndarray]
) -> Target:
    """The target's actions at the prices that hold each stage's use to the limits.

    The limits are on the cases that the policy would meet, which are not the log's. So the prices and
    `flow`, which weighs the rows (m,) as a target would meet them, are worked out in turn.
    """
    assert target.priorities is not None
    spread = np.ptp(np.nan_to_num(target.priorities, neginf=0)) or 1.0
    jitter = np.random.default_rng(0).random(target.priorities.shape)  # breaks ties
    priorities = target.priorities + 1e-5 * spread * jitter
    amounts = limits(limited, np.zeros(_SAMPLE, np.int64), per_case=True)
    closed = sum((each.use for each in limited if each.amount == 0), np.zeros(priorities.shape[1])) > 0

    def priced(weight: np.ndarray) -> Target:
        action = np.empty(len(rows), np.int64)
        for stage in filter(len, rows.stages):
            total = np.cumsum(weight[stage] + 1e-12)
            sample = stage[np.searchsorted(total, (np.arange(_SAMPLE) + 0.5) / _SAMPLE * total[-1])]
            prices = assign(priorities[sample], amounts)[1]
            action[stage] = (priorities[stage] - prices.max(0) - closed * 2 * spread).argmax(1)
        return replace(target, action=action)

    found, flows = priced(rows.weight), []
    for _ in range(_ROUNDS * bool(rows.followed.any())):
        flows.append(flow(found))
        found = priced(np.mean(flows[-2:], axis=0))
    return found
