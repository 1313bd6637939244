"""The user's labels for states, actions and steps, and their positions in our arrays."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.errors import InputError, whole_number
from tailorplan.storage import saveable

Label = bool | int | float | str

MAX_STATES = 2_000
MAX_ACTIONS = 200
MAX_HORIZON = 1_000


@saveable("space")
@dataclass(frozen=True, init=False)
class Space:
    """The states, actions and steps of a problem.

    `states` and `actions` are labels, or a count that stands for 0, 1, 2, ...
    `terminal` lists the states that end an episode, and `reward_range` bounds one step's reward.
    `start` is where a case begins, if all begin in one state. `first_step` numbers the first step.
    `ordered=True` declares that the states are listed from one end of a scale to the other;
    otherwise an order is learned.
    """

    states: tuple[Label, ...]
    actions: tuple[Label, ...]
    horizon: int
    terminal: tuple[Label, ...]
    reward_range: tuple[float, float] | None
    start: Label | None
    first_step: int
    ordered: bool

    def __init__(
        self,
        states: int | Iterable[Any],
        actions: int | Iterable[Any],
        horizon: int,
        terminal: Iterable[Any] = (),
        reward_range: tuple[float, float] | None = None,
        start: Label | None = None,
        first_step: int = 0,
        ordered: bool = False,
    ) -> None:
        if whole_number(horizon, "horizon", 1) > MAX_HORIZON:
            raise InputError(
                f"The horizon is {horizon:,} steps; the limit is {MAX_HORIZON:,}. Use longer steps."
            )
        if reward_range is not None:
            if np.shape(reward_range) != (2,) or not -np.inf < reward_range[0] <= reward_range[1] < np.inf:
                raise InputError(
                    f"`reward_range` must be a finite (lowest, highest), found {reward_range!r}."
                )
            reward_range = (float(reward_range[0]), float(reward_range[1]))
        vars(self).update(
            states=_labels(states, "states", MAX_STATES),
            actions=_labels(actions, "actions", MAX_ACTIONS),
            horizon=int(horizon),
            reward_range=reward_range,
            first_step=int(first_step),
            ordered=bool(ordered),
        )
        ends = [terminal] if isinstance(terminal, Label) else list(terminal or ())
        vars(self).update(
            terminal=tuple(self.states[i] for i in np.unique(self.state_index(ends, "`terminal`"))),
            start=None if start is None else self.states[self.state_index(start, "`start`")[0]],
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        """(H, S, A)."""
        return self.horizon, len(self.states), len(self.actions)

    @cached_property
    def is_terminal(self) -> np.ndarray:
        """(S,) booleans."""
        return np.isin(np.arange(len(self.states)), self.state_index(list(self.terminal)))

    @cached_property
    def action_labels(self) -> np.ndarray:
        """The actions as an array, to be indexed by position."""
        plain = len({type(label) for label in self.actions}) == 1 and not isinstance(self.actions[0], str)
        return np.array(self.actions, dtype=None if plain else object)

    def state_index(self, labels: Any, where: str = "`state`") -> np.ndarray:
        """Positions (n,) of one state label or many."""
        return _positions(labels, self.states, "state", where)

    def action_index(self, labels: Any, where: str = "`action`") -> np.ndarray:
        """Positions (n,) of one action label or many."""
        return _positions(labels, self.actions, "action", where)

    def step_index(self, steps: Any, where: str = "`step`") -> np.ndarray:
        """Positions (n,), from 0, of one step number or many."""
        given = np.atleast_1d(np.asarray(steps))
        numbers = np.arange(self.horizon) + self.first_step
        if len(wrong := np.flatnonzero(~np.isin(given, numbers))):
            raise InputError(
                f"{_at(where, wrong[0], len(given))}: found step {given.tolist()[wrong[0]]!r}, but steps are "
                f"whole numbers from {numbers[0]} to {numbers[-1]}."
            )
        return given.astype(np.int64) - self.first_step


def _labels(given: int | Iterable[Any], what: str, limit: int) -> tuple[Label, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = range(min(whole_number(given, what, 1), 1000 * limit))
    labels = tuple(label.item() if isinstance(label, np.generic) else label for label in given)
    if not 0 < len(labels) <= limit:
        raise InputError(
            f"Found {len(labels):,} {what}; there must be from 1 to {limit:,}. "
            "Group similar ones, or cut a measurement into bins."
        )
    for label, count in Counter(label if isinstance(label, Label) else None for label in labels).items():
        if label is None or label != label:
            raise InputError(
                f"Each of the {what} must be text, a number or a boolean, found {listed(labels)}."
            )
        if count > 1:
            raise InputError(f"The {what} list {label!r} {count} times. List each once.")
    return labels


def _positions(given: Any, known: tuple[Label, ...], what: str, where: str) -> np.ndarray:
    """Match by value, then by spelling, so that the text '3' from a file finds the label 3."""
    lookup: dict[Any, int] = {str(label): i for i, label in enumerate(known)}
    lookup.update((label, i) for i, label in enumerate(known))
    values = np.atleast_1d(np.asarray(given, dtype=object if isinstance(given, list | tuple) else None))
    if values.ndim != 1:
        raise InputError(f"{where}: expected one {what} or one for each case, found shape {values.shape}.")
    distinct, rows = (
        (values, slice(None)) if values.dtype == object else np.unique(values, return_inverse=True)
    )
    found = np.array([lookup.get(v, lookup.get(str(v), -1)) for v in distinct.tolist()], np.int64)[rows]
    if len(wrong := np.flatnonzero(found < 0)):
        value = values.tolist()[wrong[0]]
        spellings = {str(label).casefold(): label for label in known}
        nearest = get_close_matches(str(value).casefold(), spellings, n=1, cutoff=0.5)
        hint = f" Did you mean {spellings[nearest[0]]!r}?" if nearest else ""
        raise InputError(
            f"{_at(where, wrong[0], len(values))}: unknown {what} {value!r}.{hint} "
            f"Known {what}s: {listed(known)}."
        )
    return found


def _at(where: str, row: int, rows: int) -> str:
    return f"{where}, row {row + 1}" if rows > 1 else where


def listed(labels: Iterable[Any], most: int = 12) -> str:
    """Labels for a message, cut short where there are many."""
    shown = [repr(label) for label in labels]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
