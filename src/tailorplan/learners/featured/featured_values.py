"""Action values for amounts or items, behind the seam that labels have."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tailorplan._runtime.blas import one_blas_thread
from tailorplan._runtime.compiling import in_threads
from tailorplan.data.action_features import distinct_rows
from tailorplan.data.history import History
from tailorplan.data.observations import Observations, Past
from tailorplan.data.schema import Schema
from tailorplan.data.tags import saveable
from tailorplan.learners.action_values import ActionValues, Choice, masked
from tailorplan.learners.featured.caution import AmountCaution
from tailorplan.learners.featured.surface import Surface
from tailorplan.off_policy.amount_density import AmountDensity
from tailorplan.off_policy.item_choice import ItemChoice
from tailorplan.regression.factored import blocks

_RARE = 0.05  # how much less often than others such rows get an item, from which it has no support


@saveable("featured-values")
@dataclass(frozen=True, eq=False)
class FeaturedValues(ActionValues):
    history: History
    columns: np.ndarray  # the history's features that the fits read
    surface: Surface
    practice: AmountDensity | ItemChoice
    candidates: np.ndarray  # (A, g) the features of the space's actions
    visits: np.ndarray  # (H, S) training rows
    cautious: bool = True
    prices: np.ndarray | None = None

    @property
    def uses_history(self) -> bool:
        return self.history.remembers and self.history.horizon > 1

    def situate(self, obs: Observations, past: Past) -> Observations:
        return replace(obs, history=self.history.features(obs, past))

    def among(self, candidates: np.ndarray) -> "FeaturedValues":
        return replace(
            self, candidates=candidates, history=self.history.embedding_of(candidates), prices=None
        )

    def values(self, obs: Observations, untried: bool = False) -> np.ndarray:
        return self._in_blocks(lambda part: self._values(part, untried), obs)

    def penalised(self, obs: Observations) -> np.ndarray:
        return self._in_blocks(self._penalised, obs)

    def choose(self, obs: Observations) -> Choice:
        actions = self._in_blocks(lambda part: self._penalised(part).argmax(1), obs)
        # Only a rule that closes the supported actions can force another.
        return Choice(actions, {} if distinct_rows(obs.permitted).all() else self.flagged(obs, actions))

    def flagged(self, obs: Observations, actions: np.ndarray) -> dict[str, np.ndarray]:
        supported = self._in_blocks(self._supported, obs)
        return {"untried action": ~supported[np.arange(len(obs)), actions]}

    def favourite(self, obs: Observations) -> np.ndarray:
        if not isinstance(self.practice, AmountDensity):
            return super().favourite(obs)
        return np.where(AmountCaution().is_tight(self.practice, self._x(obs)), self.usual(obs), -1)

    def usual(self, obs: Observations) -> np.ndarray:
        if not isinstance(self.practice, AmountDensity):
            return super().usual(obs)
        return np.abs(self.candidates[:, 0] - self.practice.usual(self._x(obs))[:, None]).argmin(1)

    def counts(self, obs: Observations) -> tuple[np.ndarray, np.ndarray]:
        """Every row of the state counts for every action, since they share one model."""
        by_state = (
            self.visits.sum(0)[obs.state],
            self.visits[obs.step.clip(max=len(self.visits) - 1), obs.state],
        )
        anywhere, here = (np.broadcast_to(each[:, None], obs.permitted.shape) for each in by_state)
        return anywhere, here

    def draws(self, count: int, seed: int) -> list["FeaturedValues"]:
        return [
            replace(self, surface=self.surface.drawn(rng)) for rng in np.random.default_rng(seed).spawn(count)
        ]

    def offered(self, obs: Observations) -> np.ndarray:
        """Exploring keeps to what the log supports too."""
        return np.isfinite(self.values(obs))

    def check_saved(self, schema: Schema) -> None:
        if len(self.candidates) != len(schema.space.actions) or self.visits.shape != schema.space.shape[:2]:
            raise ValueError("its values do not match its steps, states and actions")

    def _x(self, obs: Observations) -> np.ndarray:
        return obs.features[:, self.columns]

    def _supported(self, obs: Observations) -> np.ndarray:
        if isinstance(self.practice, AmountDensity):
            return self.practice.supported(self._x(obs), self.candidates[:, 0])
        if not len(self.practice.tilt.coefficients):
            return np.broadcast_to(True, obs.permitted.shape)
        return self.practice.odds(self._x(obs), self.candidates) >= np.log(_RARE)

    def _values(self, obs: Observations, untried: bool) -> np.ndarray:
        values = self.surface.q(self._x(obs), self.candidates)
        return (
            np.where(obs.permitted, values, -np.inf)
            if untried
            else masked(values, obs.permitted, self._supported(obs))
        )

    def _penalised(self, obs: Observations) -> np.ndarray:
        if not (self.cautious and isinstance(self.practice, AmountDensity)):
            return self._values(obs, False) - self.price(obs)
        penalties = AmountCaution().penalties(
            self.surface, self.practice, self._x(obs), self.candidates[:, 0]
        )
        values = self.surface.q(self._x(obs), self.candidates)
        # With no supported amount open, as under `max_change`, the one nearest to the usual is taken.
        if (stuck := ~(np.isfinite(penalties) & obs.permitted).any(1)).any():
            away = np.abs(np.arange(len(self.candidates)) - self.usual(obs)[stuck, None])
            penalties[stuck] = away * np.ptp(values[stuck], axis=1, keepdims=True)
        return np.where(obs.permitted, values - penalties, -np.inf) - self.price(obs)

    def _in_blocks(self, work: Callable[[Observations], np.ndarray], obs: Observations) -> np.ndarray:
        with one_blas_thread():
            parts = blocks(max(len(obs), 1), len(self.candidates))
            return np.concatenate(list(in_threads(lambda block: work(obs.take(block)), parts)))
