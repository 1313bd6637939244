"""Cause-specific hazards of the ways in which a row's spell can end, given the history and the action.

Each is a Cox model whose risk score our regressor learns out of fold, by case-base logistic regression
(Hanley and Miettinen, 2009). The baseline is Breslow's, within strata of the step, the action and the score
itself, so the hazards need not be proportional across those.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan.data.spells import CENSORED, COMPETING, ENTRY, EVENT, EXIT, NEXT_DECISION, START, STOP
from tailorplan.off_policy.probabilities import ROUNDS
from tailorplan.regression.regressor import fit_regression

_MOST_CELLS, _NUMBERS = 64, 8_000_000  # for a stage; and cells times rows, for a log
_FEWEST_ROWS = 30  # for a stratum of its own
_EXITS_FOR_A_STRATUM, _MOST_SCORE_STRATA = 150, 4
_FEWEST_EXITS = 10  # from which to learn a risk score


@dataclass(frozen=True, eq=False)
class RiskSets:
    """One stage's r spells, on a grid of K cells of the time since they began. A cell holds its upper edge.

    Within a cell events come first, then censoring, then the next decision. Entry and censoring go to the
    nearest edge, which keeps the exposure right on average.
    """

    rows: np.ndarray  # (r,)
    edges: np.ndarray  # (K,) from 0
    first: np.ndarray  # (r,) the first cell under observation
    last: np.ndarray  # (r,) the cell of the exit
    exit: np.ndarray  # (r,)
    arm: np.ndarray  # (r,) the action, with the rare ones together

    @classmethod
    def of(cls, rows: np.ndarray, spell: np.ndarray, action: np.ndarray) -> "RiskSets":
        entry, stop = (spell[rows, column] - spell[rows, START] for column in (ENTRY, STOP))
        exit_, most = spell[rows, EXIT].astype(int), int(np.clip(_NUMBERS // len(spell), 2, _MOST_CELLS))
        edges = np.unique(np.r_[0, entry, stop].round(9))
        if len(edges) > most:  # a time that many share becomes an edge
            times = np.r_[
                stop[exit_ != NEXT_DECISION], entry[entry > 0], np.unique(stop[exit_ == NEXT_DECISION])
            ]
            shared = np.quantile(stop, np.linspace(0, 1, 5), method="lower")
            edges = np.unique(
                np.r_[0, shared, np.quantile(times, np.linspace(0, 1, most), method="lower")].round(9)
            )
        middles = (edges[1:] + edges[:-1]) / 2
        last = np.where(
            exit_ == CENSORED, np.searchsorted(middles, stop), np.searchsorted(edges, stop.round(9))
        )
        first = np.minimum(np.where(entry > 0, np.searchsorted(middles, entry) + 1, 0), last)
        own = np.bincount(action[rows])[action[rows]] >= _FEWEST_ROWS
        return cls(
            rows, edges, first, last, exit_, np.unique((action[rows] + 1) * own, return_inverse=True)[1]
        )

    def through(self, cause: int) -> np.ndarray:
        """(r,) the last cell in which each row is at risk of a cause."""
        if cause == CENSORED:
            return self.last - np.isin(self.exit, (EVENT, COMPETING))
        return self.last - ((self.exit != cause) & (cause == NEXT_DECISION))

    def at_risk(self, cause: int, stratum: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """(strata, K) the total `weight` (r,) of the rows at risk."""
        changes = self.totals(stratum, self.first, weight) - self.totals(
            stratum, self.through(cause) + 1, weight
        )
        return changes.cumsum(1)[:, :-1]

    def totals(self, stratum: np.ndarray, cell: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """(strata, K + 1) the sums of `weight` (r,)."""
        shape = stratum.max() + 1, len(self.edges) + 1
        return np.bincount(stratum * shape[1] + cell, weight, shape[0] * shape[1]).reshape(shape)

    def baseline(self, cause: int, stratum: np.ndarray, risk: np.ndarray) -> np.ndarray:
        """(strata, K) Breslow's; inf where every row at risk took this exit."""
        exits = self.totals(stratum, self.last, self.exit == cause)[:, :-1]
        every = (exits > 0) & (exits >= self.at_risk(cause, stratum, np.ones(len(risk))))
        return np.where(every, np.inf, exits / self.at_risk(cause, stratum, risk).clip(1e-9))

    def exposure(self, cause: int, stratum: np.ndarray) -> np.ndarray:
        """(r,) the Nelson-Aalen cumulative hazard over each row's time at risk."""
        hazard = self.baseline(cause, stratum, np.ones(len(stratum))).clip(max=1)
        total = np.pad(hazard.cumsum(1), ((0, 0), (1, 0)))
        return total[stratum, self.through(cause) + 1] - total[stratum, self.first]

    def log_likelihood(self, cause: int, score: np.ndarray) -> float:
        """Cox's partial one, with Breslow's ties."""
        exits = self.exit == cause
        totals = self.at_risk(cause, self.arm, np.exp(score))[self.arm[exits], self.last[exits]]
        return float(np.sum(score[exits] - np.log(totals.clip(1e-9))))


