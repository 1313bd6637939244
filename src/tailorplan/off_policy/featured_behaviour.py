"""The behaviour policy where actions are amounts or items, and a judged rule's density ratio against it.

No log shows one exact amount twice. So an amount is judged as a window around it, within which amounts are
spread as practice spreads them. An amount that many rows have exactly, such as 0, needs no window.
A lump at 0 is in no other amount's window, since giving nothing may be unlike giving a little.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan.data.action_features import ActionFeatures, distinct_rows, rows_of
from tailorplan.off_policy.amount_density import AmountDensity, fit_amount_density
from tailorplan.off_policy.behaviour import Behaviour
from tailorplan.off_policy.item_choice import ItemChoice
from tailorplan.off_policy.nuisances import Mixture
from tailorplan.off_policy.overlap import MOST_VIOLATED
from tailorplan.off_policy.probabilities import calibrated, least_probability
from tailorplan.off_policy.shift_ratios import shift_ratios
from tailorplan.regression.columns import commonest
from tailorplan.regression.factored import blocks

_WINDOW = 1.5  # times practice's deviation and the rows to the power -1/5, on either side
_OFTEN = 4  # times the floor of probabilities. Around a rarer amount the window is twice as wide
_PARTS = 4


@dataclass(frozen=True, eq=False)
class FeaturedBehaviour(Behaviour):
    """An *action* is an amount itself, or an item's position. `probabilities` are of a few groups."""

    @property
    def features(self) -> ActionFeatures:
        assert self.rows.schema.space.features is not None
        return self.rows.schema.space.features

    @property
    def logged(self) -> np.ndarray:
        """(m,) the actions."""
        episodes = self.rows.episodes
        return episodes.action if episodes.amount is None else episodes.amount

    def of_positions(self, positions: np.ndarray) -> np.ndarray:
        """The actions at these positions in the space."""
        return self.features.values[positions, 0] if self.features.are_amounts else positions

    def features_of(self, actions: np.ndarray) -> np.ndarray:
        """(k, g)."""
        return actions[:, None] if self.features.are_amounts else self.features.values[actions]

    @cached_property
    def treatment(self) -> None:
        return None

    @cached_property
    def usual(self) -> np.ndarray:
        """(m,) practice's likeliest action."""
        return np.full(len(self.rows), commonest(self.logged, 1)[0])

    def mixture(self, candidates: np.ndarray, shares: np.ndarray) -> Mixture:
        """Of the actions (m, K) with these probabilities."""
        raise NotImplementedError

    @cached_property
    def _held(self) -> list[np.ndarray]:
        fold = self.fold[self.rows.episodes.case]
        return [fold == k for k in np.unique(fold)]


@dataclass(frozen=True, eq=False)
class AmountBehaviour(FeaturedBehaviour):
    """Logged densities are not read: each window's probability is estimated, and calibrated on the log."""

    @cached_property
    def estimated(self) -> np.ndarray:
        return np.ones(len(self.rows), bool)

    @cached_property
    def contradicted(self) -> bool:
        return False

    @cached_property
    def propensity(self) -> np.ndarray:
        return self._near(self.logged, self.window).clip(2 * self.floor)

    @property
    def floor(self) -> float:
        return least_probability(2)

    @cached_property
    def probabilities(self) -> np.ndarray:
        edges = np.r_[-np.inf, np.quantile(self.logged, np.arange(1, _PARTS) / _PARTS), np.inf]
        below = [
            self._between(np.full(len(self.rows), -np.inf), np.full(len(self.rows), edge)) for edge in edges
        ]
        return np.diff(below, axis=0).T

    @cached_property
    def usual(self) -> np.ndarray:
        usual = np.empty(len(self.rows))
        for held, density in zip(self._held, self._densities, strict=True):
            usual[held] = density.usual(self.rows.known.values[held])
        return usual

    @cached_property
    def window(self) -> float:
        """On either side. It reaches from any amount to the nearest that the log has, if those are few."""
        return float(f"{max(self._bandwidth, 0.55 * np.median(np.diff(np.unique(self.logged)))):.2g}")

    @property
    def _bandwidth(self) -> float:
        return _WINDOW * np.std(self.logged - self.usual) * (len(self.rows) / len(self.rows.stages)) ** -0.2

    def mixture(self, candidates: np.ndarray, shares: np.ndarray) -> Mixture:
        values, counts = np.unique(self.logged, return_counts=True)
        exact = np.isin(candidates, values[counts >= 2 * self.floor * len(self.rows)])
        inside, usual = np.empty(candidates.shape, bool), np.empty(candidates.shape)
        for k, amounts in enumerate(candidates.T):
            reach = self.window * (1 + (self._near(amounts, self.window) < _OFTEN * self.floor))
            guess = self._near(amounts, reach)
            inside[:, k] = np.abs(self.logged - amounts) <= np.where(exact[:, k], 1e-9, reach)
            inside[:, k] &= (self.logged != 0) | (amounts == 0) | (self._at_zero == 0)
            for some in (exact[:, k], ~exact[:, k]):
                usual[some, k] = calibrated(guess[some], inside[some, k])
        parts = shares * inside / usual.clip(self.floor)
        judged = np.where(parts.any(1), candidates[np.arange(len(parts)), parts.argmax(1)], self.logged)
        suspect = (shares * (usual < 2 * self.floor)).sum(1) > MOST_VIOLATED / 10
        return Mixture(candidates, shares, parts.sum(1), suspect, logged=judged)

    def stated(self, amounts: np.ndarray, shares: np.ndarray) -> Mixture:
        """Of a rule's amounts (m, K). No window stands for one beyond the log's range, or in a wide gap."""
        low, high = min(each.low for each in self._densities), max(each.high for each in self._densities)
        logged, reach = np.unique(self.logged), self._bandwidth
        first, last = np.searchsorted(logged, [amounts - reach, amounts + reach])
        gap = (first == last) & ~np.isin(amounts, logged)
        unseen = (shares * ((amounts < low) | (amounts > high) | gap)).sum(1)
        return replace(self.mixture(amounts, shares), unseen=unseen)

    def supports(self, amounts: np.ndarray) -> np.ndarray:
        """(m, K) whether practice often comes within the window of each amount (K,). One always counts."""
        found = np.array([self._near(np.full(len(self.rows), each), self.window) for each in amounts]).T
        return found >= found.max(1, keepdims=True).clip(max=_OFTEN * self.floor)

    def shifted(self, natural: np.ndarray, of_usual: np.ndarray) -> Mixture:
        """From what a shift makes (m,) of the logged amounts, and of the usual ones."""
        rows, known = self.rows, self.rows.known
        x, relevance = np.column_stack([known.values, of_usual - self.usual]), np.append(known.relevance, 2)
        x[:, -1] /= x[:, -1].std() or 1
        ratio, beyond = shift_ratios(
            x,
            self.logged,
            natural,
            self.fold[rows.episodes.case],
            rows.weight,
            relevance=relevance,
            seed=self.seed,
        )
        outside = (natural < self.logged.min()) | (natural > self.logged.max())
        unseen = (outside | (beyond > 1 / self.floor)) * 1.0
        return Mixture(
            of_usual[:, None],
            np.ones((len(rows), 1)),
            ratio,
            np.zeros(len(rows), bool),
            natural,
            unseen=unseen,
        )

    def _near(self, amounts: np.ndarray, reach: np.ndarray | float) -> np.ndarray:
        spans_zero = (amounts != 0) & (np.abs(amounts) <= reach)
        return (self._between(amounts - reach, amounts + reach) - self._at_zero * spans_zero).clip(0)

    @cached_property
    def _at_zero(self) -> np.ndarray:
        """(m,) the probability of the lump at 0, or 0 if there is none."""
        return self._between(*np.zeros((2, len(self.rows))))

    def _between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        found = np.empty(len(self.rows))
        for held, density in zip(self._held, self._densities, strict=True):
            found[held] = density.probability(self.rows.known.values[held], low[held], high[held])
        return found

    @cached_property
    def _densities(self) -> list[AmountDensity]:
        x, relevance = self.rows.known.values, self.rows.known.relevance

        def fit(held: np.ndarray) -> AmountDensity:
            train = ~held if np.ptp(self.logged[~held]) else held | ~held
            return fit_amount_density(x[train], self.logged[train], relevance=relevance, seed=self.seed)

        return list(in_threads(fit, self._held))


