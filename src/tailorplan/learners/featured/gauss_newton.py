"""Fit a `Response` by Gauss-Newton steps, choosing its effects afresh on each linearisation.

The choice is sparse Bayesian learning on groups (Tipping and Faul, 2003), with a spike and slabs: an effect
gets the one prior variance that shrinks it as much as averaging over them would.
"""

from collections import defaultdict
from copy import copy
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.linalg import block_diag

from tailorplan.learners.featured.effects import (
    CENTRE,
    CONSTANT,
    HEIGHT,
    JUMP,
    LEVEL,
    ROUGH,
    SHAPE,
    STEP,
    WAVE,
    Dictionary,
    Effect,
    Key,
    Slot,
)
from tailorplan.learners.featured.response import SHAPES, TALLEST, Curve, Response, shapes
from tailorplan.regression.regressor import Regression

NOISE_FLOOR = 1e-5  # of the outcome's variance
_SLABS = 4.0 ** np.arange(0.5, 8)  # an effect's prior variance, over its sampling variance
_PROPOSED, _SWEEPS, _UNLIKELY = 14, 2, 0.04
_WIDEST = {LEVEL: 10.0, CENTRE: 2.0, HEIGHT: 0.3, SHAPE: 30.0}  # prior variances
_SPREADS, _OFFSETS = (-1.0, -0.5, 0.2, 0.5, 0.8, 1.2, 2.0), (-1.0, -0.4, 0.0, 0.4, 1.0)  # of a first centre
_START_ROWS = 1500


@dataclass(frozen=True, eq=False)
class Fitted:
    response: Response
    residual: np.ndarray  # (m,)
    leverage: np.ndarray  # (m,)


