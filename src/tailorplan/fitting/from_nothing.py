"""The policy before any data, for the first live batch."""

from collections.abc import Mapping, Sequence
from typing import Any

from tailorplan.data.clock import Clock
from tailorplan.data.encoding import Encoder
from tailorplan.data.episodes import Episodes
from tailorplan.data.rules import discount_of, past_rules
from tailorplan.data.schema import ColumnNames, Schema
from tailorplan.data.space import Space
from tailorplan.data.spec import names_in, wide_lists
from tailorplan.errors import InputError
from tailorplan.ingest.wide import checked_wide
from tailorplan.learners.tabular.fitting import fit_model
from tailorplan.policy import Policy


def start(
    space: Space,
    allowed: Mapping[Any, Any] | None = None,
    eligible: Mapping[Any, str] | None = None,
    *,
    measurements: str | Sequence[str] | None = None,
    discount: float | None = None,
    ongoing: bool = False,
    timed: bool = False,
    date_format: str | None = None,
    wide: Mapping[str, Sequence[str | None]] | None = None,
    at_most: Mapping[Any, int] | None = None,
    no_repeat: Any = None,
    no_restart: Any = None,
    no_stop: Any = None,
    never_after: Mapping[Any, Any] | None = None,
    episode: str = "episode",
    step: str = "step",
    state: str = "state",
    action: str = "action",
) -> Policy:
    """Make a policy that knows only the rules, for the first live batch.

    Args:
        space: The states, actions and horizon. An ongoing programme ignores the horizon.
        allowed: {state: [actions]}; a state that is not listed allows all.
        eligible: {action: a true/false column of the cases}. No other context column is read yet.
        measurements: The columns that later fits will read as measurements. They are not read yet.
        discount: What a reward is worth one step earlier.
        ongoing: There is no horizon, and cases join at any time. Needs `discount`.
        timed: The steps are dates or other times, and each case starts at its own first row.
        date_format: The form of those dates, as for `strptime`, unless they start with the year.
        wide: {a name: its column at each step}, if cases have one row each.
        at_most: {action: the most times that a case may get it}.
        no_repeat: Actions that may not be given twice running.
        no_restart: Actions that may not be taken up again once they have been stopped.
        no_stop: An action that a case stays on once it has started.
        never_after: {action: the actions after which it may never be given}.
        episode: What a table of cases calls its ids.
        step: What it calls its steps.
        state: What it calls its states.
        action: What it calls its earlier actions.

    Returns:
        A policy whose `explore` picks uniformly among the permitted actions.

    Examples:
        >>> policy = start(Space(1, ["wait", "call"], horizon=3), no_repeat=["call"])
        >>> rows = {"episode": [7, 7], "step": [0, 1], "action": ["call", None]}
        >>> policy.explore(rows).probabilities.tolist()
        [[0.5, 0.5], [1.0, 0.0]]
    """
    if not isinstance(space, Space):
        raise InputError(f"`start` needs a Space(states, actions, horizon), found {space!r}.")
    schema = Schema.declare(
        space,
        Encoder.numeric(0),
        allowed,
        eligible,
        names=ColumnNames(episode, step, state, action, measurements=tuple(names_in(measurements))),
        past_rules=past_rules(space, at_most, no_repeat, no_restart, never_after, no_stop),
        discount=discount_of(discount, ongoing),
        ongoing=bool(ongoing),
        clock=Clock(date_format=date_format) if timed or ongoing or date_format else None,
        wide=checked_wide(wide_lists(wide), action) if wide else (),
    )
    return Policy(schema, *fit_model(schema, Episodes.empty(0, len(space.actions))))