@dataclass(frozen=True, eq=False)
class ItemBehaviour(FeaturedBehaviour):
    """Logged propensities are used where there are any."""

    @cached_property
    def propensity(self) -> np.ndarray:
        guess = (
            self._probabilities_of(self.logged[:, None])[:, 0].clip(self.floor) if self.estimated.any() else 1
        )
        return np.where(self.estimated, guess, self.rows.episodes.propensity)

    @cached_property
    def probabilities(self) -> np.ndarray:
        common = commonest(self.logged, _PARTS - 1)
        found = self._probabilities_of(np.broadcast_to(common, (len(self.rows), len(common))))
        return np.column_stack([found, 1 - found.sum(1)])

    def mixture(self, candidates: np.ndarray, shares: np.ndarray, ratio: np.ndarray | None = None) -> Mixture:
        """ratio (m,): where the candidates are only a sample of the rule's actions."""
        if ratio is None:
            ratio = (shares * (candidates == self.logged[:, None])).sum(1) / self.propensity
        suspect = (shares * (self._probabilities_of(candidates) < 2 * self.floor)).sum(1) > MOST_VIOLATED / 10
        return Mixture(candidates, shares, ratio, suspect)

    def _probabilities_of(self, items: np.ndarray) -> np.ndarray:
        """(m, K) of the items (m, K), among those that the log has and the row was offered."""
        counts, found = np.bincount(self.logged, minlength=len(self.features.values)), np.empty(items.shape)
        seen, x = np.flatnonzero(counts), self.rows.known.values
        place = np.where(counts > 0, np.cumsum(counts > 0) - 1, -1)[items]
        for held, choice in zip(map(np.flatnonzero, self._held), self._choices, strict=True):
            for block in (held[each] for each in blocks(len(held), len(seen))):
                odds = counts[seen] * np.exp(choice.odds(x[block], self.features.values[seen]).clip(-20, 20))
                odds *= np.where(rows_of(self.rows.bare.permitted, block)[:, seen], 1, self._when_closed)
                found[block] = np.take_along_axis(odds, place[block], 1) / odds.sum(1, keepdims=True).clip(
                    1e-300
                )
        return found * (place >= 0)

    @cached_property
    def _when_closed(self) -> float:
        """The factor on an item's odds where it is not permitted: 0 if practice keeps to that, 1 if never."""
        permitted = self.rows.bare.permitted
        broken = np.mean(~permitted[np.arange(len(permitted)), self.logged])
        closed = 1 - distinct_rows(permitted).mean(0)[self.logged].mean()
        return (
            float(min(broken * (1 - closed) / ((1 - broken) * closed), 1))
            if 0 < broken < 1
            else float(broken)
        )

    @cached_property
    def _choices(self) -> list[ItemChoice]:
        x, relevance, items = self.rows.known.values, self.rows.known.relevance, self.features_of(self.logged)
        return list(
            in_threads(lambda held: ItemChoice.fit(x[~held], items[~held], relevance, self.seed), self._held)
        )
