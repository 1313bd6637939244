"""How a table is read as a log."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tailorplan.data.rules import discount_of, mapping
from tailorplan.data.space import Space, visit_labels
from tailorplan.errors import InputError, number_between, one_of

_WIDE = "`wide` must be {name: [its column at each step]}"
_COLUMNS = (
    *("context", "measurements", "categorical", "outcomes", "episode", "step", "state", "next_state"),
    *(
        "action",
        "propensity",
        "reward",
        "cost",
        "event",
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
    propensity: Any = ...
    reward: str | None = "reward"
    cost: str | None = None
    outcome_at_end: bool | None = None
    event: str | None = None
    follow_up: float | None = None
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
    never_after: Any = None

    def __post_init__(self) -> None:
        if self.context is None:
            raise InputError("Name the `context` columns, or give [] for none. They are never guessed.")
        vars(self).update(
            {part: None for part in _COLUMNS[4:] if not np.size(vars(self)[part])}
        )  # as in TOML
        if not isinstance(self.space, Space | None):
            raise InputError(f"`space` must be a Space(states, actions, horizon), found {self.space!r}.")
        for name in ("timed", "ongoing", "outcome_at_end"):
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
        vars(self).update(
            wide=wide_lists(self.wide),
            bins=mapping(self.bins, "`bins` must be {column: edges or a number of bins}"),
            missing=mapping(self.missing, "`missing` must be {column: [codes or labels]}"),
            eligible=mapping(self.eligible, "`eligible` must be {action: column}"),
            visits=visit_labels(self.visits) or (self.space.visits if self.space else ()),
            ongoing=bool(self.ongoing),
            discount=discount_of(self.discount, self.ongoing),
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
        return {name: value for name, value in vars(self).items() if value != usual[name]}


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
