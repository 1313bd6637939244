"""The default oracle's transitions for a model with one step, averaged with those of our sparse regressor.

With no horizon an error in the transitions is paid at every step, and one step is cheap to predict. The two
fits err differently, since one shares effects between cells and the other picks a few, so their mean gains.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan.data.tags import saveable
from tailorplan.learners.tabular.hierarchical.model_averaging import HierarchicalOracle
from tailorplan.learners.tabular.model import Part
from tailorplan.learners.tabular.oracle import FOLDS, Fitted, Rows, Validation
from tailorplan.planning.mdps import Steps, Support
from tailorplan.regression.classifier import Classifier, fit_classifier

_MOST_PAIRS = 128
_FEWEST_HELD_OUT = 100  # rows
_MOST_ROWS = 30_000  # to find the share
_SHARES = np.linspace(0, 1, 21)
_TINY = 1e-9


@saveable("sparse-transitions", hierarchical="pooled")
@dataclass(frozen=True, eq=False)
class SparseTransitions:
    """The classifier gives each outcome's probability, which its edges share as they do in `hierarchical`."""

    hierarchical: Part
    support: Support
    classifier: Classifier
    columns: np.ndarray  # (k,) the context's columns that it reads
    cells: np.ndarray  # (S * A, c) its other inputs, for each pair
    outcome: np.ndarray  # (E,)
    share: float

    def predict(self, contexts: np.ndarray) -> Steps:
        base, pair = self.hierarchical.predict(contexts), self.support.pair
        x = np.empty((len(self.cells), len(contexts), self.cells.shape[1] + len(self.columns)), np.float32)
        x[..., : self.cells.shape[1]] = self.cells[:, None]
        x[..., self.cells.shape[1] :] = contexts[:, self.columns]
        found = self.classifier.probabilities(x.reshape(-1, x.shape[2])).reshape(*x.shape[:2], -1)
        order, first, group = self._groups
        own = base[0] / np.add.reduceat(base[0][order], first)[group] * found[pair, :, self.outcome]
        mixed = base[0] + self.share * (own / self.support.per_pair(own)[pair] - base[0])
        return Steps(mixed[None].astype(base.tables.dtype), base.phases)

    def draw(self, rng: np.random.Generator) -> Part:
        return self.hierarchical.draw(rng)

    @cached_property
    def _groups(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The edges in order of pair and outcome; where each such group starts; and each edge's group."""
        key = self.support.pair * (self.outcome.max() + 1) + self.outcome
        _, group, size = np.unique(key, return_inverse=True, return_counts=True)
        return key.argsort(kind="stable"), size.cumsum() - size, group


class SteadyOracle(HierarchicalOracle):
    """The default oracle for a programme with no end."""

    def fit_transitions(self, rows: Rows, seed: int, warm: Part | None = None) -> Fitted:
        fitted, some = super().fit_transitions(rows, seed), np.arange(len(rows.case)) < _MOST_ROWS
        held = some & (rows.fold[rows.case] == 0)
        small = rows.horizon == 1 and len(rows.support.offsets) <= _MOST_PAIRS + 1 and rows.contexts.size
        if not (small and fitted.validation and held.sum() >= _FEWEST_HELD_OUT):
            return fitted
        shown, tested = replace(rows.take(some & ~held), fold=(rows.fold - 1) % FOLDS), rows.take(held)
        trial = _fit(shown, super().fit_transitions(shown, seed).part, 1.0, seed)
        cases, case = np.unique(tested.case, return_inverse=True)
        one, other = (
            part.predict(rows.contexts[cases])[0][tested.edge, case] for part in (trial.hierarchical, trial)
        )
        losses = -np.log(one + _SHARES[:, None] * (other - one) + _TINY) @ tested.weight
        share = float(np.average(_SHARES, weights=np.exp(losses.min() - losses)))
        families = [replace(family, weight=family.weight * (1 - share)) for family in fitted.validation]
        sparse = Validation("sparse", float(losses[-1] / tested.weight.sum()), share)
        return Fitted(_fit(rows, fitted.part, share, seed), (*families, sparse))


def _fit(rows: Rows, hierarchical: Part, share: float, seed: int) -> SparseTransitions:
    support, outcome = rows.support, rows.outcomes(stays=False)
    state, action = np.divmod(np.arange(len(support.offsets) - 1), support.n_actions)
    cells = np.column_stack(
        [rows.rank[state], np.eye(support.n_states)[state], np.eye(support.n_actions)[action]]
    )
    x = np.hstack([cells[rows.pair], rows.contexts[rows.case]])
    classifier = fit_classifier(x, outcome[rows.edge], int(outcome.max()) + 1, rows.weight, seed=seed)
    read = np.union1d(np.arange(cells.shape[1]), classifier.inputs)
    fits = tuple(
        replace(fit, source=np.searchsorted(read, fit.source).clip(max=len(read) - 1))
        for fit in classifier.fits
    )
    columns = read[cells.shape[1] :] - cells.shape[1]
    return SparseTransitions(hierarchical, support, Classifier(fits), columns, cells, outcome, share)
