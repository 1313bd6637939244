"""What actions cost, taken off the reward."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tailorplan.data.labels import Finder
from tailorplan.data.rules import by_action
from tailorplan.data.space import Space
from tailorplan.data.table import Table
from tailorplan.errors import InputError, as_float
from tailorplan.ingest.roles import Roles
from tailorplan.ingest.row_order import Order

Costs = tuple[tuple[int, float | str], ...]


def declared_costs(table: Table, space: Space, given: Mapping[Any, Any]) -> Costs:
    """The keyword `action_costs`, checked."""
    costs: list[tuple[int, float | str]] = []
    for action, cost in by_action(space, given, "action_costs", "a number or a column"):
        if isinstance(cost, str):
            costs.append((action, table.resolve(cost, "`action_costs` names it.")))
        elif np.isfinite(as_float(cost)):
            costs.append((action, float(cost)))
        else:
            raise InputError(
                f"`action_costs` for {space.actions[action]!r} must be a number or a column, found {cost!r}."
            )
    return tuple(costs)


def costs_of(
    costs: Costs, table: Table, action: np.ndarray, required: np.ndarray | bool = True
) -> np.ndarray:
    """(m,) what each row's `action` cost. Unless it is `required`, one that is not given is NaN."""
    found = np.zeros(len(action))
    for position, cost in costs:
        rows = np.flatnonzero(action == position)
        if not isinstance(cost, str) or not table.find(cost):
            found[rows] = as_float(cost)
            continue
        column = table.column(cost, numeric=True).take(rows)
        found[rows] = column.numbers(truths=False)
        known = ~np.isnan(found[rows]) | ~np.broadcast_to(required, len(action))[rows]
        column.require(known, "the action's cost", "Fill it in, with 0 if it was free.")
    return found


def with_quoted_costs(table: Table, roles: Roles, order: Order, given: Mapping[Any, Any]) -> Roles:
    """A cost that varies on the rows of other actions too was known beforehand, so the policy reads it."""
    for name in dict.fromkeys(table.find(cost) for cost in given.values() if isinstance(cost, str)):
        if name is None or name in roles.used:
            continue
        payers = Finder(
            action for action, cost in given.items() if isinstance(cost, str) and table.find(cost) == name
        )
        actions, values = (
            table.column(roles.action).take(order.rows),
            table.column(name, numeric=True).numbers()[order.rows],
        )
        quotes = values[(actions.find(payers) < 0) & ~actions.gaps()]
        if len(quotes) and np.ptp(quotes) > 0:  # false with any gap
            if order.changes(values).any():
                roles = replace(roles, measurements=(*roles.measurements, name))
            else:
                roles = replace(
                    roles, context=(*roles.context, name), encoding_order=(*roles.encoding_order, name)
                )
    return roles
