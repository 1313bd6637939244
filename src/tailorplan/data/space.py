"""The user's labels for states, actions and steps, and their positions in our arrays."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data.action_features import MAX_ITEMS, ActionFeatures, Nearest
from tailorplan.data.cells import plain
from tailorplan.data.column import as_column
from tailorplan.data.labels import Finder, Label, listed
from tailorplan.data.tags import saveable
from tailorplan.errors import InputError, whole_number

MAX_STATES = 2_000
MAX_ACTIONS = 200
MAX_HORIZON = 1_000


@saveable("space")
@dataclass(frozen=True, init=False)
class Space:
    """The states, actions and steps of a problem.

    Args:
        states: The states' labels, or a count that stands for 0, 1, 2, ...
        actions: The actions' labels, or a count.
        horizon: The most steps that an episode can have.
        terminal: The states that end an episode.
        reward_range: The lowest and the highest reward of one step.
        start: The state that a case begins in, if all begin in one.
        first_step: The number of the first step.
        ordered: Declares that the states, and the actions, are listed along a scale. Otherwise an order
            is learned.
        visits: What the steps are called, in order, unless they are numbered one by one.
        features: What `read_log` made of `continuous` or `catalogue`.

    Examples:
        >>> Space(["ill", "well"], ["wait", "treat"], horizon=3, visits=[0, 3, 6]).shape
        (3, 2, 2)
    """

    states: tuple[Label, ...]
    actions: tuple[Label, ...]
    horizon: int
    terminal: tuple[Label, ...]
    reward_range: tuple[float, float] | None
    start: Label | None
    first_step: int
    ordered: bool
    visits: tuple[Label, ...] = ()
    features: ActionFeatures | None = field(default=None, compare=False, repr=False)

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
        visits: Iterable[Any] = (),
        features: ActionFeatures | None = None,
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
            actions=_labels(actions, "actions", 2 * MAX_ITEMS if features else MAX_ACTIONS),
            features=features,
            horizon=int(horizon),
            reward_range=reward_range,
            first_step=int(first_step),
            ordered=bool(ordered),
            visits=visit_labels(visits)[:horizon],
        )
        ends = [terminal] if isinstance(terminal, Label) else list(() if terminal is None else terminal)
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
        return _array(self.actions)

    @cached_property
    def state_labels(self) -> np.ndarray:
        """The states as an array, to be indexed by position."""
        return _array(self.states)

    def step_labels(self, steps: np.ndarray) -> np.ndarray:
        """What the user calls the steps at these positions."""
        if not self.visits:
            return steps + self.first_step
        unnamed = (f"step {k + 1}" for k in range(len(self.visits), self.horizon))
        return _array((*self.visits, *unnamed))[steps]

    @cached_property
    def state_finder(self) -> Finder:
        return Finder(self.states)

    @cached_property
    def action_finder(self) -> Finder:
        return (Nearest if self.has_amounts else Finder)(self.actions)

    @cached_property
    def exact_finder(self) -> Finder:
        """As `action_finder`, but an amount must be one of the grid's."""
        return Finder(self.actions) if self.has_amounts else self.action_finder

    @property
    def has_amounts(self) -> bool:
        """Whether the actions are a grid of amounts."""
        return self.features is not None and self.features.are_amounts

    @property
    def has_items(self) -> bool:
        """Whether the actions are those of a catalogue."""
        return self.features is not None and not self.features.are_amounts

    @property
    def current_actions(self) -> tuple[Label, ...]:
        """Without the items that are listed only for cases' pasts."""
        return self.actions[: len(self.actions) - (self.features.withdrawn if self.features else 0)]

    @property
    def actions_in_words(self) -> str:
        if self.has_amounts:
            return f"{len(self.actions):,} amounts from {self.actions[0]:g} to {self.actions[-1]:g}"
        return (
            f"{len(self.current_actions):,} items, such as {listed(self.current_actions[:3])}"
            if self.features
            else listed(self.actions)
        )

    def state_index(self, labels: Any, where: str = "`state`") -> np.ndarray:
        """Positions (n,) of one state label or many."""
        return _positions(labels, self.state_finder, "state", where)

    def action_index(self, labels: Any, where: str = "`action`") -> np.ndarray:
        """Positions (n,) of one action label or many. An amount must be one of the grid's."""
        return _positions(labels, self.exact_finder, "action", where)

    def stated_actions(self, given: Any, where: str) -> tuple[Label, ...]:
        """One action of a rule or many, in these labels. An amount stays as it is, even off the grid."""
        if not self.has_amounts:
            return tuple(self.actions[action] for action in self.action_index(given, where))
        amounts = (column := as_column(given, where)).numbers(truths=False)
        column.require(~np.isnan(amounts), "an amount")
        return tuple(amounts.tolist())

    def step_index(self, steps: Any, where: str = "`step`", endless: bool = False) -> np.ndarray:
        """Positions (n,), from 0, of one step or many. With `endless`, a step may lie past the horizon."""
        if self.visits:
            return _positions(steps, Finder(self.visits), "step", where)
        first, last = self.first_step, self.first_step + (2**31 if endless else self.horizon) - 1
        if isinstance(steps, int) and first <= steps <= last:
            return np.array([steps - first])
        column = as_column(steps, where)
        expected = f"a step, a whole number from {first} {'on' if endless else f'to {last}'}"
        numbers = column.numbers(truths=False, advice=f"Give {expected}.")
        column.require((first <= numbers) & (numbers <= last) & (numbers == numbers.round()), expected)
        return numbers.astype(np.int64) - first


def visit_labels(given: Any) -> tuple[Label, ...]:
    """The argument `visits`, checked."""
    if isinstance(given, str) or not isinstance(given, Iterable | None):
        raise InputError(f"`visits` must list the steps' names in order, found {given!r}.")
    labels = tuple(() if given is None else given)
    return labels and _labels(labels, "visits", MAX_HORIZON + 1)


def _array(labels: tuple[Label, ...]) -> np.ndarray:
    one_type = len({type(label) for label in labels}) == 1 and not isinstance(labels[0], str)
    return np.array(labels, dtype=None if one_type else object)


def _as_label(label: Any) -> Any:
    """A NumPy number as a plain one, and single precision as it prints."""
    return (
        plain(label)
        if isinstance(label, np.floating)
        else label.item()
        if isinstance(label, np.generic)
        else label
    )


def _labels(given: int | Iterable[Any], what: str, limit: int) -> tuple[Label, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = range(min(whole_number(given, what, 1), 1000 * limit))
    labels = tuple(map(_as_label, given))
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


def _positions(given: Any, finder: Finder, what: str, where: str) -> np.ndarray:
    """Match by value, then by spelling, so that the text '3' from a file finds the label 3."""
    if isinstance(given, Label) and (found := finder([given]))[0] >= 0:
        return found
    return as_column(given, where).positions(finder, what)
