"""The user's rules on who may get an action: by state, by a column, and by what a case has had so far."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.observations import Past
from tailorplan.data.space import Space
from tailorplan.data.tags import saveable
from tailorplan.errors import InputError, number_between, whole_number


@saveable("past-rule")
@dataclass(frozen=True)
class PastRule:
    """Closes `action` to a case that has had `after` at least `times` times."""

    action: int
    after: int
    times: int = 1
    running: bool | None = None  # and only if `after` was the last action (True), or was not (False)

    def closes(self, counts: np.ndarray, last: np.ndarray) -> np.ndarray:
        """(m,) from the cases' counts of each action (m, A) and their last actions (m,)."""
        reached = counts[:, self.after] >= self.times
        if self.running is None:
            return reached
        return reached & (last >= 0) & ((last == self.after) == self.running)


def past_rules(
    space: Space,
    at_most: Any = None,
    no_repeat: Any = None,
    no_restart: Any = None,
    never_after: Any = None,
    no_stop: Any = None,
) -> tuple[PastRule, ...]:
    """The rules that `read_log`'s keywords of these names declare."""
    rules = [
        PastRule(action, action, whole_number(times, "at_most"))
        for action, times in by_action(space, at_most, "at_most", "a count")
    ]
    for keyword, given, running in (("no_repeat", no_repeat, True), ("no_restart", no_restart, False)):
        rules += [PastRule(action, action, 1, running) for action in _actions(space, given, f"`{keyword}`")]
    for action, earlier in by_action(space, never_after, "never_after", "[actions]"):
        rules += [PastRule(action, after) for after in _actions(space, earlier, "`never_after`")]
    for started in _actions(space, no_stop, "`no_stop`"):
        rules += [PastRule(action, started) for action in range(len(space.actions)) if action != started]
    return tuple(rules)


def discount_of(given: Any, ongoing: bool) -> float:
    """The keyword `discount`, checked. Without a horizon it must be below 1."""
    if not ongoing:
        return 1.0 if given is None else number_between(given, "discount", 0, 1, closed=True)
    if given is None:
        raise InputError(
            "An ongoing programme needs a `discount` (--discount): what a reward is worth one step earlier. "
            "0.95 looks about 20 steps ahead, and 0.99 about 100."
        )
    return number_between(given, "discount", 0, 1)


def past_keywords(space: Space, rules: Iterable[PastRule]) -> dict[str, Any]:
    """The inverse of `past_rules`."""
    keywords: dict[str, Any] = {}
    for rule in rules:
        action = space.actions[rule.action]
        if rule.running is not None:
            keywords.setdefault("no_repeat" if rule.running else "no_restart", []).append(action)
        elif rule.after == rule.action:
            limits = keywords.setdefault("at_most", {})
            limits[action] = min(rule.times, limits.get(action, rule.times))
        else:
            keywords.setdefault("never_after", {}).setdefault(action, []).append(space.actions[rule.after])
    return keywords


def actions_so_far(past: Past, n_actions: int) -> tuple[np.ndarray, np.ndarray]:
    """(m, A) how often each row's case has had each action before it, and (m,) its last one, or -1."""
    last = np.append(past.action, -1)[past.previous]
    return along_past((last[:, None] == np.arange(n_actions)).astype(np.int32), past.previous), last


def along_past(values: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """The sum of `values` (m, ...) over each row and its earlier ones. For booleans, whether any is true."""
    total, reach = values.copy(), previous.copy()
    while len(rows := np.flatnonzero(reach >= 0)):  # each pass doubles how far back the sums reach
        total[rows] += total[reach[rows]]
        reach[rows] = reach[reach[rows]]
    return total


def eligible_rows(column: Column, exempt: np.ndarray | bool = False) -> np.ndarray:
    """(m,) from a column that opens an action. Only the rows that are `exempt` may leave it empty."""
    column.require(~column.gaps() | exempt, "true or false", "Say whether the case is eligible.")
    return column.truths() == 1


def allowed_mask(space: Space, allowed: Any) -> np.ndarray:
    """(S, A) from {state: [actions]}. A state that is not listed allows all."""
    mask = np.ones(space.shape[1:], bool)
    for state, actions in mapping(allowed, "`allowed` must be {state: [actions]}").items():
        row = space.state_index(state, "`allowed`")
        listed = _actions(space, actions, f"`allowed` for {state!r}")
        if not listed and not space.is_terminal[row].all():
            raise InputError(f"`allowed` permits no action in state {state!r}. List at least one.")
        mask[row] = np.isin(np.arange(mask.shape[1]), listed)
    return mask


def by_action(space: Space, given: Any, keyword: str, holds: str) -> list[tuple[int, Any]]:
    """The items of a keyword's {action: value}, with each action as a position."""
    values = mapping(given, f"`{keyword}` must be {{action: {holds}}}")
    return list(zip(_actions(space, list(values), f"`{keyword}`"), values.values(), strict=True))


def mapping(given: Any, rule: str) -> Mapping:
    """An argument that is a mapping or None. Anything else is refused with `rule`."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f"{rule}, found {given!r}.")
    return given or {}


def _actions(space: Space, given: Any, where: str) -> list[int]:
    labels = (
        list(given) if np.iterable(given) and not isinstance(given, str) else [given] * (given is not None)
    )
    return space.action_index(labels, where).tolist()
