"""What each row would have shown of the event, had nobody been censored: doubly robust pseudo-outcomes.

A row starts with a mass of 1. While it is observed, ω = 1 / P(under observation) of that mass does what the
row does, and the rest, which may be negative, follows the modelled hazards:

    exits in a cell = ω · the row's own exit + (mass - ω) · hazard

The exits have the right mean if either the hazards or the model of censoring is right (Rubin and van der
Laan, 2007). With no censoring they are the row's own, and with no covariates their mean is Aalen and
Johansen's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tailorplan.data.spells import (
    CENSORED,
    COMPETING,
    ENTRY,
    EVENT,
    EXIT,
    NEXT_DECISION,
    START,
    STOP,
    are_timed,
)
from tailorplan.data.transitions import Transitions
from tailorplan.off_policy.hazards import Hazards, RiskSets
from tailorplan.off_policy.missing_outcomes import with_actions
from tailorplan.off_policy.overlap import SELDOM_STAYS

CAUSES = (EVENT, COMPETING)


@dataclass(frozen=True, eq=False)
class _Masses:
    """One stage's r rows, over its K cells."""

    sets: RiskSets
    modelled: np.ndarray  # (2, K, r) the exits by each cause that come from the hazards
    expected: np.ndarray | None  # (2, K, r) those of a row that is never observed
    inverse: np.ndarray  # (K, r) ω, for a row that is observed there
    unseen: np.ndarray  # (K + 1, r) the modelled survival, where such rows are seldom observed; last, beyond
    going_on: np.ndarray  # (r,) the mass that reaches the next decision
    sampling: np.ndarray  # (r,) 1 / P(no event before entry)

    @classmethod
    def of(cls, hazards: Hazards, sets: RiskSets, keep_expected: bool) -> "_Masses":
        events = np.array([hazards.of(sets, cause) for cause in CAUSES], np.float32)
        events /= events.sum(0).clip(1)
        censoring, moving = hazards.of(sets, CENSORED), hazards.of(sets, NEXT_DECISION)
        (cells, r), ended = censoring.shape, np.isin(sets.exit, CAUSES)
        survival = np.vstack([np.ones(r), np.cumprod((1 - events.sum(0)) * (1 - moving), 0)])
        sampling = 1 / survival[sets.first, np.arange(r)].clip(SELDOM_STAYS)
        entering = sets.totals(sets.arm, sets.first, sampling)
        entering /= entering.sum(1, keepdims=True)
        anyone = sets.at_risk(EVENT, sets.arm, np.ones(r)) > 0.5
        modelled, inverse = np.empty_like(events), np.empty((cells, r), np.float32)
        mass, going_on, observed = np.ones(r), np.zeros(r), np.zeros(r)
        unseen = survival.astype(np.float32)
        for k in range(cells):
            observed += entering[sets.arm, k]
            unseen[k] *= (observed < SELDOM_STAYS) | ~anyone[sets.arm, k]
            inverse[k] = 1 / (observed.clip(SELDOM_STAYS) * sampling)
            here = sets.last == k
            own = inverse[k] * ((sets.first <= k) & (k <= sets.last))
            modelled[:, k] = (mass - own) * events[:, k]
            mass -= own * (here & ended) + modelled[:, k].sum(0)
            observed *= 1 - censoring[k]
            if moving[k].any():
                moved = here & (sets.exit == NEXT_DECISION)
                own = ((sets.first <= k) & ((k < sets.last) | moved)) / (
                    observed.clip(SELDOM_STAYS) * sampling
                )
                inverse[k, moved] = own[moved]
                going_on += (leaving := own * moved + (mass - own) * moving[k])
                mass -= leaving
        expected = events * survival[:-1].astype(np.float32) if keep_expected else None
        return cls(sets, modelled, expected, inverse, unseen, going_on, sampling)

    @property
    def at_exit(self) -> np.ndarray:
        """(r,) ω in each row's last cell."""
        return self.inverse[self.sets.last, np.arange(len(self.sets.last))]


