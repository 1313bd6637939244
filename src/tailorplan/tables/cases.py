"""Users' cases as rows to decide."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.schema import Cases, Schema
from tailorplan.data.situations import Past, Situations
from tailorplan.errors import InputError


@dataclass(frozen=True, eq=False)
class Asked:
    """m rows to decide, in the user's order."""

    cases: Cases
    at: Situations
    past: Past
    doubts: dict[str, np.ndarray]  # {flag: (m,) or (1,) bool} on what was read; a later one prevails

    def flags(self) -> np.ndarray:
        """(m,) empty text, or what could not be read in the row."""
        flags = np.full(len(self.at), "", object)
        for reason, doubted in self.doubts.items():
            flags[np.broadcast_to(doubted, len(flags))] = reason
        return flags


def read_cases(
    schema: Schema, source: Any, state: Any = None, step: Any = None, history: bool = False
) -> Asked:
    """Check that each row has a decision to make, and put its state and step into positions.

    history: the policy reads the cases' earlier rows.
    """
    cases = schema.cases(source)
    space = schema.space
    states, steps = schema.states_of(cases, state), schema.steps_of(cases, step)
    try:
        case, states, steps = np.broadcast_arrays(np.arange(len(cases)), states, steps)
    except ValueError:
        raise InputError(
            f"Found {len(cases)} cases, {len(states)} states and {len(steps)} steps. "
            "Give one state and step for all cases, or one for each."
        ) from None
    rows = slice(None) if len(case) == len(cases) else case
    eligible, unknown = cases.eligible[rows], np.full(len(case), -1)
    permitted, measured = schema.allowed[states] & eligible, np.empty((len(case), 0))
    at = Situations(cases.contexts[rows], eligible, states, steps, permitted, measured)
    if len(over := np.flatnonzero(space.is_terminal[states])):
        raise InputError(
            f"{cases.place(over[0])}: the state {space.states[states[over[0]]]!r} is terminal, so "
            "there is nothing to decide. Leave out the cases that have ended."
        )
    if len(stuck := np.flatnonzero(~at.permitted.any(1))):
        raise InputError(f"{cases.place(stuck[0])}: {schema.no_action(states[stuck[0]])}")
    past = Past(unknown, unknown, np.full(len(case), np.nan))
    return Asked(cases, at, past, {"missing value": cases.filled, "unseen category": cases.novel})
