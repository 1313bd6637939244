"""Decisions in the user's labels, with a flag on each one that the data does not fully support."""

from dataclasses import dataclass, field, replace

import numpy as np

from tailorplan.data.schema import Schema
from tailorplan.data.training import Training
from tailorplan.ingest.cases import NOTHING_TO_DECIDE, Asked, labelled


@dataclass(frozen=True, eq=False)
class Decisions:
    """Actions (n,), and for each a flag: empty text, or what the decision lacked, such as a measurement.

    `follows_practice` (n,) is true where logged practice clearly favours one action for such a case, and the
    policy kept to it. That is no flag.

    Under `capacity`, `priority` is what a case gains from its limited action over its best unlimited one. For
    a case that gets none, it is the gain from the one that it comes closest to getting, and -inf if it may
    get none. `next_best` is the action to turn to instead, or None.
    """

    actions: np.ndarray
    flags: np.ndarray
    priority: np.ndarray | None = None
    next_best: np.ndarray | None = None
    follows_practice: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))


@dataclass(frozen=True, eq=False)
class Exploration:
    """Randomised decisions for n cases. Append `actions` and `propensities` to the log."""

    actions: np.ndarray  # (n,)
    propensities: np.ndarray  # (n,) the probability that each case had of the action it got
    probabilities: np.ndarray  # (n, A) of every action, in the order of `policy.actions`
    flags: np.ndarray  # (n,) empty text, or what is missing or unfamiliar in the case's rows


def exploration(
    schema: Schema, actions: np.ndarray, probabilities: np.ndarray, idle: np.ndarray, flags: np.ndarray
) -> Exploration:
    """From drawn positions (m,). `idle` and `flags` are (m,), or (1,) where one row stood for many ids."""
    taken = np.where(idle, np.nan, probabilities[np.arange(len(actions)), actions])
    return Exploration(labelled(schema, actions, idle), taken, probabilities, np.resize(flags, len(actions)))


def flags(asked: Asked, training: Training | None, on_actions: np.ndarray | None = None) -> np.ndarray:
    """(m,) each row's flag, or empty text. Those `on_actions` (m,) prevail over those on what was read."""
    far = training.outside(asked.links.schema, asked.obs) if training else {}
    flagged = {f"outside the training range: {column}": rows for column, rows in far.items()}
    found = replace(asked, flagged=asked.flagged | flagged).flags()
    if on_actions is not None:
        found = np.where(on_actions == "", found, on_actions)
    found[asked.idle] = NOTHING_TO_DECIDE
    return found


def as_columns(found: Decisions | Exploration) -> dict[str, np.ndarray]:
    """Under the names that they have in a file and in the service's reply."""
    if isinstance(found, Exploration):
        return {"action": found.actions, "propensity": found.propensities, "flag": found.flags}
    columns = {"action": found.actions, "flag": found.flags}
    if found.priority is not None and found.next_best is not None:
        columns |= {"priority": found.priority, "next_best": found.next_best}
    return columns