@dataclass(frozen=True, eq=False)
class CensoredTimes:
    """For a log's m rows.

    Where the times of the later decisions are not known, censoring is modelled from the first row alone. A
    case's weighted residual then goes on its last row, whose actions it followed, and the rest on its first.
    """

    rows: Transitions
    fold: np.ndarray  # (n,)
    seed: int

    @cached_property
    def timed(self) -> bool:
        return are_timed(self._all_spells, self.rows.followed)

    def risk(self, time: float, causes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """(m,) twice: the pseudo-outcome of an event of these causes by `time`, and its unseen share."""
        return self._pseudo(time, causes, lost_time=False)

    def time_lost(self, time: float, causes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Likewise, of the time from such an event until `time`."""
        return self._pseudo(time, causes, lost_time=True)

    def continuation(self) -> tuple[np.ndarray, np.ndarray]:
        """(m,) twice: the probability of being observed to the row's end, and the mass that goes on."""
        stay, going_on = np.ones(len(self.rows)), self.rows.followed * 1.0
        for each in self._masses if self.timed else ():
            stay[each.sets.rows], going_on[each.sets.rows] = 1 / each.at_exit, each.going_on
        return stay, going_on

    def sampling(self) -> np.ndarray | None:
        """(n,) weights that make late entrants stand for those whose event came before they could enter."""
        return self._masses[0].sampling if self._all_spells[self.rows.episodes.first, ENTRY].any() else None

    @property
    def _all_spells(self) -> np.ndarray:
        assert self.rows.episodes.spell is not None
        return self.rows.episodes.spell

    @cached_property
    def _spell(self) -> np.ndarray:
        return self._all_spells if self.timed else self._all_spells[self.rows.episodes.first]

    @cached_property
    def _masses(self) -> list[_Masses]:
        rows, episodes = self.rows, self.rows.episodes
        some = slice(None) if self.timed else episodes.first
        x, relevance = with_actions(rows)
        fold = self.fold[episodes.case[some]]
        hazards = Hazards(
            self._spell, rows.stage[some], episodes.action[some], x[some], relevance, fold, self.seed
        )
        return [_Masses.of(hazards, sets, not self.timed) for sets in hazards.stages]

    def _pseudo(self, time: float, causes: Sequence[int], lost_time: bool) -> tuple[np.ndarray, np.ndarray]:
        (found, unseen), episodes = np.zeros((2, len(self.rows))), self.rows.episodes
        for each in self._masses:
            sets, spell = each.sets, self._spell[each.sets.rows]
            left, stop = time - spell[:, START], spell[:, STOP] - spell[:, START]
            happened = np.isin(sets.exit, causes) & (spell[:, STOP] <= time)
            own = happened * ((time - spell[:, STOP]) if lost_time else 1.0)
            payoffs = {
                c: _payoffs(sets, stop, cause, left, lost_time)
                for c, cause in enumerate(CAUSES)
                if cause in causes
            }
            rows = sets.rows if self.timed else episodes.first
            found[rows] = own * each.at_exit + sum(
                (each.modelled[c] * paid).sum(0) for c, paid in payoffs.items()
            )
            unseen[rows] = (each.unseen * _durations(sets.edges, left)).sum(0) / max(time, 1e-300)
            if each.expected is not None:
                over = spell[:, STOP] >= time
                cell = np.minimum(np.searchsorted(sets.edges, time), sets.last)
                weight = each.inverse[cell, np.arange(len(rows))] * (over | (spell[:, EXIT] != CENSORED))
                residual = weight * (
                    own - sum((each.expected[c] * paid).sum(0) for c, paid in payoffs.items())
                )
                found[rows] -= residual
                found[episodes.last] += residual
        return found, unseen


def _payoffs(sets: RiskSets, stop: np.ndarray, cause: int, left: np.ndarray, lost_time: bool) -> np.ndarray:
    """(K, r or 1) the mean for an event in each cell, as if uniform between its first and last events."""
    low, high, exits = sets.edges.copy(), np.zeros(len(sets.edges)), sets.exit == cause
    np.minimum.at(low, sets.last[exits], stop[exits])
    np.maximum.at(high, sets.last[exits], stop[exits])
    beyond, width = _distinct(left) - low[:, None], (high - low).clip(0)[:, None]
    share = np.where(beyond >= width - 1e-9, 1, beyond / width.clip(1e-9)).clip(0)
    return share * (beyond - share * width / 2) if lost_time else share


def _durations(edges: np.ndarray, left: np.ndarray) -> np.ndarray:
    """(K + 1, r or 1) how much of the time `left` lies in each cell, and last beyond them."""
    return np.diff(np.minimum(np.append(edges, np.inf)[:, None], _distinct(left).clip(0)), axis=0, prepend=0)


def _distinct(values: np.ndarray) -> np.ndarray:
    return values if np.ptp(values) else values[:1]
