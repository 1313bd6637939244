"""Steps that are times."""

from dataclasses import dataclass

from tailorplan.data.tags import saveable


@saveable("clock")
@dataclass(frozen=True)
class Clock:
    """The step column only orders a case's rows: its earliest is the first step, whatever the time."""

    calendar: bool = False  # dates or years, so that a small whole number can only mean a step's position
    date_format: str | None = None
    interval: float | None = None  # the longest time between two rows, where the intervals were equal
    shared: tuple[float, ...] = ()  # each step's time, where all cases had the same
    sortable: bool = True  # by digits: they were numbers, in `date_format`, or padded with the year first
