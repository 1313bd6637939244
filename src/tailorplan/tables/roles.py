"""Which of a log's columns plays which part."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tailorplan.data.labels import sort_key
from tailorplan.data.table import Table, folded
from tailorplan.errors import InputError


@dataclass(frozen=True)
class Roles:
    """Names as the table spells them; None or empty where the log has no such column."""

    context: tuple[str, ...]  # a glob's columns in the table's order
    encoding_order: tuple[str, ...]  # a glob's columns by name, so that the table's order changes nothing
    episode: str | None
    step: str | None
    state: tuple[str, ...]
    next_state: tuple[str, ...]
    action: str
    reward: str
    propensity: str | None
    censored: str | None
    cluster: str | None


def names_in(given: Any) -> list[str]:
    """An argument that holds no name, one or several."""
    if given is None or given is ...:
        return []
    return (
        [str(given)] if isinstance(given, str) or not isinstance(given, Iterable) else list(map(str, given))
    )


def assign(table: Table, context: Any, named: Mapping[str, Any], binned: bool) -> Roles:
    """Find the columns that `read_log`'s keywords name. `named` has `...` for an optional one not given."""

    def several(keyword: str, optional: bool) -> tuple[str, ...]:
        if optional and (named[keyword] is ... or names_in(named[keyword]) == [keyword]):
            return tuple(filter(None, [table.find(keyword)]))
        role = f"Name the right one with `{keyword}` (--{keyword.replace('_', '-')})."
        if keyword == "episode":
            role += " If each row is a case of its own, pass episode=None (--episode '')."
        if keyword in ("state", "next_state"):
            return tuple(found for name in names_in(named[keyword]) for found in table.expand(name, keyword))
        return tuple(table.resolve(name, role) for name in names_in(named[keyword]))

    def one(keyword: str, optional: bool = False) -> str | None:
        if len(found := several(keyword, optional)) > 1:
            raise InputError(f"`{keyword}` must name one column, found {named[keyword]!r}.")
        return found[0] if found else None

    if named["cost"] is not None and named["reward"] not in (None, "reward"):
        raise InputError("Give either `reward` or `cost`, not both.")
    outcome = "reward" if named["cost"] is None else "cost"
    episode, action, reward = one("episode"), one("action"), one(outcome)
    if action is None or reward is None:
        raise InputError("`action`, and `reward` or `cost`, must each name a column.")
    state = several("state", optional=True)
    # A ready `next_state` column speaks of another state than one made from measurements.
    made = (len(state) > 1 or binned) and list(map(folded, state)) != ["state"]
    groups = [table.expand(pattern, "context") for pattern in names_in(context)]
    roles = Roles(
        context=tuple(dict.fromkeys(name for group in groups for name in group)),
        encoding_order=tuple(dict.fromkeys(name for group in groups for name in sorted(group, key=sort_key))),
        episode=episode,
        step=one("step", optional=True),
        state=state,
        next_state=()
        if made and named["next_state"] is ...
        else several("next_state", named["next_state"] is ...),
        action=action,
        reward=reward,
        propensity=one("propensity", named["propensity"] is ...),
        censored=one("censored", named["censored"] is ...),
        cluster=one("cluster"),
    )
    taken = dict.fromkeys(roles.next_state, "next_state") | {
        getattr(roles, keyword): keyword
        for keyword in ("episode", "step", "action", "propensity", "censored")
    }
    for name in roles.context:
        if role := (taken | {reward: outcome}).get(name):
            raise InputError(
                f"{table.title}: `context` includes {name!r}, which is the log's `{role}` column. "
                "The context holds only features that are known at an episode's start; leave this one out."
            )
    return roles
