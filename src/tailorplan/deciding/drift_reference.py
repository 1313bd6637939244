"""What the training log looked like under the policy, as means that later rows can be compared with."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan.data.encoding import FEWEST_CASES
from tailorplan.data.episodes import Episodes
from tailorplan.data.observations import Observations
from tailorplan.data.ranges import Tails
from tailorplan.data.schema import Schema
from tailorplan.data.tags import saveable
from tailorplan.data.training import is_number
from tailorplan.learners.action_values import ActionValues

_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_CASES, _ROWS = 4_000, 20_000  # of the training log that are described
_STATES = 50  # more are grouped into so many bins of consecutive states
_BINS = 8  # of consecutive amounts or items
_VALUES = 20_000_000  # rows times actions
_STEPS = 12  # whose gaps are counted apart; later ones count with the last
_FEATURES, _ACTIONS = 32, 8  # whose products with the residuals are kept


@dataclass(frozen=True, eq=False)
class Sample:
    """m rows under a policy. Those of a log come with their `episodes`."""

    schema: Schema
    learned: ActionValues
    obs: Observations
    group: np.ndarray  # (m,) codes from 0 of the units that are independent of each other
    earliest: np.ndarray  # (m,) bool: the case has no earlier row here
    episodes: Episodes | None = None

    @classmethod
    def of_log(
        cls, schema: Schema, learned: ActionValues, episodes: Episodes, cases: int, rows: int
    ) -> "Sample":
        """A random sample of at most so many cases, with about so many rows at most."""
        rows = min(rows, _VALUES // len(schema.space.actions))
        order = np.random.default_rng(0).permutation(len(episodes))[:cases]
        episodes = episodes.take(order[: np.searchsorted(episodes.lengths[order].cumsum(), rows) + 1])
        obs = learned.situate(*schema.situations(episodes))
        return cls(schema, learned, obs, episodes.groups[episodes.case], episodes.step == 0, episodes)

    @cached_property
    def opening(self) -> np.ndarray:
        """(m,) the rows before any action, which following the policy does not move. Ongoing, all count."""
        return (self.obs.step == 0) | self.schema.ongoing

    @cached_property
    def features(self) -> np.ndarray:
        """(m, d + k) the context and the measurements."""
        return np.hstack([self.obs.contexts, self.obs.measurements])

    @cached_property
    def chosen(self) -> np.ndarray:
        """(m,) the policy's actions."""
        return self.learned.choose(self.obs).actions

    @cached_property
    def bins(self) -> np.ndarray:
        """(A,) where each action is counted: a label alone, and an amount or an item with its neighbours."""
        actions = np.arange(len(self.schema.space.actions))
        return actions * min(_BINS, len(actions)) // len(actions) if self.schema.space.features else actions

    def named(self, bin_: int | np.integer) -> str:
        """The actions of one of the `bins`."""
        first, last = (self.schema.space.actions[a] for a in np.flatnonzero(self.bins == bin_)[[0, -1]])
        return repr(first) if first == last else f"{first!r} to {last!r}"

    @cached_property
    def forecast(self) -> tuple[np.ndarray, np.ndarray]:
        """(m,) twice: the TD residual of the logged action, and its advantage over the mean action.

        A TD residual has mean zero whatever chose the actions. It is NaN where the future is not known.
        """
        assert self.episodes is not None
        episodes, values = self.episodes, self.learned.values(self.obs, untried=True)
        values = np.where(np.isfinite(values), values, np.nan)
        row = np.arange(len(values))
        future = np.roll(values[row, self.chosen], -1)
        future[episodes.last] = np.where(episodes.censored, np.nan, 0)
        taken = values[row, episodes.action]
        return episodes.reward + self.schema.discount * future - taken, taken - np.nanmean(values, 1)

    @cached_property
    def favoured(self) -> np.ndarray:
        """(m,) with mean 0: higher where the forecast favours the logged action."""
        residual, lead = self.forecast
        sign = np.where(np.isnan(residual), np.nan, np.sign(lead))
        return sign - np.nansum(sign) / max(np.isfinite(sign).sum(), 1)

    def moments(self, values: np.ndarray, rows: np.ndarray | bool = True) -> np.ndarray:
        """(3, c) for `values` (m, c) with NaN for gaps: the mean, one unit's variance, and the units."""
        from scipy import sparse

        kept = np.flatnonzero(np.broadcast_to(rows, len(values)))
        known = ~np.isnan(values := values[kept])
        shape = self.group.max(initial=0) + 1, len(kept)
        member = sparse.csr_array((np.ones(len(kept)), (self.group[kept], np.arange(len(kept)))), shape)
        sums, counts = member @ np.where(known, values, 0.0), member @ known.astype(float)
        total, units = counts.sum(0).clip(1), (counts > 0).sum(0)
        mean = sums.sum(0) / total
        variance = (((sums - mean * counts) / total) ** 2).sum(0) * units**2 / (units - 1).clip(1)
        return np.stack([mean, variance, units])


