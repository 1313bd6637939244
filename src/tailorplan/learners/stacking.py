"""Weigh the candidates by regressing what followed held-out actions on their advantages.

This is the R-loss (Nie and Wager, 2021), with weights that are not negative.
"""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.transitions import Transitions
from tailorplan.learners.critic import Critic
from tailorplan.learners.predictions import Predictions


@dataclass(frozen=True)
class Stacking:
    prior_deviation: float = 0.25  # of a weight
    least_weight: float = 0.08
    least_evidence: float = 1.0  # standard errors, for a candidate with no prior weight
    rare: float = 0.03  # the probability below which few rows can correct an action's predicted value

    def weights(
        self,
        critic: Critic,
        predictions: Predictions,
        extrapolation: np.ndarray,
        prior: np.ndarray,
        among: np.ndarray,
    ) -> np.ndarray:
        """(k,) for the candidates `among` (k,). Their sum is the calibration slope of the advantages."""
        from scipy.optimize import nnls

        rows, y = critic.rows, critic.residual
        prior = prior * among if (prior * among).any() else among / among.sum()
        x = predictions.advantages[:, np.arange(len(y)), rows.episodes.action].T * among
        precision = critic.nuisances.precision(rows, y)
        # Heavy rows are often noisy ones too, so the evidence is scaled by its sandwich variance.
        size = (x * x).sum(1) * precision
        precision = precision * size.sum() / (size @ (precision * y**2) + 1e-300)
        gram = (x.T * precision) @ x + np.diag(extrapolation @ precision + self.prior_deviation**-2)
        moments, used = (precision * y) @ x + prior / self.prior_deviation**2, among.copy()
        while used.any():
            inner, weights = gram[np.ix_(used, used)], np.zeros(len(prior))
            root = np.linalg.cholesky(inner + 1e-10 * np.diag(inner.diagonal()))
            weights[used] = nnls(root.T, np.linalg.solve(root, moments[used]))[0]
            least = np.full(len(prior), self.least_weight * weights.sum())
            errors = np.linalg.norm(np.linalg.inv(root), axis=0)
            least[used] = np.maximum(least[used], self.least_evidence * errors * (prior[used] == 0))
            if not weights.any():
                break
            over_least = np.where(used, weights / least, np.inf)
            if over_least.min() >= 1 or used.sum() == 1:
                return weights
            used[over_least.argmin()] = False
        return prior * self.least_weight

    def extrapolation(self, predictions: Predictions) -> np.ndarray:
        """(k, m) each candidate's squared errors that no logged row would show.

        They are how far its values lie outside the possible returns, and its advantages for actions that it
        may choose but that the log seldom takes. Those count as if rows had shown no advantage.
        """
        nuisances = predictions.nuisances
        unseen = (self.rare - nuisances.probabilities).clip(0) * np.isfinite(nuisances.open)
        possible, found = possible_returns(predictions.rows), np.empty(predictions.q.shape[:2])
        for k, (q, advantages) in enumerate(zip(predictions.q, predictions.advantages, strict=True)):
            values = (q + nuisances.open).max(1)
            beyond = (values - values.clip(*possible)) * predictions.gives_returns[k]
            found[k] = np.einsum("ma,ma,ma->m", unseen, advantages, advantages) + beyond**2
        return found


def possible_returns(rows: Transitions) -> np.ndarray:
    """(2, m) the least and the most that can be earned from each row on, by what steps are seen to pay."""
    reward, schema = rows.episodes.reward, rows.schema

    def extremes(among: np.ndarray) -> np.ndarray:
        """The least, negated, and the most."""
        return np.array([-reward[among].min(initial=np.inf), reward[among].max(initial=-np.inf)])

    going, ending, last = extremes(rows.followed | rows.lost), extremes(rows.ended), extremes(~rows.lost)
    if schema.ongoing:
        forever = going / (1 - schema.discount)
        bounds = [np.maximum(forever, ending)]
    else:
        bounds = [last if rows.final.any() else extremes(rows.weight > 0)]
        while len(bounds) < schema.space.horizon:
            bounds.append(np.maximum(ending, going + schema.discount * bounds[-1]))
    return (np.array(bounds[::-1]) * [-1, 1])[rows.stage].T
