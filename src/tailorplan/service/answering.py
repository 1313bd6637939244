"""The service's answers, from a request's JSON to the reply's."""

from collections.abc import Callable
from functools import lru_cache
from math import isfinite
from typing import Any

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.schema import Schema
from tailorplan.data.table import Table, folded
from tailorplan.deciding import capacity
from tailorplan.deciding.allocation import Limit
from tailorplan.deciding.answers import Decisions, Exploration, as_columns
from tailorplan.errors import InputError
from tailorplan.ingest.cases import NOTHING_TO_DECIDE
from tailorplan.service import entries, recalling
from tailorplan.service.case_records import CaseRecords, Conflict
from tailorplan.service.entries import Entry
from tailorplan.service.messages import Decide, Outcomes
from tailorplan.service.posted import Posted
from tailorplan.service.reloading import Served

_IDLE = {"action": None, "propensity": None, "flag": NOTHING_TO_DECIDE}


class Question:
    """A checked request for decisions."""

    def __init__(self, served: Served, seed: int, body: Any) -> None:
        self._served, self._schema = served, served.policy._schema
        self._request = request = Decide.of(body)
        self._capacity, wanted = _capacity(request), _wanted(self._schema)
        if request.cap is not None and not request.explore:
            raise InputError('`cap` limits exploring. Add "explore": true, or leave `cap` out.')
        self._seed = seed if request.seed is None else request.seed
        self._cap = 1.0 if request.cap is None else request.cap
        self.cases = Posted(
            request.cases, "cases", self._schema, wanted | {folded(request.by)} if request.by else wanted
        )

    def reply(self) -> dict[str, Any]:
        """What `Policy.decide` or `Policy.explore` gives for the posted cases."""
        self.cases.require(entries.required_columns(self._schema))
        found = self._decided(self.cases, self._capacity)
        return {"decisions": _records(found), "policy": self._served.fingerprint}

    def logged_reply(self, records: CaseRecords) -> dict[str, Any]:
        """Likewise, given each case's logged past. A row that was decided before gets its first answer."""
        schema, policy, fingerprint = self._schema, self._served.policy, self._served.fingerprint
        sent, table = entries.asked(schema, self.cases)
        records.refuse_other_calendar(schema, sent)
        known = {entry.row for entry in sent if records.of(entry) and not entries.is_one_step(schema)}
        self.cases.require(entries.required_columns(schema), known)
        cases = recalling.recalled(schema, records, sent)
        decisions: list[dict[str, Any]] = [_IDLE] * len(self.cases)
        looks_back = policy._learned.uses_history or schema.looks_back
        fresh = False
        for rows in recalling.rounds(schema, cases, table, looks_back):
            for entry, answer in zip(rows.entries, self._answers(rows, records), strict=True):
                if entry.row is not None:
                    decisions[entry.row] = answer
                if entry.taken is None and answer["action"] is not None:
                    entry.answer, entry.policy, entry.changed, fresh = answer, fingerprint, True, True
            recalling.check(schema, cases)
            records.save(schema)  # so that the next round's limits count these
        recalling.settle(schema, cases)
        records.save(schema)
        for case in cases:
            for entry in case.entries:
                for row in () if entry.row is None else (entry.row, *entry.repeats):
                    decisions[row] = entry.answer or decisions[entry.row or 0]
        repeated = {case.newest.policy: case.sent for case in cases if case.retried}
        policies = {*repeated, *[fingerprint] * fresh} or {fingerprint}
        if len(policies) > 1 or (repeated and fresh and self._capacity is not None):
            other = next(
                (e for name, e in repeated.items() if name != fingerprint), next(iter(repeated.values()))
            )
            raise Conflict(
                f"{other.place(None)} was decided in an earlier request, under another policy or other "
                "limits. Send that request again for its answer, and the rest apart."
            )
        return {"decisions": decisions, "policy": policies.pop()}

    def _decided(
        self, cases: Table, limits: capacity.Capacity | None, ids: Any = None
    ) -> Decisions | Exploration:
        if self._request.explore:
            return self._served.policy.explore(
                cases, episode=ids, seed=self._seed, cap=self._cap, capacity=limits
            )
        return self._served.policy.decide(cases, capacity=limits)

    def _answers(self, rows: recalling.Recalled, records: CaseRecords) -> list[dict[str, Any]]:
        """Only the rows that are decided now draw on the limits.

        A request's limit replaces the price that `fit` put on an action. A standing limit keeps it, since the
        cases still to come compete for the action too.
        """
        if not (left := records.left(self._schema)) and self._capacity is None:
            return _records(self._decided(rows, None, rows.ids))
        policy, m = self._served.policy, len(rows)
        asked, within = policy._ask(rows), policy._within_limits(self._capacity or [])
        groups = {each.by: self._groups(each.by, rows) for each in within.limited if each.by}
        limits = capacity.limits(within.limited, asked.period, groups)
        limits += [Limit(each.use, np.array([most]), np.zeros(m, np.int64), each.name) for each, most in left]
        fresh = np.array([entry.taken is None for entry in rows.entries]) & ~asked.idle
        if not fresh.all():
            limits = [
                Limit(
                    x.use, np.append(x.most, x.use.max() * m), np.where(fresh, x.group, len(x.most)), x.name
                )
                for x in limits
            ]
        if self._request.explore:
            return _records(
                within.explore(limits, within.random_priorities(asked, self._seed, rows.ids), self._cap)
            )
        return _records(within.decide(limits, within.priorities(asked)))

    def _groups(self, by: str, rows: recalling.Recalled) -> Column:
        """A row from the log is in the group of its case's newest."""
        return self.cases.column(by, "It holds the groups of the limits.").take(rows.sources)


def outcomes(schema: Schema, body: Any) -> Callable[[CaseRecords], dict[str, int]]:
    """The work that keeps the posted outcomes."""
    request = Outcomes.of(body)
    posted: list[Entry] = entries.reported(
        schema, Posted(request.outcomes, "outcomes", schema, _wanted(schema))
    )
    return lambda records: records.keep_outcomes(schema, posted, bool(request.correct))


def _capacity(request: Decide) -> capacity.Capacity | None:
    if request.capacity or request.budget is not None or request.costs is not None:
        return capacity.Capacity(request.capacity or {}, request.budget, request.costs, request.by)
    if request.by is not None:
        raise InputError("`by` groups the limits. Add `capacity` or `budget`, or leave `by` out.")
    return None


@lru_cache(2)
def _wanted(schema: Schema) -> frozenset[str]:
    """Every column that the policy or the log may read."""
    names = [*schema.columns_read, *entries.case_columns(schema), *entries.outcome_columns(schema)]
    return frozenset(
        map(
            folded,
            [
                *names,
                entries.event_mark(schema) or "ended",
                "ended",
                entries.EVENT_ID,
                *(name for name, _ in schema.wide),
            ],
        )
    )


def _records(found: Decisions | Exploration) -> list[dict[str, Any]]:
    """One for each row, with null for a number that JSON lacks. An action that was not drawn was certain."""
    actions = found.actions.tolist()
    columns = {"action": actions, "propensity": [None if action is None else 1.0 for action in actions]}
    for name, cells in as_columns(found).items():
        columns[name] = [None if isinstance(x, float) and not isfinite(x) else x for x in cells.tolist()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
