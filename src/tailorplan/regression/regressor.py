"""Our regressor: a Bayesian average of sparse sums of lines, hinges and their products.

It follows Bayesian MARS (Denison, Mallick and Smith, 1998). Each round screens new terms against the
residuals, and averages over the pool. An input that is in use makes further terms in it more likely, as in
Linero's (2018) sparse trees. There is nothing to tune, and an input that does not matter drops out.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.tags import saveable
from tailorplan.regression import averaging
from tailorplan.regression.basis import ORDER, Ramps, combine

_MOST_ROWS = 60_000
_SEARCH_ROWS = 6_000  # for the first rounds
_MOST_NUMBERS = 12_000_000  # in the rows that are used
_ROUNDS = 10
_BURN_IN, _SWEEPS = 3, 30
_NEWCOMERS, _SIBLINGS, _PARENTS, _BUSY_INPUTS = 56, 24, 40, 10
_EXPECTED = np.array([0.0, 4.0, 4.0, 1.0])  # terms of each order, before any is found
_ARRANGEMENTS = np.array([1, 1, 2, 6])
_CONCENTRATION = 8.0  # terms' worth of belief in the given relevance
_FAINT_SLABS = (8.0, 150.0)  # a coefficient's prior variance, over its sampling variance
_WIDE_SLAB = (600.0, 3e5)  # any wider, and taking a term out again would lose too many digits
_NOISE_FLOOR = 2e-5  # of the outcome's variance
_SURE = 12.0  # log odds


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
        shapes = (fit.source.shape, fit.shape.shape)
        if shapes != ((size, ORDER), (size, ORDER, 4)):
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
    repeats: float = 1.0,
    leeway: float = 0.0,
    rounds: int = _ROUNDS,
    seed: int = 0,
) -> Regression:
    """Fit y (n,) from finite inputs x (n, f) on any scale. A long table is sampled.

    weight (n,): each row's precision or sampling weight, on any scale; 0 leaves a row out.
    logistic: y lies from 0 to 1, and the fit is of its log odds.
    relevance (f,): how likely each input is to matter, on any scale; 0 leaves one out.
    gates (f,) bool: every term is one of these inputs, as it is, times a function of the others.
    repeats: how many rows are worth one independent one.
    leeway: noise to allow for beyond what the rows show, as a variance at the mean weight.
    rounds: the most rounds of search; fewer give a quicker and plainer fit.
    """
    rng = np.random.default_rng(seed)
    relevance = np.ones(x.shape[1]) if relevance is None else relevance
    rows, inputs = np.flatnonzero(np.ones(len(y)) if weight is None else weight), np.flatnonzero(relevance)
    if len(rows) > (most := int(np.clip(_MOST_NUMBERS // max(len(inputs), 1), 5_000, _MOST_ROWS))):
        rows = np.sort(rng.choice(rows, most, replace=False))
    y, weight = (
        np.asarray(y[rows], float),
        np.ones(len(rows)) if weight is None else weight[rows] / weight[rows].mean(),
    )
    mean = float(weight @ y / len(y)) if len(y) and gates is None else 0.0
    share = (mean * len(y) + 0.05) / (len(y) + 0.1)
    start = float(np.log(share / (1 - share))) if logistic else mean
    if len(y) < 4 or not len(inputs) or np.ptp(y) == 0:
        return Regression(
            np.empty((0, ORDER), np.int64), np.empty((0, ORDER, 4), np.float32), np.empty(0), start
        )
    columns = np.ascontiguousarray(np.asarray(x, np.float32)[rows].T[inputs])
    gated = np.zeros(len(inputs), bool) if gates is None else gates[inputs]
    ramps, settings = Ramps.of(columns, gated), (logistic, relevance[inputs], gated, repeats, leeway, start, rng)
    some = rng.permutation(len(y))[:_SEARCH_ROWS] if len(y) > 1.5 * _SEARCH_ROWS else slice(None)
    search = _Search(ramps, np.ascontiguousarray(columns[:, some]), y[some], weight[some], *settings).run(
        rounds
    )
    if len(search.y) < len(y):
        search = _Search(ramps, columns, y, weight, *settings).after(search).run(-(-rounds // 4))
    return search.result(inputs)


class _Search:
    """The pool of terms, and their averaged fit so far."""

    def __init__(
        self,
        ramps: Ramps,
        columns: np.ndarray,
        y: np.ndarray,
        weight: np.ndarray,
        logistic: bool,
        relevance: np.ndarray,
        gates: np.ndarray,
        repeats: float,
        leeway: float,
        start: float,
        rng: np.random.Generator,
    ) -> None:
        self.columns, self.y, self.weight, self.logistic, self.rng = columns, y, weight, logistic, rng
        self.ramps, self.gated, self.repeats = ramps, bool(gates.any()), repeats
        self.is_gate = gates[self.ramps.source] & (np.arange(len(self.ramps.source)) > 0)
        # Gates compete only with each other, since every term has exactly one.
        self.gates, self.relevance = gates, relevance / np.bincount(gates, relevance)[gates.astype(int)]
        self.probes = np.flatnonzero(self.ramps.probe)
        self.probed = self.ramps.design(columns, _alone(self.probes))
        self.terms, self.slab = np.empty((0, ORDER), np.int64), np.empty(0, np.int64)
        self.mean, self.included = np.empty((2, 0))
        self.intercept, self.fitted = start, np.full(len(y), start)
        self.least_curvature = 0.01 * y.var()
        self.spread = float(np.sqrt(weight @ (y - start) ** 2 / len(y)))
        self.leeway = leeway + _NOISE_FLOOR * self.spread**2

    def after(self, earlier: "_Search") -> "_Search":
        """Start from a search on other rows."""
        self.terms, self.slab, self.mean, self.included = (
            earlier.terms,
            earlier.slab,
            earlier.mean,
            earlier.included,
        )
        self.intercept = earlier.intercept
        self.fitted = self.intercept + self.mean.astype(np.float32) @ self.ramps.design(
            self.columns, self.terms
        )
        return self

    def run(self, rounds: int) -> "_Search":
        """Improve until that no longer pays."""
        idle = 0
        for _ in range(rounds + self.logistic):
            idle = 0 if self._improve() else idle + 1
            if idle > (len(self.terms) > 3 and len(self.y) < 2 * _SEARCH_ROWS):
                break
        return self

    def _improve(self) -> bool:
        """One round. Return whether the fit gained more than chance would give."""
        weight, residual = self._linearised()
        before, fresh = self._loss(self.fitted), self._screened(weight, residual)
        terms = _distinct(np.vstack([self.terms, fresh]))
        new = len(terms) - len(self.terms)
        slab, old, included = (
            np.append(a, np.zeros(new, a.dtype)) for a in (self.slab, self.mean, self.included)
        )
        design, target = self.ramps.design(self.columns, terms), self.fitted + residual
        gram, centre, level = self._gram(design, target, weight)
        size = np.diag(gram)[:-1] + 1e-9 * weight.sum()
        noise = 1.0 if self.logistic else self._noise(residual)
        full = 9 * weight.sum() / self.repeats if self.logistic else gram[-1, -1] / noise / 3
        scales = np.array([0, *_FAINT_SLABS, np.clip(full, *_WIDE_SLAB)])
        # Rows that repeat each other weaken the evidence, as a smaller table with the same Gram matrix would.
        log_odds = self._log_odds(terms, included) - np.log(len(scales) - 1)
        rows = 0.0 if self.logistic else len(target) / self.repeats
        dice = self.rng.random((_BURN_IN + _SWEEPS, 2, len(terms)))
        variances, means = (
            a[_BURN_IN:] for a in averaging.sample(gram, scales / size[:, None], log_odds, slab, rows, dice)
        )
        mean, included = means.mean(0), (variances > 0).mean(0)
        intercept = level - mean @ centre
        fitted = intercept + mean.astype(np.float32) @ design
        for _ in range(4 * self.logistic):  # Newton's step may overshoot
            if self._loss(fitted) > before + 5:
                mean, intercept, fitted = (
                    (mean + old) / 2,
                    (intercept + self.intercept) / 2,
                    (fitted + self.fitted) / 2,
                )
        kept = (included > 0.04) | (np.abs(mean) * np.sqrt(size) > 0.3 * np.sqrt(noise))
        dropped = (mean * ~kept).astype(np.float32)
        intercept, fitted = intercept + dropped @ centre, fitted - dropped @ design + dropped @ centre
        self.terms, self.slab, self.mean, self.included = terms[kept], slab[kept], mean[kept], included[kept]
        self.intercept, self.fitted, self.centre = intercept, fitted, centre[kept]
        self.gram = gram[:-1, :-1][np.ix_(kept, kept)]
        return before - self._loss(fitted) > max(4.0, 1e-3 * len(target) / self.repeats * (not self.logistic))

    def result(self, inputs: np.ndarray) -> Regression:
        """The averaged fit, projected onto as few terms as carry it."""
        noise = 1.0 if self.logistic else self._noise(self.y - self.fitted)
        kept = averaging.condense(self.gram, self.mean, self.included + 0.02, 0.5 * noise)
        inner = self.gram[np.ix_(kept, kept)]
        projection = np.linalg.solve(inner + 1e-7 * np.diag(np.diag(inner)), self.gram[kept])
        mean, terms = projection @ self.mean, self.terms[kept]
        intercept = float(self.intercept + self.mean @ self.centre - mean @ self.centre[kept])
        source, shape = inputs[self.ramps.source[terms]], self.ramps.shape[terms]
        return Regression(source, shape, mean, intercept)

    def _noise(self, residual: np.ndarray) -> float:
        return float(self.weight @ residual**2 / len(residual) + self.leeway)

    def _loss(self, fitted: np.ndarray) -> float:
        """The negative log-likelihood, less a constant."""
        if self.logistic:
            softplus = np.maximum(fitted, 0) + np.log1p(np.exp(-np.abs(fitted)))
            return float(self.weight @ (softplus - fitted * self.y)) / self.repeats
        return len(fitted) / self.repeats / 2 * np.log(self._noise(self.y - fitted))

    def _linearised(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows' weights and residuals for a step of least squares."""
        if not self.logistic:
            return self.weight, self.y - self.fitted
        chance = 1 / (1 + np.exp(-self.fitted.clip(-_SURE, _SURE)))
        curvature = np.maximum(chance * (1 - chance), self.least_curvature * (np.abs(self.y - chance) + 0.01))
        return self.weight * curvature, (self.y - chance) / curvature

    def _gram(
        self, design: np.ndarray, target: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The Gram matrix of the terms and the target, and the means that were taken from them."""
        share = weight / weight.sum() * (not self.gated)
        centre, level = share.astype(np.float32) @ design.T, share @ target
        scaled = np.empty((len(design) + 1, len(target)), np.float32)
        np.subtract(design, centre[:, None], out=scaled[:-1])
        scaled[-1] = (target - level) / self.spread
        scaled *= np.sqrt(weight / self.repeats).astype(np.float32)
        gram = np.zeros((len(scaled), len(scaled)))
        for first in range(0, len(target), 2048):  # single precision would leave it indefinite
            block = scaled[:, first : first + 2048].astype(float)
            gram += block @ block.T
        gram[np.diag_indices(len(gram))] *= 1 + 1e-7
        gram[-1] *= self.spread
        gram[:, -1] *= self.spread
        gram[-1, -1] += self.leeway * weight.sum() / self.repeats
        return gram, centre.astype(float), float(level)

    def _usage(self) -> tuple[np.ndarray, np.ndarray]:
        """The expected number of terms that read each input (f,), and of each order."""
        real = self.terms > 0
        by_input = np.bincount(
            self.ramps.source[self.terms][real], np.repeat(self.included, real.sum(1)), len(self.columns)
        )
        return by_input, np.bincount(self._order(self.terms), self.included, ORDER + 1)

    def _order(self, terms: np.ndarray) -> np.ndarray:
        return (terms > 0).sum(-1)

    def _log_odds(self, terms: np.ndarray, own: np.ndarray | float = 0.0) -> np.ndarray:
        """The prior log odds of terms (p, ORDER), given the others. `own` is how far each is in already."""
        (by_input, by_order), source, order = self._usage(), self.ramps.source[terms], self._order(terms)
        total = np.bincount(self.gates, by_input, 2)[self.gates[source].astype(int)]
        times = (source[:, :, None] == source[:, None]) & (terms > 0)[:, None]
        others = (by_input[source] - np.reshape(own, (-1, 1)) * times.sum(2)).clip(0)
        chance = (_CONCENTRATION * self.relevance[source] + others) / (_CONCENTRATION + total)
        chance = np.where(terms > 0, chance * self.ramps.share[terms], 1).prod(1)
        expected = _EXPECTED[order] + (by_order[order] - own).clip(0) / 2
        return np.log(chance * expected * _ARRANGEMENTS[order - self.gated])

    def _screened(self, weight: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """New terms worth a trial: those that the residuals favour, and other shapes of the terms in use."""
        ramps, usage = self.ramps, self._usage()[0]
        busy = np.argsort(-usage, kind="stable")[: min(_BUSY_INPUTS, np.count_nonzero(usage > 0.3))]
        shapes = np.flatnonzero(np.isin(ramps.source, busy) & ~ramps.probe)
        shapes = shapes[shapes > 0]
        children, parents = np.append(self.probes, shapes), self._parents(usage)
        above = ramps.design(self.columns, parents)
        below = [self.probed, ramps.design(self.columns, _alone(shapes))]
        pull = above * (weight * residual / self.spread).astype(np.float32)
        some = slice(None, None, -(-len(weight) // 1500))
        light, sample = weight[some].astype(np.float32), np.vstack([each[:, some] for each in below])
        mass = above[:, some] * light
        sizes = (mass * above[:, some]) @ (sample * sample).T - (mass @ sample.T) ** 2 / light.sum() * (
            not self.gated
        )
        sizes = (sizes + 1e-3 * light.mean()) * len(weight) / len(light)
        noise = 1.0 if self.logistic else self._noise(residual)
        gain = (
            np.hstack([pull @ each.T for each in below]) ** 2
            / sizes
            * (self.spread**2 / noise / self.repeats)
        )

        terms = np.repeat(parents[:, None], len(children), 1)
        terms[..., 0] = children  # a parent's first place is free
        valid = self.is_gate[terms].sum(-1) == self.gated
        best = np.argsort(-(gain * valid), axis=None)[: 12 * _NEWCOMERS]
        best = best[valid.ravel()[best]]
        terms, gain = np.sort(terms.reshape(-1, ORDER)[best], axis=1), gain.ravel()[best]
        # A term that overlaps those in use is better than its raw score, so the prior counts for less here.
        terms = terms[np.argsort(-(gain + self._log_odds(terms)), kind="stable")]
        terms = _distinct(terms, np.sort(np.where(terms > 0, ramps.source[terms], -1), axis=1))[:_NEWCOMERS]
        likeliest = self.probes[ramps.plainest[self.probes] & (self.is_gate[self.probes] == self.gated)]
        likeliest = likeliest[
            np.argsort(-(self.relevance + usage)[ramps.source[likeliest]], kind="stable")[:12]
        ]
        return np.vstack([terms, _alone(likeliest), self._siblings()])

    def _parents(self, usage: np.ndarray) -> np.ndarray:
        """Terms with a free first place: the constant, those in use, their parts, and likely inputs."""
        held = self.terms[np.argsort(-self.included, kind="stable")][: np.count_nonzero(self.included > 0.3)]
        parts = [np.sort(np.where(np.arange(ORDER) == k, 0, held), axis=1) for k in range(ORDER)]
        own = _distinct(np.vstack([np.zeros((1, ORDER), np.int64), *parts]))
        plain = np.flatnonzero(self.ramps.plainest)
        promise = (self.relevance + 0.05 * usage)[self.ramps.source[plain]] * self.rng.uniform(
            0.3, 1, len(plain)
        )
        own = own[np.append(0, 1 + self.rng.permutation(len(own) - 1))[: _PARENTS * 2 // 3]]
        return _distinct(np.vstack([own, _alone(plain[np.argsort(-promise)])]))[:_PARENTS]

    def _siblings(self) -> np.ndarray:
        """Terms in use, each with one ramp changed for another of the same input, or left out."""
        if not len(held := self.terms[self.included > 0.3]):
            return held
        terms = held[self.rng.integers(len(held), size=_SIBLINGS)]
        at = np.arange(_SIBLINGS), ORDER - 1 - self.rng.integers(self._order(terms))
        source = self.ramps.source[terms[at]]
        first, end = (1 + np.searchsorted(self.ramps.source[1:], source, side) for side in ("left", "right"))
        terms[at] = self.rng.integers(first, end) * (self.rng.random(_SIBLINGS) > 0.2)
        return np.sort(terms[terms.any(1) & (self.is_gate[terms].sum(1) == self.gated)], axis=1)


def _alone(ramps: np.ndarray) -> np.ndarray:
    terms = np.zeros((len(ramps), ORDER), np.int64)
    terms[:, -1] = ramps
    return terms


def _distinct(terms: np.ndarray, by: np.ndarray | None = None) -> np.ndarray:
    """The first of each kind, in their order."""
    keys = ((terms if by is None else by) + 1) @ (2**20) ** np.arange(ORDER)
    return terms[np.sort(np.unique(keys, return_index=True)[1])]
