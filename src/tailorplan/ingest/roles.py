"""Which of a log's columns plays which part."""

from dataclasses import dataclass
from typing import Any

from tailorplan.data.labels import sort_key
from tailorplan.data.schema import ColumnNames
from tailorplan.data.spec import LogSpec, names_in
from tailorplan.data.table import Table, folded
from tailorplan.errors import InputError

_SINGLE = ("episode", "step", "action", "propensity", "censored", "observed", "ended", "event", "weight")
FOUND_BY_NAME = ("step", "state", "next_state", "propensity", "censored")
"""The parts that a column of that very name plays, unless the user says otherwise."""


@dataclass(frozen=True)
class Roles:
    """Names as the table spells them; None or empty where the log has no such column."""

    context: tuple[str, ...]  # a glob's columns in the table's order
    encoding_order: tuple[str, ...]  # a glob's columns by name, so that the table's order changes nothing
    measurements: tuple[str, ...]
    outcomes: tuple[str, ...]
    categorical: tuple[str, ...]
    episode: str | None
    step: str | None
    state: tuple[str, ...]
    next_state: tuple[str, ...]
    action: str
    reward: str
    cost: str | None  # the same column, if it is to be minimised
    propensity: str | None
    censored: str | None
    observed: str | None
    ended: str | None
    event: str | None
    start: str | None
    cluster: str | None
    weight: str | None
    ignored: tuple[str, ...]  # parts whose usual column is there, and that the user turned off

    @property
    def used(self) -> set[str]:
        return {name for part, given in vars(self).items() if part != "ignored" for name in names_in(given)}

    def names(self, plain_state: bool) -> ColumnNames:
        """What a schema keeps of them."""
        names = {part: getattr(self, part) for part in vars(ColumnNames())}
        names["state"] = self.state[0] if self.state and plain_state else None
        return ColumnNames(**{part: name for part, name in names.items() if name})


def assign(table: Table, spec: LogSpec) -> Roles:
    """Find the columns that `read_log`'s keywords name."""
    named = vars(spec)

    def is_default(keyword: str) -> bool:
        return named[keyword] is ... or (
            keyword in ("step", "state") and names_in(named[keyword]) == [keyword]
        )

    def several(keyword: str, key: Any = None) -> tuple[str, ...]:
        if is_default(keyword):
            return tuple(filter(None, [table.find(keyword)]))
        groups = [table.expand(pattern, keyword) for pattern in names_in(named[keyword])]
        return tuple(dict.fromkeys(n for group in groups for n in (sorted(group, key=key) if key else group)))

    def one(keyword: str) -> str | None:
        if is_default(keyword):
            return table.find(keyword)
        advice = f"Name the right one with `{keyword}` (--{keyword})."
        if keyword == "episode":
            advice += " If each row is a case of its own, pass episode=None (--episode '')."
        if keyword in ("episode", "action"):
            advice += " If a row holds all of a case's steps, list their columns in `wide` (--wide)."
        if len(given := names_in(named[keyword])) > 1:
            raise InputError(f"`{keyword}` must name one column, found {named[keyword]!r}.")
        return table.resolve(given[0], advice) if given else None

    if named["cost"] is not None and named["reward"] not in (None, "reward"):
        raise InputError("Give either `reward` or `cost`, not both.")
    outcome = "reward" if named["cost"] is None else "cost"
    single: dict[str, Any] = {keyword: one(keyword) for keyword in (*_SINGLE, "cluster", "start")}
    if single["action"] is None or (reward := one(outcome)) is None:
        raise InputError("`action`, and `reward` or `cost`, must each name a column.")
    if single["observed"] and single["censored"]:
        if not is_default("censored"):
            raise InputError("Give either `censored` or `observed`, not both.")
        single["censored"] = None
    state = several("state")
    # A ready `next_state` column speaks of another state than one made from measurements, or than none.
    made = (len(state) > 1 or spec.bins) and list(map(folded, state)) != ["state"]
    roles = Roles(
        context=several("context"),
        encoding_order=several("context", sort_key),
        measurements=several("measurements", sort_key),
        outcomes=several("outcomes"),
        categorical=several("categorical"),
        state=state,
        next_state=()
        if (made or named["state"] is None) and is_default("next_state")
        else several("next_state"),
        reward=reward,
        cost=reward if outcome == "cost" else None,
        ignored=tuple(k for k in FOUND_BY_NAME if named[k] is None and table.find(k)),
        **single,
    )
    _refuse_overlaps(table.title, roles)
    return roles


def _refuse_overlaps(title: str, roles: Roles) -> None:
    """What a policy reads may not be what was done, or what came of it."""
    taken = dict.fromkeys(roles.outcomes, "outcomes") | dict.fromkeys(roles.next_state, "next_state")
    taken |= {getattr(roles, part): part for part in _SINGLE if part != "weight"}
    taken[roles.reward] = "cost" if roles.cost else "reward"
    for keyword, known in (("context", "at an episode's start"), ("measurements", "before the row's action")):
        for name in getattr(roles, keyword):
            if part := taken.get(name):
                raise InputError(
                    f"{title}: `{keyword}` includes {name!r}, which is the log's `{part}` column. It may "
                    f"hold only features that are known {known}; leave this one out."
                )
    if both := set(roles.context) & set(roles.measurements):
        raise InputError(
            f"{title}: {min(both)!r} is in both `context` and `measurements`. Keep it in `context` if it is "
            "fixed at an episode's start, and in `measurements` if it changes."
        )
    if stray := set(roles.categorical).difference(roles.context, roles.measurements, roles.state):
        raise InputError(
            f"`categorical` names {min(stray)!r}, which is not part of the `context` or the `measurements`."
        )