@saveable("baseline")
@dataclass(frozen=True, eq=False)
class DriftReference:
    """Scales that were read off the training log, and its statistics on those scales."""

    edges: np.ndarray  # (d + k, 5) rounded quantiles of the context's features and the measurements
    shares: np.ndarray  # (steps, A) of the logged actions; the last step holds from then on
    bounds: np.ndarray  # (2,) to which TD residuals are clipped
    spread: float  # of the outcomes, by noise and by the actions' effects together
    ended: bool  # episodes that stopped early had all ended
    moments: dict[str, np.ndarray]  # what `describe` gave for the training log

    @classmethod
    def of(cls, schema: Schema, learned: ActionValues, episodes: Episodes) -> "DriftReference":
        ended = not episodes.censored.any() and bool((episodes.lengths < schema.space.horizon).any())
        rows = Sample.of_log(schema, learned, episodes, _CASES, _ROWS)
        assert rows.episodes is not None
        counts = np.zeros((1 if schema.ongoing else rows.obs.step.max() + 1, rows.bins[-1] + 1))
        np.add.at(counts, (rows.obs.step.clip(max=len(counts) - 1), rows.bins[rows.episodes.action]), 1)
        residuals, lead = rows.forecast
        bounds = np.nan_to_num(Tails.of_rows(rows.episodes, residuals[:, None]).range()[:, 0])
        spread = float(np.nanstd(np.append(residuals.clip(*bounds) + lead, 0))) or 1.0
        shares = counts / counts.sum(1, keepdims=True)
        scales = cls(_edges(rows), shares, bounds, spread, ended, {})
        return replace(scales, moments=scales.describe(rows))

    def describe(self, rows: Sample) -> dict[str, np.ndarray]:
        """The `Sample.moments` of each family of statistics. `taken` and `outcomes` need a log."""
        n_states, by_bin = len(rows.schema.space.states), np.eye(rows.bins[-1] + 1)[rows.bins]
        runs = min(n_states, _STATES)
        found = {
            "columns": self._columns(rows),
            "states": rows.moments(np.eye(runs)[rows.obs.state * runs // n_states], rows.opening),
            "chosen": rows.moments(by_bin[rows.chosen], rows.opening),
        }
        if rows.schema.measured.width and len(self.shares) > 1:
            found["gaps"] = self._gaps(rows)
        if rows.episodes is not None:
            found["taken"] = rows.moments(by_bin[rows.episodes.action] - self.usual(rows))
            found["outcomes"] = self._outcomes(rows, rows.bins[rows.episodes.action])
        return found

    def usual(self, rows: Sample) -> np.ndarray:
        """(m, A) the training log's shares of the actions at each row's step."""
        return self.shares.take(rows.obs.step, 0, mode="clip")

    @property
    def commonest(self) -> np.ndarray:
        """The actions whose outcomes are also tested one by one."""
        return np.argsort(-self.shares.sum(0), kind="stable")[:_ACTIONS]

    def check_saved(self, schema: Schema) -> None:
        width = len(schema.encoder.sources) + schema.measured.width
        bins = min(len(schema.space.actions), _BINS if schema.space.features else np.inf)
        if (len(self.edges), self.shares.shape[1]) != (width, bins):
            raise ValueError("its baseline does not match its columns and actions")

    def _below(self, rows: Sample, j: int) -> np.ndarray:
        """(m, 5) whether feature j is below each edge; a half on it, and NaN for a gap."""
        return (1 - np.sign(rows.features[:, j, None] - self.edges[j])) / 2

    def _columns(self, rows: Sample) -> np.ndarray:
        """(3, d + k, 6) the shares below each edge, and the share of gaps."""
        found = np.empty((3, len(self.edges), len(_QUANTILES) + 1))
        for j in range(len(self.edges)):
            below, fixed = self._below(rows, j), j < rows.obs.contexts.shape[1]
            counted = rows.opening | (rows.earliest & fixed)
            found[:, j] = rows.moments(np.c_[below, np.isnan(below[:, 0])], counted)
        return found

    def _gaps(self, rows: Sample) -> np.ndarray:
        """(3, later steps, 1 + commonest, k) the shares of gaps in the measurements.

        They are taken over all rows of a step, and then over those that follow each common action.
        """
        gaps, last = np.isnan(rows.obs.measurements) * 1.0, min(len(self.shares) - 1, _STEPS)
        measured = rows.schema.measured
        for name, steps in measured.unmeasured:
            gaps[np.isin(rows.obs.step, steps), measured.places[name]] = np.nan
        before = (
            np.full(len(gaps), -1) if rows.episodes is None else np.roll(rows.bins[rows.episodes.action], 1)
        )
        found = np.zeros((3, last, 1 + len(self.commonest), measured.width))
        for step in range(last):
            at = rows.obs.step.clip(max=last) == step + 1
            for i, after in enumerate([True, *(before == a for a in self.commonest)]):
                found[:, step, i] = rows.moments(gaps, at & after)
        return found

    def _outcomes(self, rows: Sample, action: np.ndarray) -> np.ndarray:
        """(3, 1 + commonest, 2 + features) residuals times: 1, `favoured`, and each feature's rank.

        They are taken over all rows, and then over those of each common action.
        """
        residual = rows.forecast[0]
        ranks = [
            np.nan_to_num(2 - 4 * self._below(rows, j).mean(1)) for j in range(len(self.edges))[:_FEATURES]
        ]
        factors = np.column_stack([np.ones(len(residual)), rows.favoured, *ranks])
        products = (residual.clip(*self.bounds) / self.spread)[:, None] * factors
        parts = [rows.moments(products), *(rows.moments(products, action == a) for a in self.commonest)]
        return np.stack(parts, axis=1)


def _edges(rows: Sample) -> np.ndarray:
    """(d + k, 5) rounded to between a hundredth and a tenth of their spread. An indicator's are a half.

    So are those of a column that too few cases have at their opening rows.
    """
    assert rows.episodes is not None
    edges = np.full((rows.features.shape[1], len(_QUANTILES)), 0.5)
    for j in np.flatnonzero(is_number(rows.schema)):
        values = np.where(rows.opening, rows.features[:, j], np.nan)
        if (tails := Tails.of_rows(rows.episodes, values[:, None])).cases[0] >= FEWEST_CASES:
            quantiles = np.nanquantile(values.clip(*tails.range()), _QUANTILES)
            digits = 1 - int(np.floor(np.log10(np.ptp(quantiles) or 10 * abs(quantiles[0]) or 1)))
            edges[j] = quantiles.round(digits)
    return edges