class GaussNewton:
    """For outcomes y (m,) of variance about 1, and weights (m,) of mean 1. It starts with no curve."""

    def __init__(self, dictionary: Dictionary, y: np.ndarray, weight: np.ndarray) -> None:
        self.dictionary, self.y, self.weight = dictionary, y, weight
        self.effects = [dictionary.effect(Key(Slot(LEVEL), CONSTANT))]
        self.feature: int | None = None  # the curve's, among all inputs
        self.freedom = 0.0

    def with_curve(self, features: list[int]) -> "GaussNewton":
        """A copy that has a curve along the best of these inputs of the action.

        Near a peak the slope in an input is proportional to the centre, so multiples of that slope are tried.
        """
        dictionary, some = self.dictionary, slice(None, None, -(-len(self.y) // _START_ROWS))
        root, starts = np.sqrt(self.weight[some]), []
        for j in features:
            slope = [
                dictionary.effect(each.key._replace(slot=Slot(CENTRE)))
                for each in self.effects
                if each.key.slot.times == j
            ]
            for new, old in zip(
                slope, (each for each in self.effects if each.key.slot.times == j), strict=True
            ):
                new.z, new.variance, new.inclusion = old.z, _WIDEST[CENTRE], old.inclusion
            rest = [copy(each) for each in self.effects if j not in (each.key.slot.times, *each.key.inputs)]
            score, others = (self._sum(each)[some] for each in (slope, rest))
            spread = score.std() or np.inf
            known = np.column_stack([others, score / spread, (score / spread) ** 2])
            for multiple, offset in product(_SPREADS, _OFFSETS):
                curves = shapes(dictionary.inputs[some, j] - multiple * score / spread - offset)[0]
                design, target = np.hstack([known, curves]) * root[:, None], self.y[some] * root
                found = np.linalg.solve(design.T @ design + 0.1 * np.eye(design.shape[1]), target @ design)
                starts.append(
                    (
                        np.sum((target - design @ found) ** 2),
                        j,
                        slope,
                        rest,
                        multiple / spread,
                        offset,
                        found[-SHAPES:],
                    )
                )
        _, feature, slope, rest, multiple, offset, weights = min(starts, key=lambda each: each[0])
        started, centre = copy(self), dictionary.effect(Key(Slot(CENTRE), CONSTANT))
        centre.z, rest[0].z = np.array([offset]), rest[0].z + weights[0]
        for each in slope:
            each.z = each.z * multiple
        curve = [dictionary.effect(Key(Slot(SHAPE), CONSTANT, (), k)) for k in range(SHAPES)]
        for each, weight in zip(curve[1:], weights[1:], strict=True):
            each.z, each.variance = np.array([weight]), weight**2
        started.feature, started.effects = feature, [*rest, centre, *curve, *slope]
        return started

    def step(self, slots: list[Slot]) -> None:
        """Propose effects for these slots, weigh all, and move towards the linearised posterior's mean."""
        values, gates, curves = self._linearised()
        residual = self.y - values
        precision = self.weight / (noise := self._noise(residual))
        self.effects += self._proposed(slots, gates, precision, residual)
        z = np.concatenate([each.z for each in self.effects])
        columns = self._jacobian(gates, curves, np.sqrt(precision))
        columns[:, -1] = np.sqrt(precision) * residual + columns[:, :-1] @ z
        gram = columns.T @ columns
        self._weigh(gram, noise)
        root = self._root(gram[:-1, :-1])
        change, self.freedom = (
            root @ (root.T @ gram[-1, :-1]) - z,
            float(np.sum(root * (gram[:-1, :-1] @ root))),
        )
        foreseen = np.sum((columns @ np.append(z + change, -1)) ** 2)
        enough = max(foreseen, precision @ residual**2) + 2
        for length in (1.0, 0.5, 0.25, 0.1):
            for each, places in zip(self.effects, self._places(), strict=True):
                each.z = (z + length * change)[places]
            if precision @ (self.y - self._linearised()[0]) ** 2 <= enough:
                break
        self.effects = [
            each
            for each in self.effects
            if each.variance or each.key.kind == CONSTANT or (length < 1 and each.z.any())
        ]

    def fitted(self) -> Fitted:
        """The response so far, with Laplace's approximation to its posterior."""
        values, gates, curves = self._linearised()
        jacobian = self._jacobian(gates, curves, np.sqrt(self.weight / self._noise(self.y - values)))[:, :-1]
        root, places = self._root(jacobian.T @ jacobian), self._places()
        fits, roots = [], []
        for part in (LEVEL, CENTRE, HEIGHT, SHAPE):
            own = [k for k, each in enumerate(self.effects) if each.key.slot.part == part]
            fit, loadings = _joined([self.effects[k] for k in own], merge=part != SHAPE)
            fits.append(fit)
            roots.append(loadings @ np.vstack([root[:0], *(root[places[k]] for k in own)]))
        curve = None
        if self.feature is not None:
            distance = self.dictionary.inputs[:, self.feature] - self._part(CENTRE)
            reach = float(np.floor(distance.min() * 4) / 4), float(np.ceil(distance.max() * 4) / 4)
            curve = Curve(
                self.feature - self.dictionary.width,
                fits[CENTRE],
                fits[HEIGHT],
                fits[SHAPE].coefficients,
                reach,
            )
        response = Response(fits[LEVEL], curve, np.vstack(roots)[:, root.any(0)].astype(np.float32))
        whitened = root[:, root.any(0)].T @ jacobian.T
        return Fitted(response, self.y - values, np.einsum("ij,ij->j", whitened, whitened))

    def _sum(self, effects: list[Effect]) -> np.ndarray:
        return sum((each.basis @ each.z for each in effects), np.zeros(len(self.y)))

    def _part(self, part: int) -> np.ndarray:
        return self._sum([each for each in self.effects if each.key.slot.part == part])

    def _noise(self, residual: np.ndarray) -> float:
        return float(self.weight @ residual**2 / max(len(residual) - self.freedom, 1) + NOISE_FLOOR)

    def _places(self) -> list[slice]:
        ends = np.cumsum([0, *(len(each.z) for each in self.effects)]).tolist()
        return list(map(slice, ends, ends[1:]))

    def _linearised(self) -> tuple[np.ndarray, list[np.ndarray], np.ndarray]:
        """The values (m,), their derivatives in the level, centre and height, and those in the shapes."""
        level = self._part(LEVEL)
        if self.feature is None:
            return level, [np.ones(len(level))], np.empty(0)
        weights = np.array([each.z[0] for each in self.effects if each.key.slot.part == SHAPE])
        values, slopes = shapes(self.dictionary.inputs[:, self.feature] - self._part(CENTRE))
        factor = np.exp(self._part(HEIGHT).clip(-TALLEST, TALLEST))
        curve = factor * (values @ weights)
        return (
            level + curve,
            [np.ones(len(level)), -factor * (slopes @ weights), curve],
            factor[:, None] * values,
        )

    def _jacobian(self, gates: list[np.ndarray], curves: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """(m, p + 1) with each row times its `scale`, and a last column left free for a target."""
        places, gates = self._places(), [gate * scale for gate in gates]
        found = np.empty((places[-1].stop + 1, len(scale)))
        for each, own in zip(self.effects, places, strict=True):
            if (part := each.key.slot.part) == SHAPE:
                found[own] = curves[:, each.key.number] * scale
            else:
                np.multiply(each.basis.T, gates[part], out=found[own])
        return found.T

    def _root(self, gram: np.ndarray) -> np.ndarray:
        """(p, p) times its transpose, the posterior covariance."""
        scale = np.sqrt(np.concatenate([np.full(len(each.z), each.variance) for each in self.effects]))
        return (
            scale[:, None]
            * np.linalg.inv(np.linalg.cholesky(scale[:, None] * gram * scale + np.eye(len(scale)))).T
        )

    def _found(self) -> dict[tuple[int, bool, int], float]:
        found: dict[tuple[int, bool, int], float] = defaultdict(float)
        for each in self.effects:
            found[_family(each.key)] += each.inclusion
        return found

    def _proposed(
        self, slots: list[Slot], gates: list[np.ndarray], precision: np.ndarray, residual: np.ndarray
    ) -> list[Effect]:
        dictionary, found, held = self.dictionary, self._found(), {each.key for each in self.effects}
        odds = {
            key: gain + dictionary.log_odds(key, found[_family(key)])
            for slot in slots
            for key, gain in dictionary.favoured(slot, gates[slot.part], precision, residual).items()
            if key not in held
        }
        # Beside a curve that already blurs it, a jump is far better than its raw score.
        curved = {(key.slot, key.inputs) for key in held if key.kind in (WAVE, ROUGH, STEP)}
        jumps = [key for key in odds if key.kind == JUMP and (key.slot, key.inputs) in curved]
        best = sorted(odds, key=lambda key: -odds[key])[:_PROPOSED]
        return [dictionary.effect(key) for key in dict.fromkeys(best + jumps)]

    def _weigh(self, gram: np.ndarray, noise: float) -> None:
        """Set each effect's variance and inclusion in turn. The last column of `gram` is the target's."""
        found = self._found()
        for _ in range(_SWEEPS):
            root = gram[:, :-1] @ self._root(gram[:-1, :-1])
            moments = gram - root @ root.T  # [effects, y]' K^-1 [effects, y]
            for each, own in zip(self.effects, self._places(), strict=True):
                seen, axes = np.linalg.eigh(moments[own, own])
                seen, key = seen.clip(0), each.key
                lift = 1 / (1 - each.variance * seen).clip(1e-9)  # takes its own prior out
                s, q = seen * lift, moments[-1, own] @ axes * lift
                others = max(found[_family(key)] - each.inclusion, 0)
                variance, inclusion = _WIDEST[key.slot.part], 1.0
                if key.kind != CONSTANT or key.slot.part == SHAPE:
                    variance, inclusion = _shrinkage(s, q, self.dictionary.log_odds(key, others), variance)
                added = variance - each.variance
                columns = moments[:, own] @ axes
                moments -= (columns * (added / (1 + added * seen).clip(1e-9))) @ columns.T
                each.variance, each.inclusion, found[_family(key)] = variance, inclusion, others + inclusion


def _family(key: Key) -> tuple[int, bool, int]:
    return key.slot.part, key.slot.times >= 0, key.kind


def _shrinkage(s: np.ndarray, q: np.ndarray, log_odds: float, widest: float) -> tuple[float, float]:
    """An effect's variance and inclusion, from the precisions and scores (k,) of its components."""
    size = s.sum() + 1e-9
    variances = np.minimum(_SLABS / size, widest)
    signal = variances[:, None] * s
    evidence = (
        (variances[:, None] * q**2 / (1 + signal) - np.log1p(signal)).sum(1) / 2
        + log_odds
        - np.log(len(_SLABS))
    )
    top = max(evidence.max(), 0)
    posterior = np.exp(evidence - top)
    posterior /= posterior.sum() + np.exp(-top)
    if posterior.sum() < _UNLIKELY:
        return 0.0, 0.0
    typical = size / len(s)
    kept = posterior @ (variances * typical / (1 + variances * typical))
    return float(min(kept / max(1 - kept, 1e-9) / typical, widest)), float(posterior.sum())


def _joined(effects: list[Effect], merge: bool) -> tuple[Regression, np.ndarray]:
    """Their sum, with like terms merged, and the matrix that gives its coefficients from their z."""
    if not effects:
        return Regression(np.empty((0, 3), np.int64), np.empty((0, 3, 4), np.float32), np.empty(0)), np.empty(
            (0, 0)
        )
    source, shape = (
        np.concatenate([getattr(each.terms, name) for each in effects]) for name in ("source", "shape")
    )
    loadings = block_diag(*(each.loadings for each in effects))
    if merge:
        _, first, same = np.unique(
            np.c_[source, shape.reshape(len(shape), -1)], axis=0, return_index=True, return_inverse=True
        )
        source, shape, loadings = source[first], shape[first], np.eye(len(first))[same.ravel()].T @ loadings
    return Regression(source, shape, loadings @ np.concatenate([each.z for each in effects])), loadings
