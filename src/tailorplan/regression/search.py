"""Grow a pool of terms round by round, and average over the models that it holds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.regression import averaging
from tailorplan.regression.basis import ORDER
from tailorplan.regression.proposals import Pool, Proposals

_BURN_IN, _SWEEPS = 3, 30
_FAINT_SLABS = (8.0, 150.0)  # a coefficient's prior variance, over its sampling variance
_WIDE_SLAB = (600.0, 3e5)  # any wider, and taking a term out again would lose too many digits
# In log odds or the outcome's variance, so that a term on few rows stays modest.
_WIDEST = (0.0, 1.0, 9.0, 100.0)
_NOISE_FLOOR = 2e-5  # of the outcome's variance
_SIGNIFICANT = 12.0  # the squared z-score at which a term starts to raise its inputs' prior
_SURE = 12.0  # log odds
_PATIENT_ROWS = 12_000  # up to which a round that gains nothing gets a second try


@dataclass(frozen=True, eq=False)
class Task:
    """What is fitted, and under which loss. See `fit_regression`."""

    y: np.ndarray
    weight: np.ndarray  # with mean 1
    logistic: bool
    gated: bool  # there is no intercept
    repeats: float
    leeway: float

    @cached_property
    def constant(self) -> float:
        """The best fit with no term."""
        total, rows = float(self.weight @ self.y) * (not self.gated), len(self.y)
        if self.logistic:
            return float(np.log((total + 0.05) / (rows - total + 0.05)))
        return total / max(rows, 1)

    @cached_property
    def spread(self) -> float:
        return float(np.sqrt(self.weight @ (self.y - self.constant) ** 2 / len(self.y)))

    @property
    def rare(self) -> np.ndarray | None:
        """The rows of the rarer class, if there are classes and it is far rarer."""
        rows = np.flatnonzero((self.y > 0.5) == (self.constant < 0))
        return rows if self.logistic and 0 < len(rows) < len(self.y) / 8 else None

    @cached_property
    def floor(self) -> float:
        """What is added to the noise's variance."""
        return 0.0 if self.logistic else self.leeway + _NOISE_FLOOR * self.spread**2

    def noise(self, fitted: np.ndarray) -> float:
        """The variance of a residual of weight 1."""
        if self.logistic:
            return 1.0
        return float(self.weight @ (self.y - fitted) ** 2 / len(fitted) + self.floor)

    def loss(self, fitted: np.ndarray) -> float:
        """The negative log-likelihood, less a constant."""
        if not self.logistic:
            return len(fitted) / self.repeats / 2 * np.log(self.noise(fitted))
        softplus = np.maximum(fitted, 0) + np.log1p(np.exp(-np.abs(fitted)))
        return float(self.weight @ (softplus - fitted * self.y)) / self.repeats

    def linearised(self, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows' weights and residuals for a step of least squares."""
        if not self.logistic:
            return self.weight / self.repeats, self.y - fitted
        probability = 1 / (1 + np.exp(-fitted.clip(-_SURE, _SURE)))
        # The quadratic's gain is capped at the row's deviance, or one misclassified row could add a term.
        deviance = -2 * np.log(1 - np.abs(self.y - probability)) + 1e-12
        least = np.maximum((self.y - probability) ** 2 / deviance, 1e-4 * self.y.var())
        curvature = np.maximum(probability * (1 - probability), least)
        return self.weight * curvature / self.repeats, (self.y - probability) / curvature


class Search:
    """The pool of terms, and their averaged fit so far. It may go on from an `earlier` one, on other rows."""

    def __init__(self, task: Task, proposals: Proposals, earlier: "Search | None" = None) -> None:
        self.task, self.proposals = task, proposals
        empty = Pool(np.empty((0, ORDER), np.int64), np.empty(0, np.int64), *np.empty((3, 0)))
        self.pool: Pool = earlier.pool if earlier else empty
        self.intercept: float = earlier.intercept if earlier else task.constant
        terms = self.pool.mean.astype(np.float32) @ proposals.design(self.pool.terms)
        self.fitted = self.intercept + terms.astype(float)
        self.loss = task.loss(self.fitted)

    def run(self, rounds: int) -> "Search":
        """Improve until that no longer pays."""
        idle, task = 0, self.task
        worthwhile = max(4.0, 1e-3 * len(task.y) / task.repeats * (not task.logistic))
        for _ in range(rounds + task.logistic):
            idle = 0 if self._improve() > worthwhile else idle + 1
            if idle > (len(self.pool.terms) > 3 and len(task.y) < _PATIENT_ROWS):
                break
        return self

    def condensed(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The averaged fit, projected onto as few terms as carry it: terms, coefficients and intercept."""
        pool, gram = self.pool, self._gram
        kept = averaging.condense(gram, pool.mean, pool.included + 0.02, 0.5 * self.task.noise(self.fitted))
        inner = gram[np.ix_(kept, kept)]
        mean = np.linalg.solve(inner + 1e-7 * np.diag(np.diag(inner)), gram[kept] @ pool.mean)
        intercept = float(self.intercept + pool.mean @ self._centre - mean @ self._centre[kept])
        return pool.terms[kept], mean, intercept

    def _improve(self) -> float:
        """One round. Return what the log-likelihood gained."""
        task, proposals, before = self.task, self.proposals, self.loss
        (weight, residual), noise = task.linearised(self.fitted), task.noise(self.fitted)
        pool = self.pool.joined(proposals.screened(self.pool, weight, residual / np.sqrt(noise)))
        design = proposals.design(pool.terms)
        gram, centre, level = self._moments(design, self.fitted + residual, weight)
        size = np.diag(gram)[:-1] + 1e-9 * weight.sum()
        wide = 9 * weight.sum() if task.logistic else gram[-1, -1] / noise / 3
        slabs = np.array([0, *_FAINT_SLABS, np.clip(wide, *_WIDE_SLAB)])
        widths = np.minimum(
            slabs / size[:, None], np.array(_WIDEST) * (1 if task.logistic else task.spread**2 / noise)
        )
        log_odds = proposals.log_odds(self.pool, pool.terms, pool.effective) - np.log(len(slabs) - 1)
        rows = 0.0 if task.logistic else len(weight) / task.repeats
        uniforms = proposals.rng.random((_BURN_IN + _SWEEPS, 2, len(size)))
        variances, means = averaging.sample(gram, widths, log_odds, pool.slab, rows, uniforms)
        mean, included = means[_BURN_IN:].mean(0), (variances[_BURN_IN:] > 0).mean(0)
        kept = (included > 0.04) | (mean**2 * size > 0.1 * noise)
        mean *= kept
        intercept = level - mean @ centre
        fitted = intercept + mean.astype(np.float32) @ design
        loss = task.loss(fitted)
        for _ in range(4 * task.logistic):  # Newton's step may overshoot
            if loss > before + 5:
                mean, intercept = (mean + pool.mean) / 2, (intercept + self.intercept) / 2
                fitted, kept = (fitted + self.fitted) / 2, mean != 0
                loss = task.loss(fitted)
        effective = included * -np.expm1(-(mean**2) * size / noise / _SIGNIFICANT)
        self.pool = Pool(pool.terms[kept], pool.slab[kept], mean[kept], included[kept], effective[kept])
        self.intercept, self.fitted, self.loss = intercept, fitted, loss
        self._centre, self._gram = centre[kept], gram[:-1, :-1][np.ix_(kept, kept)]
        return before - loss

    def _moments(
        self, design: np.ndarray, target: np.ndarray, weight: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.float64]:
        """The Gram matrix of the terms and the target, and the means that were taken from them."""
        share, root = weight / weight.sum() * (not self.task.gated), np.sqrt(weight)
        centre, level = (design @ share.astype(np.float32)).astype(float), share @ target
        gram = np.zeros((len(design) + 1,) * 2)
        for first in range(0, len(target), 1024):  # single precision would leave it indefinite
            some = slice(first, first + 1024)
            block = np.empty((len(gram), len(root[some])))
            np.subtract(design[:, some], centre[:, None], out=block[:-1])
            block[-1] = target[some] - level
            block *= root[some]
            gram += block @ block.T
        gram[np.diag_indices(len(gram))] *= 1 + 1e-7
        gram[-1, -1] += self.task.floor * weight.sum()
        return gram, centre, level
