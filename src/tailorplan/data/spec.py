"""How a table is read as a log."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np

from tailorplan.data.column import as_column
from tailorplan.data.rules import discount_of, mapping
from tailorplan.data.space import Space, visit_labels
from tailorplan.errors import InputError, as_float, number_between, one_of

_WIDE = "`wide` must be {name: [its column at each step]}"
_CODES = ("event_codes", "competing", "censor_codes")
_DAYS = {"m": 1 / 1440, "h": 1 / 24, "d": 1, "w": 7}
_COLUMNS = (
    *("context", "measurements", "categorical", "outcomes", "episode", "step", "state", "next_state"),
    *(
        "action",
        "propensity",
        "reward",
        "cost",
        "event",
        "start",
        "ended",
        "censored",
        "observed",
        "cluster",
        "weight",
    ),
)


@dataclass(frozen=True)
class LogSpec:
    """The keywords of `read_log`, checked. `Schema.spec` has them as the log resolved them.

    `...` stands for a column of the keyword's own name, if the table has one.
    """

    context: Any
    measurements: Any = None
    state: Any = "state"
    next_state: Any = ...
    bins: Mapping[str, Any] = field(default_factory=dict)
    categorical: Any = None
    missing: Mapping[str, Any] = field(default_factory=dict)
    episode: str | None = "episode"
    step: str | None = "step"
    wide: Mapping[str, Any] = field(default_factory=dict)
    visits: tuple = ()
    timed: bool = False
    date_format: str | None = None
    action: str = "action"
    continuous: bool = False
    action_range: Any = None
    action_step: float | None = None
    max_change: float | None = None
    catalogue: Any = None
    offered: str | None = None
    propensity: Any = ...
    reward: str | None = "reward"
    cost: str | None = None
    outcome_at_end: bool | None = None
    event: str | None = None
    follow_up: float | None = None
    event_codes: Any = ()
    competing: Any = ()
    censor_codes: Any = ()
    start: str | None = None
    missing_reward: float | None = None
    wait: Any = None
    action_costs: Mapping[Any, Any] = field(default_factory=dict)
    outcomes: Any = None
    discount: float = 1.0
    ended: str | None = None
    censored: Any = ...
    observed: str | None = None
    short_episodes: str | None = None
    ongoing: bool = False
    cluster: str | None = None
    weight: str | None = None
    space: Space | None = None
    allowed: Any = None
    eligible: Mapping[Any, Any] = field(default_factory=dict)
    at_most: Any = None
    no_repeat: Any = None
    no_restart: Any = None
    no_stop: Any = None
    never_after: Any = None

    def __post_init__(self) -> None:
        if self.context is None:
            raise InputError("Name the `context` columns, or give [] for none. They are never guessed.")
        vars(self).update(
            {part: None for part in _COLUMNS[4:] if not np.size(vars(self)[part])}
        )  # as in TOML
        if not isinstance(self.space, Space | None):
            raise InputError(f"`space` must be a Space(states, actions, horizon), found {self.space!r}.")
        for name in ("timed", "ongoing", "continuous", "outcome_at_end"):
            if not isinstance(switch := getattr(self, name), bool | np.bool_ | None):
                raise InputError(f"`{name}` must be True or False, found {switch!r}.")
        if self.ongoing and (self.outcome_at_end or self.is_survival):
            raise InputError("An `ongoing` programme has no final outcome. Give each row its own reward.")
        if self.is_survival and self.outcome_at_end is False:
            raise InputError(
                "A time to an `event` is a final outcome. For a reward at each step, use `ended` instead."
            )
        if self.short_episodes is not None:
            one_of(self.short_episodes, "short_episodes", ("ended", "censored"))
        if self.follow_up is not None:
            vars(self)["follow_up"] = number_between(self.follow_up, "follow_up", 0, np.inf)
        self._check_outcome()
        self._check_actions()
        vars(self).update(
            wide=wide_lists(self.wide),
            bins=mapping(self.bins, "`bins` must be {column: edges or a number of bins}"),
            missing=mapping(self.missing, "`missing` must be {column: [codes or labels]}"),
            action_costs=mapping(self.action_costs, "`action_costs` must be {action: a number or a column}"),
            eligible=mapping(self.eligible, "`eligible` must be {action: column}"),
            visits=visit_labels(self.visits) or (self.space.visits if self.space else ()),
            ongoing=bool(self.ongoing),
            discount=discount_of(self.discount, self.ongoing),
        )

    def _check_actions(self) -> None:
        if self.continuous and self.catalogue is not None:
            raise InputError("Give either `continuous` or `catalogue`, not both.")
        for name in ("action_range", "action_step", "max_change"):
            if vars(self)[name] is not None and not self.continuous:
                raise InputError(f"`{name}` is for an amount. Pass continuous=True (--continuous) too.")
        for name in ("action_step", "max_change"):
            if vars(self)[name] is not None:
                vars(self)[name] = number_between(vars(self)[name], name, 0, np.inf)
        if (given := self.action_range) is not None:
            ends = tuple(map(as_float, given)) if np.iterable(given) else ()
            if len(ends) != 2 or not -np.inf < ends[0] < ends[1] < np.inf:
                raise InputError(f"`action_range` must be a finite (lowest, highest), found {given!r}.")
            vars(self)["action_range"] = ends
        if self.offered and self.catalogue is None:
            raise InputError("`offered` lists each row's items. Give their `catalogue` (--catalogue) too.")

    def _check_outcome(self) -> None:
        for name in _CODES:
            given = getattr(self, name)
            vars(self)[name] = () if given is None else tuple(as_column(given, f"`{name}`").distinct()[0])
            if vars(self)[name] and not self.event:
                raise InputError(
                    f"`{name}` lists codes of the column `event` (--event). Name that column too."
                )
        if self.action_costs and self.is_survival:
            raise InputError(
                "Money cannot be taken off a time. List the costs in `outcomes`, and set a guardrail."
            )
        if self.start and not self.is_survival:
            raise InputError(
                "`start` is for a time to an event. Name the event's column with `event` (--event)."
            )
        if self.missing_reward is not None:
            if not np.isfinite(value := as_float(self.missing_reward)) or self.is_survival:
                raise InputError(
                    f"`missing_reward` must be a number, and is not for a time to an event; found "
                    f"{self.missing_reward!r}."
                )
            vars(self)["missing_reward"] = value
        if self.wait is not None:
            if self.missing_reward is None:
                raise InputError("`wait` says when `missing_reward` (--missing-reward) holds. Give that too.")
            vars(self)["wait"] = _days(self.wait)

    @property
    def outcome_keywords(self) -> tuple[tuple[str, Any], ...]:
        """Those that a schema keeps as they are."""
        return tuple(
            item for item in self.keywords().items() if item[0] in (*_CODES, "missing_reward", "wait")
        )

    @property
    def is_survival(self) -> bool:
        """Whether the reward is a time to an event."""
        return bool(self.event) or self.follow_up is not None

    @property
    def outcome(self) -> str:
        """The name of the rewards' column, or the costs'."""
        return str(self.reward if self.cost is None else self.cost)

    @property
    def horizon(self) -> int | None:
        """Where a space declares it."""
        return self.space.horizon if self.space else None

    @property
    def columns(self) -> list[str]:
        """Every name or glob that was given for a column."""
        given = (*(getattr(self, part) for part in _COLUMNS), *self.wide.values(), self.eligible.values())
        return [name for names in given for name in names_in(names) if name != "None"]

    def keywords(self) -> dict[str, Any]:
        """Those of `read_log` that build this spec, without the ones at their defaults."""
        usual = vars(LogSpec(...))
        return {n: v for n, v in vars(self).items() if (v is not None if usual[n] is None else v != usual[n])}


def _days(given: Any) -> float:
    """A number as it is, and a duration in days."""
    text = str(given / timedelta(1) if isinstance(given, timedelta) else given).strip()
    if not (found := re.fullmatch(rf"(\d+\.?\d*) ?([{''.join(_DAYS)}]?)", text)):
        raise InputError(
            f"`wait` must be a time such as '14d' or '6h', or a number of steps; found {given!r}."
        )
    return float(found[1]) * _DAYS.get(found[2], 1)


def names_in(given: Any) -> list[str]:
    """An argument that holds no name, one or several."""
    if given is None or given is ...:
        return []
    one = isinstance(given, str) or not isinstance(given, Iterable)
    return [str(given)] if one else list(map(str, given))


def wide_lists(given: Any) -> dict[str, list[str | None]]:
    """The keyword `wide`, with a list for each name."""
    lists = {}
    for name, columns in mapping(given, _WIDE).items():
        if not np.iterable(columns):
            raise InputError(f"{_WIDE}, found {columns!r} for {name!r}.")
        columns = [columns] if isinstance(columns, str) else columns
        lists[str(name)] = [None if column in (None, "") else str(column) for column in columns]
    return lists
