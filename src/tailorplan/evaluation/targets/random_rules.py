"""Rules that give a distribution of actions: by stated probabilities, or by changing practice's."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from inspect import signature
from typing import Any

import numpy as np

from tailorplan.data.column import as_column
from tailorplan.errors import InputError


@dataclass(frozen=True)
class Shift:
    """A rule on what practice would have done: a modified treatment policy (Díaz and others, 2023).

    Args:
        rule: A function from {column name: array} and the usual actions to the actions, or an `SqlRule`
            that may read `usual`. Where it gives None, the usual action stands.

    Examples:
        >>> import numpy as np, tailorplan as tp
        >>> age, pill = np.arange(400) % 60 + 20, np.random.default_rng(0).random(400) < 0.5
        >>> log = tp.read_log({"age": age, "action": pill * 1, "reward": pill * 1}, "age", episode=None)
        >>> all_the_old = tp.Shift(lambda rows, usual: np.where(rows["age"] >= 50, 1, usual))
        >>> tp.evaluate(all_the_old, log, folds=2, repeats=1).outcome
        'gain'
    """

    rule: Callable[[Any, np.ndarray], Any]

    def __post_init__(self) -> None:
        try:
            with suppress(ValueError):  # a compiled function may not show its signature
                signature(self.rule).bind("rows", "usual")
        except TypeError:
            raise InputError(
                f"`Shift` needs a function of the rows and the usual actions, found {self.rule!r}."
            ) from None


@dataclass(frozen=True)
class Randomised:
    """A rule that draws its action.

    Args:
        rule: {action: its probability}, or a function from {column name: array} to that, with one number
            or one for each row. An `SqlRule` gives a struct, such as "{'a': 0.3, 'b': 0.7}".

    Examples:
        >>> import numpy as np, tailorplan as tp
        >>> pill = np.random.default_rng(0).random(400) < 0.5
        >>> log = tp.read_log({"action": pill * 1, "reward": pill * 1}, [], episode=None)
        >>> round(tp.evaluate(tp.Randomised({1: 0.8, 0: 0.2}), log, folds=2, repeats=1).value, 2)
        0.8
    """

    rule: Callable[[Any], Any] | Mapping[Any, Any]

    def __post_init__(self) -> None:
        if not (callable(self.rule) or isinstance(self.rule, Mapping)):
            raise InputError(
                f"`Randomised` needs {{action: probability}}, or a function to that; found {self.rule!r}."
            )

    def probabilities(self, known: Any, count: int) -> tuple[list[Any], np.ndarray]:
        """K actions, and their probabilities (count or 1, K), checked."""
        given = self.rule(known) if callable(self.rule) else self.rule
        if isinstance(given, np.ndarray) and len(given) and isinstance(given[0], Mapping):  # SQL's structs
            given = {action: [row[action] for row in given] for action in given[0]}
        if not hasattr(given, "items") or not len(dict(given.items())):
            raise InputError(f"A `Randomised` rule must give {{action: probability}}, found {given!r:.80}.")
        columns = {a: as_column(p, f"The probability of {a!r}").numbers() for a, p in given.items()}
        if odd := {len(each) for each in columns.values()} - {1, count}:
            raise InputError(
                f"The rule gave {min(odd):,} probabilities for {count:,} rows. Give one, or one for each."
            )
        shares = np.column_stack(np.broadcast_arrays(*columns.values()))
        if not (sound := (shares >= 0).all(1) & np.isclose(shares.sum(1), 1, atol=1e-4)).all():
            row = shares[sound.argmin()]
            raise InputError(
                f"The rule's probabilities must be 0 or more and sum to 1; for one row they sum to "
                f"{row.sum():g}, and the least is {row.min():g}. List every action that it may take."
            )
        return list(columns), shares / shares.sum(1, keepdims=True)
