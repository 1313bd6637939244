"""Action values with a price on other outcomes: the Lagrangian of a constrained MDP (Altman, 1999)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from tailorplan.data.observations import Observations, Past
from tailorplan.data.schema import Schema
from tailorplan.data.tags import saveable
from tailorplan.learners.action_values import ActionValues, Choice


@saveable("lagrangian")
@dataclass(frozen=True, eq=False)
class Lagrangian(ActionValues):
    """The mean of several folds' fits. Its `values` are the reward's, and its decisions are priced."""

    fits: tuple[tuple[ActionValues, ...], ...]  # for each fold: the reward's, then each guarded outcome's
    multipliers: np.ndarray  # (G,) an outcome's fit has the sign that makes higher better
    cautious: bool  # the reward's fits keep to practice where their trials showed no gain
    widths: np.ndarray  # (folds * (1 + G), 2) of each fit's features and beliefs, which lie side by side
    prices: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        fits: Sequence[Sequence[ActionValues]],
        multipliers: np.ndarray,
        cautious: bool,
        obs: Observations,
    ) -> "Lagrangian":
        """obs: any rows, without their history."""
        situated = (fit.situate(obs.take(slice(1)), Past.unknown(1)) for fold in fits for fit in fold)
        widths = [[0 if x is None else x.shape[1] for x in (each.history, each.beliefs)] for each in situated]
        return cls(tuple(map(tuple, fits)), multipliers, cautious, np.array(widths))

    @property
    def uses_history(self) -> bool:
        return any(fit.uses_history for fit in self._flat)

    def situate(self, obs: Observations, past: Past) -> Observations:
        """The outcomes' fits were shown no rewards."""
        unpaid = replace(past, reward=0 * past.reward)
        parts = [fit.situate(obs, unpaid if j else past) for fold in self.fits for j, fit in enumerate(fold)]
        none = [np.empty((len(obs), 0), np.float32)]
        history = np.hstack(none + [each.history for each in parts if each.history is not None])
        beliefs = np.hstack(none + [each.beliefs for each in parts if each.beliefs is not None])
        return replace(obs, history=history, beliefs=beliefs)

    def terms(self, obs: Observations, cautious: bool, untried: bool = False) -> np.ndarray:
        """(1 + G, m, A) the folds' mean values of the reward, which alone have -inf, and of each outcome."""
        return np.array(
            [
                self._mean(obs, j, lambda fit, own: fit.penalised(own))
                if cautious and not j
                else self._mean(obs, j, lambda fit, own: fit.values(own, untried))
                for j in range(len(self.fits[0]))
            ]
        )

    def values(self, obs: Observations, untried: bool = False) -> np.ndarray:
        return self._mean(obs, 0, lambda fit, own: fit.values(own, untried))

    def penalised(self, obs: Observations) -> np.ndarray:
        return np.tensordot(np.append(1, self.multipliers), self.terms(obs, self.cautious), 1) - self.price(
            obs
        )

    def drawn_penalised(self, obs: Observations) -> np.ndarray:
        weights, draws = np.append(1, self.multipliers), self.draws(len(self._flat[0].fixed_draws), 0)
        return np.array(
            [np.tensordot(weights, draw.terms(obs, False, True), 1) for draw in draws]
        ) - self.price(obs)

    def choose(self, obs: Observations) -> Choice:
        actions = self.penalised(obs).argmax(1)
        return Choice(actions, self._flat[0].flagged(self._own(obs, 0), actions))

    def draws(self, count: int, seed: int) -> list["Lagrangian"]:
        """Each is of one fold's fits, since the mean of independent draws would vary too little."""
        first = [fit.draws(count, seed + j) for j, fit in enumerate(self.fits[0])]
        return [
            replace(self, fits=(drawn,), widths=self.widths[: len(drawn)])
            for drawn in zip(*first, strict=True)
        ]

    def favourite(self, obs: Observations) -> np.ndarray:
        return self._flat[0].favourite(self._own(obs, 0))

    def usual(self, obs: Observations) -> np.ndarray:
        return self._flat[0].usual(self._own(obs, 0))

    def among(self, candidates: np.ndarray) -> "Lagrangian":
        return replace(
            self, fits=tuple(tuple(fit.among(candidates) for fit in fold) for fold in self.fits), prices=None
        )

    def counts(self, obs: Observations) -> tuple[np.ndarray, np.ndarray]:
        return self._flat[0].counts(self._own(obs, 0))

    def offered(self, obs: Observations) -> np.ndarray:
        return self._flat[0].offered(self._own(obs, 0))

    def check_saved(self, schema: Schema) -> None:
        if self.widths.shape != (len(self.fits) * (1 + len(self.multipliers)), 2):
            raise ValueError("its fits do not match its guardrails")

    @cached_property
    def _flat(self) -> list[ActionValues]:
        return [fit for fold in self.fits for fit in fold]

    def _own(self, obs: Observations, position: int) -> Observations:
        """The rows as one of the fits situated them."""
        own = {}
        for name, widths in zip(("history", "beliefs"), self.widths.T.tolist(), strict=True):
            first, stop = list(pairwise(accumulate(widths, initial=0)))[position]
            own[name] = np.ascontiguousarray(getattr(obs, name)[:, first:stop]) if stop > first else None
        return replace(obs, history=own["history"], beliefs=own["beliefs"])

    def _mean(
        self, obs: Observations, term: int, of: Callable[[ActionValues, Observations], np.ndarray]
    ) -> np.ndarray:
        """(m, A) an action that a fold rules out counts there as that fold's worst."""
        found = np.array(
            [of(fold[term], self._own(obs, k * len(fold) + term)) for k, fold in enumerate(self.fits)]
        )
        known = np.isfinite(found)
        mean = np.where(
            known, found, np.nan_to_num(found.min(2, keepdims=True, where=known, initial=np.inf), posinf=0)
        )
        return np.where(known.any(0) | (term > 0), mean.mean(0), -np.inf)
