"""Rewards that are not in: nothing happened, or the outcome is unknown or still to come."""

import numpy as np

from tailorplan.data.spec import LogSpec
from tailorplan.data.table import Table
from tailorplan.ingest.row_order import Order
from tailorplan.ingest.steps.parsing import read_times

DECIDED_AT = "decided_at"
"""The column with the time of each decision, which the service's log has."""


def awaited_rows(rows: Table, step: str | None, spec: LogSpec) -> np.ndarray:
    """(m,) the rows decided within `wait` of the newest. Any that have paid are only the quick ones."""
    if spec.wait is None:
        return np.zeros(len(rows), bool)
    name = rows.find(DECIDED_AT) or step or rows.resolve(DECIDED_AT, "`wait` needs each decision's time.")
    times = read_times(rows.column(name), spec.date_format if name == step else None)
    when = times.values if (days := times.on_calendar()) is None else days
    return when > np.nanmax(when) - spec.wait


def up_to_first(order: Order, marked: np.ndarray) -> np.ndarray:
    """(m,) the sorted rows that do not follow one of their episode's that is `marked` (m,)."""
    before = np.cumsum(marked) - marked
    return before == before[order.first][order.case]
