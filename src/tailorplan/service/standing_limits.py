"""Limits that hold across requests and restarts, in every span of time of one length."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.schema import Schema
from tailorplan.data.space import Space
from tailorplan.deciding.capacity import Given, Resource, resources
from tailorplan.errors import InputError
from tailorplan.service.entries import storable

_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}


@dataclass(frozen=True, eq=False)
class StandingLimits:
    given: Given
    seconds: float

    @classmethod
    def of(cls, capacity: Given | None, per: str | None, logged: bool) -> "StandingLimits | None":
        """From the user's options."""
        if capacity is None and per is None:
            return None
        if capacity is None or per is None or not logged:
            raise InputError(
                "A limit across requests needs its amount, its length of time, and a log in which to count: "
                "--capacity call=200 (or --budget), --per 7d and --log decisions.db."
            )
        match = re.fullmatch(rf"(\d{{1,6}}(?:\.\d+)?) ?({'|'.join(_SECONDS)})", str(per).strip())
        if not match or not float(match[1]):
            raise InputError(f"`per` must be a length of time, such as 30m, 12h, 7d or 2w; found {per!r}.")
        return cls(capacity, float(match[1]) * _SECONDS[match[2]])

    def resources(self, schema: Schema) -> list[Resource]:
        found = resources(self.given, schema)
        if any(each.by for each in found):
            raise InputError("A limit across requests is for all cases. Give limits by group in a request.")
        return found

    def left(
        self,
        schema: Schema,
        given: Callable[[Any, float], int],
        amounts: Callable[[float], list[tuple[Any, int]]],
    ) -> list[tuple[Resource, float]]:
        """What remains of each.

        given: counts how often an action was taken in the last so many seconds.
        amounts: lists those taken then, with their counts. They need not lie on this policy's grid.
        """
        found = []
        for each in self.resources(schema):
            if schema.space.has_amounts:
                spent = sum(_use(each, schema.space, a) * count for a, count in amounts(self.seconds))
            else:
                uses = zip(schema.space.actions, each.use.tolist(), strict=True)
                spent = sum(use * given(storable(action), self.seconds) for action, use in uses if use)
            assert not isinstance(each.amount, dict)
            found.append((each, max(each.amount - spent, 0)))
        return found


def _use(resource: Resource, space: Space, amount: Any) -> float:
    """The amount itself, for a budget that amounts spend; otherwise that of the nearest on the grid."""
    if (nearest := space.action_finder([amount])[0]) < 0:
        return 0.0
    by_amount = np.array_equal(resource.use, np.abs(space.action_labels))
    return abs(float(amount)) if by_amount else float(resource.use[nearest])
