"""The effects that a response may be made of, and which of them the residuals favour.

An effect is a Gaussian process on one input (a line, a smooth or rough curve, a hinge, a step or a jump), or
the product of two lines. It belongs to a slot: the level, the slope in one of the action's inputs, or the
curve's centre or height.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tailorplan.data.sampling import scattered
from tailorplan.regression.basis import ORDER
from tailorplan.regression.factored import term_values
from tailorplan.regression.regressor import Regression

LEVEL, CENTRE, HEIGHT, SHAPE = range(4)
CONSTANT, LINE, BEND, WAVE, ROUGH, HINGE, STEP, JUMP, PAIR = range(9)
_EXPECTED = np.array(
    [1.0, 1.5, 0.7, 0.4, 0.2, 0.3, 0.3, 0.3, 0.5]
)  # effects of each kind in a slot, before any is found
_SEGMENTS, _CUTS, _SAMPLE = 14, 100, 4000
_LENGTHS = {BEND: 1.5, WAVE: 0.5}  # in the input's standard deviations
_FAINT = 0.004  # the share of a process's variance under which a component is left out
_PAIRS = 6  # proposed for a slot at a time


class Slot(NamedTuple):
    part: int
    times: int = -1  # the action's input that multiplies it, if any


class Key(NamedTuple):
    slot: Slot
    kind: int
    inputs: tuple[int, ...] = ()
    number: int = 0  # among those of its kind on these inputs


@dataclass(eq=False)
class Effect:
    """`terms @ loadings @ z`, where z (k,) has independent normal priors of one variance."""

    key: Key
    terms: Regression  # whose coefficients are not read
    loadings: np.ndarray  # (p, k)
    basis: np.ndarray  # (m, k) at the rows
    z: np.ndarray
    variance: float = 0.0
    inclusion: float = 0.0  # its posterior probability


class Dictionary:
    """For `inputs` (m, f + g): the row's, of which there are `width`, and then the action's."""

    def __init__(self, inputs: np.ndarray, width: int, relevance: np.ndarray) -> None:
        self.inputs, self.width = inputs, width
        sample = inputs[scattered(len(inputs), _SAMPLE)].astype(float)
        self.relevance = relevance * (np.ptp(sample, axis=0) > 0)
        self.used = np.flatnonzero(self.relevance).tolist()
        self._splines = {j: _Spline(j, sample[:, j]) for j in self.used}

    def effect(self, key: Key) -> Effect:
        if key.kind in (CONSTANT, LINE, PAIR):
            ramps, loadings = [[(j, self._splines[j].line) for j in key.inputs]], np.ones((1, 1))
        elif key.kind == JUMP:
            ramps, loadings = [[(j, self._splines[j].jumps[key.number]) for j in key.inputs]], np.ones((1, 1))
        else:
            spline = self._splines[key.inputs[0]]
            ramps, loadings = (
                [[(spline.input, each)] for each in spline.segments],
                spline.loadings[key.kind, key.number],
            )
        if (times := key.slot.times) >= 0:
            ramps = [[*each, (times, self._splines[times].line)] for each in ramps]
        terms = _terms(ramps)
        return Effect(
            key, terms, loadings, term_values(terms, self.inputs) @ loadings, np.zeros(loadings.shape[1])
        )

    def log_odds(self, key: Key, found: float) -> float:
        """Its prior, once this many others of its kind are in such slots: a beta-binomial's."""
        if key.kind == CONSTANT:
            return 0.0
        share, times = self.relevance / self.relevance.sum(), key.slot.times
        chance = np.prod(share[list(key.inputs)]) * len(key.inputs)
        chance /= {HINGE: _SEGMENTS, STEP: _SEGMENTS, JUMP: _CUTS}.get(key.kind, 1) * (
            1 if times < 0 else np.count_nonzero(share[self.width :])
        )
        return float(np.log(chance * (_EXPECTED[key.kind] + found)))

    def favoured(
        self, slot: Slot, gate: np.ndarray, weight: np.ndarray, residual: np.ndarray
    ) -> dict[Key, float]:
        """Each input's best effect of each kind, and the best pairs, with rough log Bayes factors.

        gate (m,): the derivative of the response in the slot. weight (m,): the rows' precisions.
        """
        if slot.times >= 0:
            gate = gate * self._lines[:, self.used.index(slot.times)]
        pull, size = (weight * gate * residual).astype(np.float32), weight @ gate**2 + 1e-12
        mass = weight * gate**2
        among = [j for j in self.used if j < self.width or slot == Slot(LEVEL)]
        found: dict[Key, float] = {}
        if not among:
            return found
        for j in among:
            spline = self._splines[j]
            for (kind, number), gain in spline.gains(pull @ self._segments[j], size).items():
                found[Key(slot, kind, (j,), number)] = gain
            if len(spline.jumps):
                scores, sizes = (
                    np.bincount(self._bins[j], each, len(spline.jumps) + 1).cumsum() for each in (pull, mass)
                )
                below = sizes[:-1] / size
                gains = (scores[:-1] - below * scores[-1]) ** 2 / (size * below * (1 - below) + 1e-9 * size)
                found[Key(slot, JUMP, (j,), int(gains.argmax()))] = float(gains.max() / 2 - 1.5)
        lines = self._lines[:, : len(among)]
        gains = ((lines.T * pull) @ lines) ** 2 / ((lines.T**2 * mass.astype(np.float32)) @ lines**2 + 1e-12)
        gains = np.triu(gains, 1)
        gains[:, np.array(among) >= self.width] *= (
            np.array(among)[:, None] >= self.width
        )  # the slopes have those
        for first, second in zip(
            *np.unravel_index(np.argsort(-gains, axis=None)[:_PAIRS], gains.shape), strict=True
        ):
            if gains[first, second] > 0:
                found[Key(slot, PAIR, (among[first], among[second]))] = float(gains[first, second] / 2 - 1.5)
        return found

    @cached_property
    def _lines(self) -> np.ndarray:
        return term_values(_terms([[(j, self._splines[j].line)] for j in self.used]), self.inputs).astype(
            np.float32
        )

    @cached_property
    def _bins(self) -> dict[int, np.ndarray]:
        return {j: np.searchsorted(each.jumps[:, 0], self.inputs[:, j]) for j, each in self._splines.items()}

    @cached_property
    def _segments(self) -> dict[int, np.ndarray]:
        return {j: each.design(self.inputs[:, j]).astype(np.float32) for j, each in self._splines.items()}


