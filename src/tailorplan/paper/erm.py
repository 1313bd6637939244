"""The paper's oracle: empirical risk minimisation on the sample of one pair or of one layer."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from tailorplan.data.episodes import Episodes
from tailorplan.data.tags import saveable
from tailorplan.paper.curves import Curve, constant_curve, fit_curve, uncertainty_curve
from tailorplan.regression.estimator import FittedEstimator, is_classifier

_MAX_COLUMNS = 1_000
_MAX_NUMBERS = 50_000_000
_PROBABILITY_SPREAD = 0.5
_NOISE_ROWS = 1_000


@dataclass(frozen=True, eq=False)
class Sample:
    """m visits to targets at one step."""

    contexts: np.ndarray  # (m, d)
    pair: np.ndarray  # (m,) state * A + action
    reward: np.ndarray  # (m,)
    next_state: np.ndarray  # (m,) S for the end of the episode

    def __len__(self) -> int:
        return len(self.pair)

    @classmethod
    def of(cls, episodes: Episodes, rows: np.ndarray, n_states: int, n_actions: int) -> "Sample":
        next_state = episodes.arrivals(n_states)[rows]
        pair = episodes.state[rows] * n_actions + episodes.action[rows]
        return cls(episodes.contexts[episodes.case[rows]], pair, episodes.reward[rows], next_state)

    @classmethod
    def join(cls, samples: list["Sample"]) -> "Sample":
        return cls(*(np.concatenate([getattr(s, column.name) for s in samples]) for column in fields(cls)))

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(self.contexts[rows], self.pair[rows], self.reward[rows], self.next_state[rows])

    def by_pair(self) -> Iterator["Sample"]:
        order = np.argsort(self.pair, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(self.pair[order])) + 1) if len(self) else ():
            yield self.take(rows)

    def labels(self, transitions: bool) -> np.ndarray:
        """(m, 1) rewards, or (m, K) indicators of the next states that the sample shows."""
        if transitions:
            return (self.next_state[:, None] == np.unique(self.next_state)).astype(float)
        return self.reward[:, None]


@saveable("paper-fit", next_state="following")
@dataclass(frozen=True, eq=False)
class Fit:
    """f(c, s, a) or f(c, s, a, s') at one step, for J slots: pairs, or pairs with their next states."""

    step: int
    pair: np.ndarray  # (J,)
    next_state: np.ndarray  # (J,) for transitions; empty for rewards
    curves: tuple[Curve, ...]  # one for each pair; beside an estimator they carry only its uncertainty
    estimator: FittedEstimator | None = None
    classifies: bool = False

    def predict(self, contexts: np.ndarray) -> np.ndarray:
        """(J, n)."""
        values = np.vstack([curve.predict(contexts).T for curve in self.curves])
        if self.estimator is not None:
            n, slots = len(contexts), len(self.pair)
            chunk = max(1, _MAX_NUMBERS // 10 // (slots * (contexts.shape[1] + 2)))
            for first in range(0, slots * n, chunk):
                slot, case = np.divmod(np.arange(first, min(first + chunk, slots * n)), n)
                x = _features(contexts[case], slot, slots)
                values[slot, case] += (
                    self.estimator.probabilities(x, 2)[:, 1] if self.classifies else self.estimator.predict(x)
                )
        return values

    def draw(self, rng: np.random.Generator) -> "Fit":
        return replace(self, curves=tuple(curve.draw(rng) for curve in self.curves))


@dataclass(eq=False)
class ERM:
    """The oracle for rewards or for transitions. It keeps its fits, and counts its calls."""

    transitions: bool
    estimator: Any  # None for our curves
    loss: str
    seed: int
    fits: list[Fit] = field(default_factory=list)
    calls: int = 0

    def fit(self, step: int, sample: Sample, spread: float, enough: bool) -> None:
        """Fit to a sample that is not empty. `spread` is the rewards' standard deviation.

        A user's estimator may not cope with a handful of rows, so without `enough` our curves stand in.
        They do so for a classifier too where each pair shows one next state.
        """
        groups = list(sample.by_pair())
        labels = [group.labels(self.transitions) for group in groups]
        samples = [(group.contexts, y) for group, y in zip(groups, labels, strict=True)]
        spread = _PROBABILITY_SPREAD if self.transitions else spread
        slots, classifies = sum(y.shape[1] for y in labels), is_classifier(self.estimator)
        if self.estimator is None or not enough or (classifies and slots == len(groups)):
            self.fits.append(self._of(step, groups, [fit_curve(x, y, self.loss, spread) for x, y in samples]))
            self.calls += self.estimator is None
            return
        columns = slots * (sample.contexts.shape[1] + 1)
        numbers = columns * sum(y.size for y in labels)
        if len(groups) > 1 and (columns > _MAX_COLUMNS or numbers > _MAX_NUMBERS):
            for group in groups:
                self.fit(step, group, spread, len(group) >= 2 * (sample.contexts.shape[1] + 5))
            return
        by_slot = [x for x, y in samples for _ in y.T]
        features = _features(
            np.concatenate(by_slot), np.repeat(np.arange(slots), [*map(len, by_slot)]), slots
        )
        target = np.concatenate([y.T.ravel() for y in labels]).astype(int if classifies else float)
        fitted = FittedEstimator.fit(self.estimator, features, target, self.seed)
        curves = [uncertainty_curve(x, y, spread) for x, y in samples]
        self.fits.append(replace(self._of(step, groups, curves), estimator=fitted, classifies=classifies))
        self.calls += 1

    def count(self, step: int, sample: Sample) -> None:
        """UCFD's P(s' | s, a) = n(s' | s, a) / n(s, a), for one pair. This is no oracle call."""
        curve = constant_curve(sample.contexts, sample.labels(True), "squared", _PROBABILITY_SPREAD)
        self.fits.append(self._of(step, [sample], [curve]))

    def _of(self, step: int, groups: list[Sample], curves: list[Curve]) -> Fit:
        pair = np.repeat([group.pair[0] for group in groups], [len(curve.weights) for curve in curves])
        next_state = np.concatenate([np.unique(group.next_state) for group in groups])
        return Fit(step, pair, next_state if self.transitions else next_state[:0], tuple(curves))


def looks_noisy(sample: Sample, transitions: bool) -> bool:
    """Whether much of the labels' variance cannot be predicted from the context, in one pair or overall."""
    unexplained, allowed = [], []
    for group in sample.by_pair():
        some = group.take(np.arange(min(len(group), _NOISE_ROWS)))
        x, y = some.contexts, some.labels(transitions)
        if len(y) >= 15 * (x.shape[1] + 1) and np.ptp(y, axis=0).any():
            unexplained.append(fit_curve(x, y, "squared", 0).error)
            # A smooth curve misses more of a label that jumps, even without noise.
            jumps = len(np.unique(y)) < 10
            allowed.append((0.2 if jumps else 0.05) * y.var(0).sum())
    return bool(allowed) and (sum(unexplained) > sum(allowed) or max(unexplained) > 2.5 * max(allowed))


def _features(contexts: np.ndarray, slot: np.ndarray, slots: int) -> np.ndarray:
    """What a user's estimator sees: the context and, with several slots, the slot and their product."""
    if slots == 1:
        return contexts if contexts.shape[1] else np.zeros((len(contexts), 1))
    which = slot[:, None] == np.arange(slots)
    return np.hstack([contexts, which, (which[:, :, None] * contexts[:, None]).reshape(len(slot), -1)])
