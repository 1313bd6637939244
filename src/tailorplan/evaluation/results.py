"""What an evaluation returns."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from tailorplan._runtime.display import Displayed, Sheet
from tailorplan.data.labels import Label
from tailorplan.evaluation import wording
from tailorplan.evaluation.diagnostics import Diagnostics
from tailorplan.evaluation.intervals import Interval
from tailorplan.policy import Policy
from tailorplan.tables.log import Log


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Displayed):
    """A policy's mean return, and its gains, with 95% intervals that are infinite where the log cannot tell.

    With a `cost` column the values are costs. A gain is always positive when the policy is better.
    """

    value: float
    low: float
    high: float
    gain: float  # over logged practice
    gain_low: float
    gain_high: float
    logged: Interval  # the value of logged practice
    blind: Interval  # the value of the best policy that ignores the context
    gain_over_blind: Interval
    diagnostics: Diagnostics
    regime: tuple[Label, ...] | None  # the fixed regime that was judged, if it was one
    cross_validated: bool
    log: Log
    source: Callable[[], Policy] | Policy | None = None

    @cached_property
    def policy(self) -> Policy | None:
        """The policy that was judged. After `cross_validate`, it is fitted to the whole log on first use."""
        return self.source() if callable(self.source) else self.source

    @property
    def worth(self) -> Interval:
        """`value`, `low` and `high` together."""
        return Interval(self.value, self.low, self.high)

    @property
    def gain_over_logged(self) -> Interval:
        """`gain`, `gain_low` and `gain_high` together."""
        return Interval(self.gain, self.gain_low, self.gain_high)

    @property
    def outcome(self) -> str:
        """Against logged practice: "gain", "loss", "no evidence" or "cannot tell"."""
        return wording.outcome(self.gain_over_logged)

    @property
    def verdict(self) -> str:
        """The answer in plain words."""
        return " ".join(wording.verdict(self))

    @property
    def notes(self) -> list[str]:
        """What the numbers rest on."""
        return wording.notes(self)

    def to_dict(self) -> dict[str, Any]:
        """Every number and sentence, as plain data."""
        names = ["value", "low", "high", "gain", "gain_low", "gain_high", "outcome", "verdict", "notes"]
        parts = ["logged", "blind", "gain_over_blind", "diagnostics"]
        return {
            **{name: getattr(self, name) for name in [*names, "regime", "cross_validated"]},
            "measure": "cost" if self.log.schema.cost else "return",
            **{name: asdict(getattr(self, name)) for name in parts},
        }

    def to_json(self) -> str:
        """`to_dict` as strict JSON, in which an infinite bound is null."""
        return json.dumps(_finite(self.to_dict()), indent=2, allow_nan=False)

    def sheet(self) -> Sheet:
        return wording.sheet(self)


def _finite(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _finite(item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return [_finite(item) for item in data]
    return None if isinstance(data, float) and not math.isfinite(data) else data
