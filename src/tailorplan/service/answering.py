"""The service's answers, from a request's JSON to the reply's."""

from dataclasses import dataclass
from functools import lru_cache
from math import isfinite
from typing import Any

from tailorplan.data.schema import Schema
from tailorplan.data.table import folded
from tailorplan.deciding.answers import Decisions, Exploration, as_columns
from tailorplan.deciding.capacity import Capacity
from tailorplan.errors import InputError
from tailorplan.service import entries
from tailorplan.service.messages import Decide, Outcomes
from tailorplan.service.posted import Posted
from tailorplan.service.reloading import Served


@dataclass(frozen=True)
class Answer:
    decisions: list[dict[str, Any]]  # one for each posted row
    policy: str  # its fingerprint
    limited: bool  # the rows were decided together
    entries: list[entries.Entry]  # for the log, if there is one

    def reply(self) -> dict[str, Any]:
        return {"decisions": self.decisions, "policy": self.policy}


def decide(served: Served, body: Any, seed: int, logged: bool) -> Answer:
    """What `Policy.decide` or `Policy.explore` gives for the posted cases."""
    policy, request = served.policy, Decide.of(body)
    capacity, wanted = _capacity(request), _wanted(policy._schema)
    if request.by:
        wanted = wanted | {folded(request.by)}
    cases = Posted(request.cases, "cases", policy._schema, wanted)
    cases.require(policy._schema.encoder.columns)
    found: Decisions | Exploration
    if request.explore:
        seed, cap = (
            seed if request.seed is None else request.seed,
            1.0 if request.cap is None else request.cap,
        )
        found = policy.explore(cases, seed=seed, cap=cap, capacity=capacity)
    elif request.cap is not None:
        raise InputError('`cap` limits exploring. Add "explore": true, or leave `cap` out.')
    else:
        found = policy.decide(cases, capacity=capacity)
    rows = entries.decided(policy._ask(cases)) if logged else []
    return Answer(_records(found), served.fingerprint, capacity is not None, rows)


def outcomes(schema: Schema, body: Any) -> tuple[list[entries.Entry], bool]:
    """The posted outcomes, and whether they may replace earlier ones."""
    request = Outcomes.of(body)
    posted = Posted(request.outcomes, "outcomes", schema, _wanted(schema))
    return entries.reported(schema, posted), bool(request.correct)


def _capacity(request: Decide) -> Capacity | None:
    if request.capacity or request.budget is not None or request.costs is not None:
        return Capacity(request.capacity or {}, request.budget, request.costs, request.by)
    if request.by is not None:
        raise InputError("`by` groups the limits. Add `capacity` or `budget`, or leave `by` out.")
    return None


@lru_cache(2)
def _wanted(schema: Schema) -> frozenset[str]:
    """Every column that the policy or the log may read."""
    names = [*schema.columns_read, *entries.case_columns(schema), *entries.outcome_columns(schema), "ended"]
    return frozenset(map(folded, [*names, *(name for name, _ in schema.wide)]))


def _records(found: Decisions | Exploration) -> list[dict[str, Any]]:
    """One for each row, with null for a number that JSON lacks. An action that was not drawn was certain."""
    actions = found.actions.tolist()
    columns = {"action": actions, "propensity": [None if action is None else 1.0 for action in actions]}
    for name, cells in as_columns(found).items():
        columns[name] = [None if isinstance(x, float) and not isfinite(x) else x for x in cells.tolist()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
