"""The limits on other outcomes that users state, and the record of how a policy keeps to them."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet, Table, number
from tailorplan.data.labels import listed
from tailorplan.data.rules import mapping
from tailorplan.data.table import folded
from tailorplan.data.tags import saveable
from tailorplan.errors import InputError, as_float
from tailorplan.off_policy.intervals import Interval


@saveable("guardrail")
@dataclass(frozen=True)
class Guardrail:
    """A limit on the mean sum for each case of one of the log's other outcomes."""

    outcome: str
    sign: int  # 1 for an upper limit, and -1 for a lower one
    limit: float | None  # None for that of logged practice

    def __str__(self) -> str:
        limit = "practice's" if self.limit is None else f"{self.limit:g}"
        return f"{self.outcome!r} at {'most' if self.sign > 0 else 'least'} {limit}"


@saveable("trade-off")
@dataclass(frozen=True)
class TradeOff:
    """One point of the curve between the reward and a guarded outcome, on held-out episodes.

    Attributes:
        price: What the policy gives up of the reward for one unit of the outcome.
        value: Its mean return, with a 95% interval.
        outcome: Its mean of the guarded outcome.
        chosen: Whether this is the policy that was returned.
    """

    price: float
    value: Interval
    outcome: Interval
    chosen: bool


@saveable("guardrail-report")
@dataclass(frozen=True, repr=False)
class GuardrailReport(Displayed):
    """How a policy with guardrails was learned."""

    guardrails: tuple[Guardrail, ...]
    trade_offs: dict[str, tuple[TradeOff, ...]]  # for each outcome, by rising price
    gain: Interval  # over logged practice
    fit: Any  # the report of one of the reward's fits

    @property
    def candidates(self) -> Any:
        return self.fit.candidates

    @property
    def outcome(self) -> None:
        """The trial of the learners is not about the priced policy."""

    def sheet(self) -> Sheet:
        side = "better" if self.gain.value >= 0 else "worse"
        size = _ranged(self.gain.signed(1 if side == "better" else -1))
        chance = ", which chance could explain" * (self.gain.low <= 0 <= self.gain.high)
        said = (
            f"On held-out cases, it does {side} than logged practice by {size} per case{chance}."
            if self.gain.known
            else "The log cannot tell how it compares with logged practice."
        )
        title = f"It keeps {' and '.join(map(str, self.guardrails))}, with 95% confidence."
        return Sheet(title, [said, *self.tables("Value")])

    def tables(self, measure: str) -> list[Table]:
        """Each curve, with the values under the heading `measure`."""
        found = []
        for name, points in self.trade_offs.items():
            outcomes, values = _column([p.outcome for p in points]), _column([p.value for p in points])
            rows = [
                (number(p.price), outcome, value, "chosen" * p.chosen)
                for p, outcome, value in zip(points, outcomes, values, strict=True)
            ]
            found.append(Table((f"Price of {name}", name, measure, ""), rows))
        return found


def guardrails_of(given: Any, outcomes: dict[str, np.ndarray]) -> tuple[Guardrail, ...]:
    """The keyword `guardrails`, checked."""
    found, names = [], {folded(name): name for name in outcomes}
    for name, limit in mapping(given, "`guardrails` must be {outcome: limit}").items():
        if folded(str(name)) not in names:
            raise InputError(
                f"`guardrails` limits {name!r}, but the log's other outcomes are: "
                f"{listed(outcomes) or 'none'}. Name it in `read_log`'s `outcomes` (--outcomes)."
            )
        text = limit if isinstance(limit, str) else f"{as_float(limit):.17f}"
        if not (parts := re.fullmatch(r"\s*([<>])?=?\s*(practice|[-+]?\d*\.?\d+(?:e[-+]?\d+)?)\s*", text)):
            raise InputError(
                f"`guardrails` for {name!r} must be an upper limit such as 0.1 or 'practice', or a lower "
                f"one such as '>= 0.8' or '>= practice'; found {limit!r}."
            )
        value = None if parts[2] == "practice" else float(parts[2])
        found.append(Guardrail(names[folded(str(name))], -1 if parts[1] == ">" else 1, value))
    return tuple(found)


def _column(found: list[Interval]) -> list[str]:
    """All to the same places, which give the largest three or four digits."""
    largest = max((abs(each.value) for each in found if each.known), default=0) or 1
    form = f"z,.{max(2 - int(np.floor(np.log10(largest))), 0) + (1 <= largest < 10)}f"
    return [
        f"{each.value:{form}} ({each.low:{form}} to {each.high:{form}})" if each.known else "cannot tell"
        for each in found
    ]


def _ranged(each: Interval) -> str:
    return (
        f"{number(each.value)} ({number(each.low)} to {number(each.high)})" if each.known else "cannot tell"
    )
