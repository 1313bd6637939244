"""Our regressor: a Bayesian average of sparse sums of lines, hinges and their products.

It follows Bayesian MARS (Denison, Mallick and Smith, 1998). Each round screens new terms against the
residuals, and averages over the pool. An input that is in use makes further terms in it more likely, as in
Linero's (2018) sparse trees. There is nothing to tune, and an input that does not matter drops out.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailorplan.data.tags import saveable
from tailorplan.regression.basis import ORDER, Ramps, combine
from tailorplan.regression.proposals import Proposals, alone
from tailorplan.regression.ridge import dense_effects
from tailorplan.regression.search import Search, Task
from tailorplan.regression.updating import newton_step

_SAMPLE_ROWS = 60_000  # on which terms are chosen
_SAMPLE_NUMBERS = 12_000_000  # in those rows
_SEARCH_ROWS = 6_000  # for the first rounds
_SHORT_TABLE = 9_000  # rows that are all used from the first round
_ROUNDS = 10
_ROUNDS_FOR_ALL = 4  # rounds on those rows, for each one that follows on all


@saveable("regression")
@dataclass(frozen=True, eq=False)
class Regression:
    """`intercept + Σ coefficient * term`, where a term is a product of ramps (see `Ramps`)."""

    source: np.ndarray  # (p, ORDER) each ramp's input
    shape: np.ndarray  # (p, ORDER, 4)
    coefficients: np.ndarray  # (p,)
    intercept: float = 0.0

    def predict(self, x: np.ndarray) -> np.ndarray:
        """(n,) for rows (n, f): the mean, or under the logistic loss its log odds."""
        x = np.asarray(x, np.float32)
        if self.source.max(initial=-1) >= x.shape[1] or self.source.min(initial=0) < 0:
            raise ValueError("a regression reads an input that is not there")
        return self.intercept + combine(np.ascontiguousarray(x), self.source, self.shape, self.coefficients)

    @property
    def inputs(self) -> np.ndarray:
        """The inputs that it reads."""
        return np.unique(self.source[self.shape[..., 0] < self.shape[..., 1]])

    def only(self, terms: np.ndarray) -> "Regression":
        """The sum of the terms picked by a mask."""
        return Regression(self.source[terms], self.shape[terms], self.coefficients[terms])

    def holding(self, held: int, value: float) -> "Regression":
        """The same with one input held at a value, so that it is no longer read."""
        reads = (self.source == held) & (self.shape[..., 0] < self.shape[..., 1])
        low, high, anchor, scale = np.moveaxis(self.shape, -1, 0)
        factor = np.where(reads, (np.clip(value, low, high) - anchor) * scale, 1).prod(1)
        return Regression(
            self.source * ~reads,
            np.where(reads[..., None], 0, self.shape),
            self.coefficients * factor,
            self.intercept,
        )

    @classmethod
    def from_saved(cls, fields: dict[str, Any], **options: Any) -> "Regression":
        """Refuse arrays that would send a kernel out of bounds."""
        fit = cls(**fields)
        size = len(fit.coefficients)
        if (fit.source.shape, fit.shape.shape) != ((size, ORDER), (size, ORDER, 4)):
            raise ValueError("a regression's arrays do not fit together")
        return fit


def fit_regression(
    x: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray | None = None,
    *,
    logistic: bool = False,
    relevance: np.ndarray | None = None,
    gates: np.ndarray | None = None,
    dense: tuple[np.ndarray, np.ndarray] | None = None,
    repeats: float = 1.0,
    leeway: float = 0.0,
    rounds: int = _ROUNDS,
    seed: int = 0,
) -> Regression:
    """Fit y (n,) from finite inputs x (n, f) on any scale. In a long table, a sample chooses the terms.

    weight (n,): each row's precision or sampling weight, on any scale; 0 leaves a row out.
    logistic: y lies from 0 to 1, and the fit is of its log odds.
    relevance (f,): how likely each input is to matter, on any scale; 0 leaves one out.
    gates (f,) bool: every term is one of these inputs, as it is, times a function of the others.
    dense: inputs that may each have a slight linear effect, and inputs that may change all those effects.
    repeats: how many rows are worth one independent one.
    leeway: noise to allow for beyond what the rows show, as a variance at the mean weight.
    rounds: the most rounds of search; fewer give a quicker and plainer fit, and under 4 read only the sample.
    """
    rng, weight = np.random.default_rng(seed), np.ones(len(y)) if weight is None else weight
    relevance = np.ones(x.shape[1]) if relevance is None else relevance
    rows = every = np.flatnonzero(weight)
    inputs, all_weights = np.flatnonzero(relevance), weight[every]
    affordable = _SAMPLE_NUMBERS // max(len(inputs), 1) if rounds >= _ROUNDS_FOR_ALL else 0
    if len(rows) > (most := int(np.clip(affordable, _SHORT_TABLE, _SAMPLE_ROWS))):
        rows = np.sort(rng.choice(rows, most, replace=False))
    weight = weight[rows] * len(rows) / max(weight[rows].sum(), 1e-300)
    task = Task(np.asarray(y[rows], float), weight, logistic, gates is not None, repeats, leeway)
    if len(rows) < 4 or not len(inputs) or np.ptp(task.y) == 0:
        return Regression(
            np.empty((0, ORDER), np.int64), np.empty((0, ORDER, 4), np.float32), np.empty(0), task.constant
        )

    columns = np.ascontiguousarray(np.asarray(x, np.float32)[rows].T[inputs])
    gated = np.zeros(len(inputs), bool) if gates is None else gates[inputs]
    ramps = Ramps.of(columns, gated, task.rare)

    def searched(some: np.ndarray | slice, rounds: int, earlier: Search | None = None) -> Search:
        proposals = Proposals(ramps, np.ascontiguousarray(columns[:, some]), relevance[inputs], gated, rng)
        return Search(replace(task, y=task.y[some], weight=weight[some]), proposals, earlier).run(rounds)

    if len(rows) > _SHORT_TABLE:
        sketch = searched(rng.permutation(len(rows))[:_SEARCH_ROWS], rounds)
        search = searched(slice(None), rounds // _ROUNDS_FOR_ALL, sketch)
    else:
        search = searched(slice(None), rounds)
    terms, coefficients, intercept = search.condensed()
    chosen = slice(len(terms))
    if dense is not None:
        plain = np.flatnonzero(ramps.plainest)
        lines, factors = (plain[np.isin(inputs[ramps.source[plain]], each)] for each in dense)
        factors = factors if task.gated else np.append(0, factors)
        fitted = intercept + coefficients @ ramps.design(columns, terms)
        values = [ramps.design(columns, alone(each)) for each in (lines, factors)]
        for k, means in dense_effects(task, fitted, *values):
            family = alone(lines)
            family[:, -2] = factors[k]
            terms, coefficients = np.vstack([terms, family]), np.append(coefficients, means)
    fit = Regression(inputs[ramps.source[terms]], ramps.shape[terms], coefficients, intercept)
    if len(rows) == len(every) or not affordable:
        return fit
    task = replace(task, y=np.asarray(y[every], float), weight=all_weights / all_weights.mean())
    fitted, unseen = fit.predict(x)[every], ~np.isin(every, rows)
    step, shift = newton_step(x, every, task, fitted, unseen, fit.source[chosen], fit.shape[chosen])
    coefficients[chosen] += step
    return replace(fit, coefficients=coefficients, intercept=intercept + shift)
