"""Limits on staff and money, as users state them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.labels import Finder, Label, listed
from tailorplan.data.observations import Observations
from tailorplan.data.schema import Schema
from tailorplan.data.space import Space
from tailorplan.data.table import Table
from tailorplan.data.tags import saveable
from tailorplan.deciding.allocation import Limit, crossed
from tailorplan.errors import InputError, as_float
from tailorplan.ingest.action_costs import Costs
from tailorplan.learners.action_values import ActionValues

Amount = float | Mapping[Any, float]


@dataclass(frozen=True, eq=False)
class Capacity:
    """Limits beyond plain counts: a budget, or limits for each group. Give one, or a list that all hold.

    In `fit`, each amount is for one case: a share of the cases, or a budget per case.

    Args:
        counts: {action: the most cases that may get it}.
        budget: The most that the actions may cost in all.
        costs: {action: what it takes from the budget}. An action that is not listed is free. By default
            the log's `action_costs`, if they are numbers.
        by: A column of the cases. The counts and the budget then hold within each of its groups, and each
            may be one number for every group, or {group: number}.

    Examples:
        >>> import tailorplan as tp
        >>> by_region = tp.Capacity({"call": {"north": 120, "south": 80}}, by="region")
        >>> money = tp.Capacity(budget=900, costs={"call": 4, "text": 0.1})
        >>> [each.by for each in (by_region, money)]
        ['region', None]
    """

    counts: Mapping[Any, Amount] = field(default_factory=dict)
    budget: Amount | None = None
    costs: Mapping[Any, float] | None = None
    by: str | None = None


Given = Mapping[Any, Any] | Capacity | Sequence[Mapping[Any, Any] | Capacity]
"""What `capacity=` takes."""


@saveable("resource")
@dataclass(frozen=True, eq=False)
class Resource:
    """One checked limit, before any rows are known."""

    name: str  # for messages
    use: np.ndarray  # (A,)
    amount: float | dict[Label, float]
    by: str | None


def resources(given: Given, schema: Schema | Space, per_case: bool = False) -> list[Resource]:
    """Check the user's `capacity`. With `per_case`, as in `fit`, counts are shares of the cases."""
    parts: Any = given if isinstance(given, list | tuple) else [given]
    space, costs = (schema.space, schema.action_costs) if isinstance(schema, Schema) else (schema, ())
    stated = [part if isinstance(part, Capacity) else Capacity(part) for part in parts]
    return [each for part in stated for each in _resources(_with_costs(part, space, costs), space, per_case)]


def limits(
    limited: Sequence[Resource],
    period: np.ndarray,
    columns: Mapping[str, Column] | None = None,
    per_case: bool = False,
) -> list[Limit]:
    """The limits on m rows. Each holds within each `period` (m,), a code from 0.

    columns: the rows' values of each column that a resource goes `by`.
    per_case: the amounts are multiplied by the number of rows that they are for.
    """
    found = []
    for resource in limited:
        group, amounts = np.zeros(len(period), np.int64), np.array([resource.amount])
        if resource.by is not None:
            group, amounts = _groups(resource, (columns or {})[resource.by])
        cell = crossed([period, group], len(period))
        most = np.zeros(cell.max(initial=-1) + 1)
        most[cell] = amounts[group]
        if per_case:
            most *= np.bincount(cell)
            most = np.floor(most + 1e-9) if np.isin(resource.use, (0, 1)).all() else most
        found.append(Limit(resource.use, most, cell, resource.name))
    return found


def limits_at(limited: Sequence[Resource], positions: np.ndarray) -> list[Resource]:
    """The same limits for another list of actions, given each one's position in theirs, or -1."""
    return [replace(each, use=np.append(each.use, 0)[positions]) for each in limited]


def priorities(learned: ActionValues, limited: Sequence[Resource], obs: Observations) -> np.ndarray:
    """(m, A) the values by which limited actions are allocated. A limit replaces this step's price."""
    return learned.penalised(obs) + learned.price(obs) * (sum(each.use for each in limited) > 0)


def group_columns(limited: Sequence[Resource], table: Table) -> dict[str, Column]:
    """The columns that resources go `by`."""
    return {
        each.by: table.column(each.by, f"It holds the groups of {each.name}.") for each in limited if each.by
    }


