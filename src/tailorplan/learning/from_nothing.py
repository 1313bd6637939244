"""The policy before any data, for the first live batch."""

from collections.abc import Mapping
from typing import Any

from tailorplan.data.encoding import Encoder
from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import ColumnNames, Schema
from tailorplan.data.space import Space
from tailorplan.errors import InputError
from tailorplan.policy import Policy
from tailorplan.values.tabular.fitting import fit_model


def start(
    space: Space,
    allowed: Mapping[Any, Any] | None = None,
    eligible: Mapping[Any, str] | None = None,
    *,
    episode: str = "episode",
    step: str = "step",
    state: str = "state",
) -> Policy:
    """A policy that knows only the rules. Its `explore` picks uniformly among the permitted actions.

    allowed: {state: [actions]}; a state that is not listed allows all.
    eligible: {action: a true/false column of the cases}. No other context column is read yet.
    episode, step, state: what a table of cases calls these columns.
    """
    if not isinstance(space, Space):
        raise InputError(f"`start` needs a Space(states, actions, horizon), found {space!r}.")
    names = ColumnNames(episode=episode, step=step, state=state)
    schema = Schema.declare(space, Encoder.numeric(0), allowed, eligible, names=names)
    return Policy(schema, *fit_model(schema, Episodes.empty(0, len(space.actions))))