class _Spline:
    """One input's linear spline, as centred ramps. Knots are rounded, so that none is a case's own value."""

    def __init__(self, input: int, sample: np.ndarray) -> None:
        spread = sample.std()
        unit = 2.0 ** np.round(np.log2(spread)) / 16
        inner = np.round(np.quantile(sample, np.arange(1, _SEGMENTS) / _SEGMENTS) / unit) * unit
        ends = np.floor(sample.min() / unit / 4) * unit * 4, np.ceil(sample.max() / unit / 4) * unit * 4
        two_valued = len(np.unique(sample)) == 2
        knots = np.unique(ends if two_valued else np.append(ends, inner))
        means = sample[:, None].clip(knots[:-1], knots[1:]).mean(0)
        self.input, self.line = input, (*ends, sample.mean(), 1 / spread)
        self.segments = np.column_stack([knots[:-1], knots[1:], means, 1 / np.diff(knots)])
        cuts = np.unique(np.floor(np.quantile(sample, np.arange(2, _CUTS - 1) / _CUTS) / unit * 4)) * unit / 4
        above = (sample[:, None] > cuts + unit / 8).mean(0)
        cuts, above = (each[(above > 0) & (above < 1) & (not two_valued)] for each in (cuts, above))
        self.jumps = np.column_stack(
            [cuts, cuts + unit / 4, cuts + above * unit / 4, 4 / unit / np.sqrt(above * (1 - above))]
        )
        design, rises = self.design(sample), np.diff(knots) / spread
        gram, line = design.T @ design / len(sample), rises[:, None]
        roots = {(LINE, 0): line}
        if len(rises) > 1:
            off_line = np.eye(len(rises)) - line @ line.T @ gram / (rises @ gram @ rises)
            distances = (knots[:, None] - knots) / spread
            for kind, length in _LENGTHS.items():
                values, axes = np.linalg.eigh(np.exp(-((distances / length) ** 2) / 2))
                roots[kind, 0] = off_line @ np.diff(axes * np.sqrt(values.clip(0)), axis=0)
            roots[ROUGH, 0] = np.diag(np.sqrt(rises))
            for k, one in enumerate(np.eye(len(rises))):
                roots[STEP, k] = one[:, None]
            for k in range(2, len(rises) - 1, 2):
                later = (np.arange(len(rises)) >= k)[:, None]
                roots[HINGE, k], roots[HINGE, k + 1] = line * later, line * ~later
        self.loadings: dict[tuple[int, int], np.ndarray] = {}
        shares = []
        for name, root in roots.items():  # components that are uncorrelated, with variances that sum to 1
            values, axes = np.linalg.eigh(root.T @ gram @ root)
            if values.sum() > 1e-9:
                kept = values > _FAINT * values.sum()
                self.loadings[name] = root @ axes[:, kept] / np.sqrt(values.sum())
                shares.append(values[kept] / values.sum())
        self._all, self._shares = np.hstack(list(self.loadings.values())), np.concatenate(shares)
        self._starts = np.cumsum([0, *map(len, shares[:-1])])

    def design(self, values: np.ndarray) -> np.ndarray:
        low, high, anchor, scale = self.segments.T
        return (values[:, None].clip(low, high) - anchor) * scale

    def gains(self, scores: np.ndarray, size: float) -> dict[tuple[int, int], float]:
        """The log Bayes factor of the best effect of each kind, from the segments' scores."""
        variances = np.array([[8.0], [60.0], [1000.0]])
        signal = variances * self._shares
        each = (variances * (scores @ self._all) ** 2 / size / (1 + signal) - np.log1p(signal)) / 2
        gains = np.add.reduceat(each, self._starts, axis=1).max(0)
        best = {
            name[0]: (name, gain) for gain, name in sorted(zip(gains.tolist(), self.loadings, strict=True))
        }
        return dict(best.values())


def _terms(ramps: list[list[tuple]]) -> Regression:
    """From each term's ramps: an input and a shape."""
    source, shape = np.zeros((len(ramps), ORDER), np.int64), np.zeros((len(ramps), ORDER, 4), np.float32)
    for t, term in enumerate(ramps):
        for k, ramp in enumerate(term):
            source[t, k], shape[t, k] = ramp
    return Regression(source, shape, np.zeros(len(ramps)))