def _with_costs(capacity: Capacity, space: Space, costs: Costs) -> Capacity:
    """A budget with no costs of its own takes the log's, or else is spent by the amounts themselves."""
    if capacity.costs is None and space.has_amounts and not costs:
        costs = tuple(enumerate(np.abs(np.array(space.actions, float)).tolist()))
    if capacity.budget is None or capacity.costs is not None or not costs:
        return capacity
    if column := next((cost for _, cost in costs if isinstance(cost, str)), None):
        raise InputError(
            f"A budget needs one cost for each action, but `action_costs` names the column {column!r}. Give "
            "`costs` (--cost) as {action: cost}."
        )
    return replace(capacity, costs={space.actions[action]: float(cost) for action, cost in costs})


def _resources(capacity: Capacity, space: Space, per_case: bool) -> Iterator[Resource]:
    by, n_actions = capacity.by, len(space.actions)
    if by is not None and not (isinstance(by, str) and by):
        raise InputError(
            f"`by` must be the name of one column, found {by!r:.80}. For limits by several, give a "
            "`Capacity` for each, or make a column that combines them."
        )
    if by is not None and per_case:
        raise InputError("`fit` plans for all cases together. Give limits by group when deciding.")
    for action, count in _by_action(capacity.counts, space, "capacity", "count"):
        name = f"the capacity for {space.actions[action]!r}"
        amount = _amount(count, name, by, "share" if per_case else "count")
        yield Resource(name, 1.0 * (np.arange(n_actions) == action), amount, by)
    if (capacity.budget is None) != (capacity.costs is None):
        raise InputError(
            "`budget` and `costs` (--budget and --cost) go together. Give both, with `costs` as "
            "{action: cost}, unless the log was read with `action_costs`."
        )
    if capacity.budget is not None:
        use = np.zeros(n_actions)
        for action, cost in _by_action(capacity.costs, space, "costs", "cost"):
            use[action] = _number(cost, f"the cost of {space.actions[action]!r}", "money")
        yield Resource("the budget", use, _amount(capacity.budget, "the budget", by, "money"), by)


def _by_action(given: Any, space: Space, name: str, what: str) -> Iterator[tuple[int, Any]]:
    if not isinstance(given, Mapping):
        raise InputError(f"`{name}` must be {{action: {what}}}, found {given!r}.")
    for action, value in given.items():
        if (position := int(space.exact_finder([action])[0])) < 0:
            raise InputError(f"`{name}`: {space.exact_finder.unknown(action, 'action')}")
        yield position, value


def _amount(given: Any, name: str, by: str | None, kind: str) -> float | dict[Label, float]:
    if not isinstance(given, Mapping):
        return _number(given, name, kind)
    if by is None:
        raise InputError(
            f"Found {name} by group, but no column that holds the groups. Name it: "
            "`tailorplan.Capacity(..., by='region')`."
        )
    return {group: _number(each, f"{name} in {group!r}", kind) for group, each in given.items()}


def _number(given: Any, name: str, kind: str) -> float:
    number = as_float(given)
    valid, expected = {
        "count": (number.is_integer(), "a whole number of cases, 0 or more. Shares are for `fit`"),
        "share": (number <= 1, "a share of the cases from 0 to 1, such as 0.05. Counts are for deciding"),
        "money": (number < np.inf, "a finite amount, 0 or more"),
    }[kind]
    if not (valid and number >= 0):
        raise InputError(f"Found {given!r:.80} as {name}. Give {expected}.")
    return number


def _groups(resource: Resource, column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group (m,), and each group's amount."""
    labels, group = column.distinct()
    column.require(group >= 0, "the case's group", f"Fill it in: {resource.name} goes by this column.")
    if not isinstance(resource.amount, dict):
        return group, np.full(len(labels), resource.amount)
    position = Finder(resource.amount)(labels)[group]
    advice = f"Groups in {resource.name}: {listed(resource.amount)}. Add this one, with 0 if it gets none."
    column.require(position >= 0, "a group that has a limit", advice)
    return position, np.array(list(resource.amount.values()))
