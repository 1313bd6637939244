"""What an estimator sees of a context, a step, a state and an action: one table for all of them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan.data.ranges import Tails
from tailorplan.data.tags import saveable
from tailorplan.learners.tabular.oracle import Rows

MAX_NUMBERS = 50_000_000
"""The size of the largest table that an estimator is given."""

_MAX_PERIODS = 6
_MAX_NAMED_STATES = 32
_MAX_DETAILED_COLUMNS = 800
_MARGIN = np.array([[-3.0], [3.0]])  # how many standard deviations past the log a model may extrapolate
_DETAIL = 0.1  # a small column needs a large coefficient, so a penalised model shrinks it most


@saveable("features")
@dataclass(frozen=True, eq=False)
class Features:
    """Columns: the standardised context, the period, the state, the action, and action x context.

    `detailed` adds the context's products with the state, the pair and the last period, which
    a linear model cannot form by itself.
    """

    centre: np.ndarray  # (d,)
    scale: np.ndarray  # (d,)
    bounds: np.ndarray  # (2, d) of the standardised context
    level: np.ndarray  # (S,) each state's rank, from -1 to 1
    period: np.ndarray  # (H, S) the nearest run of steps in which the state was seen; -1 if it never was
    n_actions: int
    detailed: bool = False

    @classmethod
    def of(cls, rows: Rows) -> "Features":
        n_states, n_actions = rows.support.n_states, rows.support.n_actions
        # The last step has a period to itself, since outcomes are often paid there.
        periods = min(rows.horizon, _MAX_PERIODS)
        of_step = np.arange(rows.horizon) * (periods - 1) // max(rows.horizon - 1, 1)
        seen = np.zeros((periods, n_states), bool)
        seen[of_step[rows.step], rows.pair // n_actions] = True
        distance = np.abs(of_step[:, None] - np.arange(periods))[:, :, None] + periods * ~seen
        x = rows.contexts.clip(*(ends := Tails.of(rows.contexts, rows.contexts).range()))
        centre, scale = x.mean(0), np.where(np.ptp(x, axis=0) > 0, x.std(0), 1.0)
        bounds = np.round((ends - centre) / scale) + _MARGIN
        level = 2 * rows.rank / max(n_states - 1, 1) - 1
        return cls(centre, scale, bounds, level, np.where(seen.any(0), distance.argmin(1), -1), n_actions)

    def variants(self, n_rows: int) -> list["Features"]:
        """These features and, where they fit in memory, the detailed ones."""
        columns = (len(self.centre) + 1) * (len(self.level) + 2) * (self.n_actions + 1)
        fits = columns <= _MAX_DETAILED_COLUMNS and columns * n_rows <= MAX_NUMBERS
        return [self, replace(self, detailed=True)] if fits and self.period.size > 1 else [self]

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The period (C,) and pair (C,) of each distinct cell, and (H, S * A) each step and pair's cell.

        The pairs of a state that was never seen get cell C.
        """
        period = np.repeat(self.period, self.n_actions, axis=1)
        keys = period * period.shape[1] + np.arange(period.shape[1])
        distinct = np.unique(keys[period >= 0])
        cell = np.where(period >= 0, np.searchsorted(distinct, keys), len(distinct))
        return *np.divmod(distinct, period.shape[1]), cell

    @cached_property
    def width(self) -> int:
        return self.table(self.centre[None], np.zeros(1, np.int64)).shape[1]

    def table(self, contexts: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """(m, width) for contexts (m, d) in cells (m,)."""
        z = np.clip((contexts - self.centre) / self.scale, *self.bounds)
        period, pair = self.cells[0][cell], self.cells[1][cell]
        state, action = np.divmod(pair, self.n_actions)
        n_states, latest = len(self.level), self.period.max()
        actions, last = _one_hot(action, self.n_actions), (period == latest)[:, None]
        plain = [z, period[:, None] / max(latest, 1), self.level[state, None], actions]
        crossed = [actions]
        if self.detailed:
            states, pairs = _one_hot(state, n_states), _one_hot(pair, n_states * self.n_actions)
            plain += [states, pairs]
            crossed += [
                self.level[state, None],
                last,
                *(_DETAIL * c for c in (states, pairs, last * actions)),
            ]
        elif n_states <= _MAX_NAMED_STATES:
            plain.append(_one_hot(state, n_states))
        products = np.hstack(crossed)[:, :, None] * z[:, None]
        return np.hstack([*plain, products.reshape(len(z), -1)])


def _one_hot(codes: np.ndarray, size: int) -> np.ndarray:
    return codes[:, None] == np.arange(size)
