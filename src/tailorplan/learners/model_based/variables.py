"""The things that a step changes."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.history import MOST_NAMED_STATES, History
from tailorplan.data.schema import Schema
from tailorplan.data.transitions import Transitions


@dataclass(frozen=True)
class Variable:
    """A measurement or the state, as one number for each row: a category by its position."""

    series: range  # the history's series that come from it
    measured: bool  # False for the state
    categorical: bool

    def read(self, scaled: np.ndarray, state: np.ndarray) -> np.ndarray:
        if not self.measured:
            return state.astype(np.float32)
        cells = scaled[:, self.series]
        return np.where(np.isnan(cells[:, 0]), np.nan, cells.argmax(1)) if self.categorical else cells[:, 0]

    def write(self, values: np.ndarray, scaled: np.ndarray, state: np.ndarray) -> None:
        if not self.measured:  # where the log never shows a next state, the case stays in its own
            state[:] = np.where(np.isnan(values), state, values.round())
        elif self.categorical:
            scaled[:, self.series] = (values[:, None] == np.arange(len(self.series))) + 0 * values[:, None]
        else:
            scaled[:, self.series] = values[:, None]


def variables_of(schema: Schema, history: History) -> list[Variable]:
    measured, found = schema.measured, []
    for place in measured.places.values():
        found.append(
            Variable(range(place.start, place.stop), True, measured.kinds[place.start] == "category")
        )
    if history.n_states > 1:
        series = range(measured.width, len(history.kept) - 1)
        found.append(Variable(series, False, history.n_states <= MOST_NAMED_STATES))
    return found


def arrivals(rows: Transitions, variables: list[Variable]) -> list[np.ndarray]:
    """Each variable's value on each row's next row, where there is one."""
    scaled = rows.history.measurements(rows.episodes.measurements)
    return [np.roll(variable.read(scaled, rows.episodes.state), -1) for variable in variables]