@dataclass(frozen=True, eq=False)
class Hazards:
    """Of m rows."""

    spell: np.ndarray  # (m, 4)
    stage: np.ndarray  # (m,)
    action: np.ndarray  # (m,)
    x: np.ndarray  # (m, f) what was known, and the action
    relevance: np.ndarray  # (f,)
    fold: np.ndarray  # (m,)
    seed: int

    @cached_property
    def stages(self) -> list[RiskSets]:
        order, ends = np.argsort(self.stage, kind="stable"), np.cumsum(np.bincount(self.stage))
        return [
            RiskSets.of(rows, self.spell, self.action) for rows in np.split(order, ends[:-1]) if len(rows)
        ]

    def of(self, sets: RiskSets, cause: int) -> np.ndarray:
        """(K, r) the probability of this exit in each cell, for a row that is at risk of it."""
        if cause == NEXT_DECISION:
            stratum, risk = np.zeros(len(sets.rows), int), np.ones(len(sets.rows))
        else:
            risk = self._risks[cause][sets.rows]
            stratum = _strata(sets.arm, risk, sets.exit == cause)
        return (sets.baseline(cause, stratum, risk).T[:, stratum] * risk).clip(max=1)

    @cached_property
    def _risks(self) -> list[np.ndarray]:
        return [np.exp(self._score(cause)) for cause in (CENSORED, EVENT, COMPETING)]

    def _score(self, cause: int) -> np.ndarray:
        """(m,) the log relative hazard, rescaled by the partial likelihood, since the exposure ignored it."""
        from scipy.optimize import minimize_scalar

        exits, (exposure, score) = self.spell[:, EXIT] == cause, np.zeros((2, len(self.stage)))
        if exits.sum() < _FEWEST_EXITS or not len(self.relevance):
            return score
        for sets in self.stages:
            exposure[sets.rows] = sets.exposure(cause, sets.arm)
        weight = exits + max(len(exits) / exits.sum() - 1, 3) * exposure

        def fit(held: np.ndarray) -> None:
            train = ~held & (weight > 0)
            score[held] = fit_regression(
                self.x[train],
                exits[train] / weight[train],
                weight[train],
                logistic=True,
                relevance=self.relevance,
                repeats=1 / weight[train].mean() if train.any() else 1,
                rounds=ROUNDS,
                seed=self.seed,
            ).predict(self.x[held])

        list(in_threads(fit, [self.fold == k for k in np.unique(self.fold)]))
        score = (score - np.median(score)).clip(-5, 5)
        found = minimize_scalar(
            lambda slope: -sum(sets.log_likelihood(cause, slope * score[sets.rows]) for sets in self.stages),
            bounds=(0, 3),
            options={"xatol": 0.02},
        )
        return found.x * score


def _strata(arm: np.ndarray, risk: np.ndarray, exits: np.ndarray) -> np.ndarray:
    """(r,) each arm, cut by the risk into parts with about equally many exits."""
    stratum = arm * _MOST_SCORE_STRATA
    for own in (arm == each for each in np.flatnonzero(np.bincount(arm, exits) >= 2 * _EXITS_FOR_A_STRATUM)):
        parts = min(exits[own].sum() // _EXITS_FOR_A_STRATUM, _MOST_SCORE_STRATA)
        stratum[own] += np.searchsorted(
            np.quantile(risk[own & exits], np.arange(1, parts) / parts), risk[own]
        )
    return stratum
