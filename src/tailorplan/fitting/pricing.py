"""Prices at which a policy uses no more of each limited action than there is.

This is Whittle's relaxation of a restless bandit: the limit need hold only on average, so each case can be
planned alone, and is charged for what it uses now and later.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import Schema
from tailorplan.deciding.capacity import Resource
from tailorplan.errors import InputError
from tailorplan.learners.action_values import ActionValues
from tailorplan.learners.choice import sampled_rows

_CASES = 4_000
_ROUNDS = 30
_REPLANS = 2


def with_prices(
    learned: ActionValues, schema: Schema, episodes: Episodes, limited: Sequence[Resource], seed: int
) -> ActionValues:
    """`learned`, charged so that cases like these keep to `limited` at each step.

    With no horizon there is one price, which holds the discounted use to the limit.
    """
    if not limited:
        return learned
    rng = np.random.default_rng(seed)
    if episodes.weight is None:
        sample = rng.permutation(len(episodes))[:_CASES]
    else:
        sample = rng.choice(len(episodes), _CASES, p=episodes.weight / episodes.weight.sum())
    obs = learned.situate(*schema.situations(episodes.take(sample)))
    steps = 1 if schema.ongoing else schema.space.horizon
    use, amounts = np.array([each.use for each in limited]), np.array([each.amount for each in limited])
    step_size = (episodes.reward.std() or 1.0) / np.where(use.any(1), use.max(1), 1) * np.ones((steps, 1))

    def prices_for(values: ActionValues) -> np.ndarray:
        demand = values.demand(obs, steps)
        prices = clearing_prices(lambda prices: demand(prices @ use) @ use.T > amounts + 1e-6, step_size)
        if prices is None:
            raise InputError(
                f"No policy keeps to {' and '.join(each.name for each in limited)}: too many cases may get "
                "only limited actions. Raise a limit, or leave every case an action with no limit or cost."
            )
        return prices @ use

    prices = prices_for(learned)
    if prices.any() and (replan := learned.replanner(partial(sampled_rows, schema, episodes, seed), seed)):
        expected = prices
        for _ in range(_REPLANS):
            learned = replan(expected)
            prices = prices_for(learned)
            expected = (expected + prices) / 2
    return learned.priced(prices)


def clearing_prices(exceeded: Callable[[np.ndarray], np.ndarray], step_size: np.ndarray) -> np.ndarray | None:
    """About the least prices at which no limit is `exceeded`, or None if there are none.

    Each price follows the sign of its excess demand, by a step size that halves at each turn (as in Rprop).
    """
    prices, before = np.zeros(step_size.shape), np.zeros(step_size.shape)
    for _ in range(_ROUNDS):
        sign = np.where(exceeded(prices), 1.0, -1.0 * (prices > 0))
        step_size = step_size * np.select([sign * before < 0, sign * before > 0], [0.5, 1.2], 1)
        prices, before = (prices + sign * step_size).clip(0), np.where(sign * before < 0, 0, sign)
    for _ in range(2 * _ROUNDS):
        if not (over := exceeded(prices)).any():
            return prices
        prices, step_size = prices + over * step_size, step_size * (1 + over)
    return None
