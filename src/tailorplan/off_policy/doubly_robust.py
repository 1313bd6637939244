"""Doubly robust scores, one for each episode, whose mean estimates a policy's value.

    score = V(first row) + sum over rows of weight * TD residual
    TD residual = reward + discount * V(next row) - Q(row)

V and Q are first targeted, last stage first, by a regression with the same weights on the features that
calibrate them (as in longitudinal TMLE). Each stage's weighted residuals then sum to zero, so the estimate
is the mean of the targeted V. The regression also brings the calibration's own noise into the scores.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from tailorplan.data.episodes import UNSEEN
from tailorplan.data.transitions import standardised
from tailorplan.off_policy import importance_weights
from tailorplan.off_policy.balancing import Basis, regress
from tailorplan.off_policy.behaviour import Behaviour
from tailorplan.off_policy.carry_over import carry_over
from tailorplan.off_policy.confounding import hidden_bias
from tailorplan.off_policy.importance_weights import Weights
from tailorplan.off_policy.nuisances import Nuisances
from tailorplan.off_policy.overlap import Overlap, overlap, unlikely
from tailorplan.regression.columns import departures, indicators

_MOST_STATES = 40
# The few rows that took an action at such a probability must stand for all where it was as rare.
_RARE, _RARE_RIDGE = 0.03, 0.05
# Balancing every summary of the past would bring back per-decision weights. The regression adjusts for them.
_PAST_BALANCE_FACTOR = 1000.0


@dataclass(frozen=True, eq=False)
class Noise:
    """What the residuals at each stage are like, whatever the action. Arrays have one value a stage."""

    variance: np.ndarray
    up: np.ndarray  # the size of a rare event above the mean; about 0 for normal noise
    down: np.ndarray
    span: np.ndarray  # the largest from there on: how wrong the model may be where nothing checks it

    @classmethod
    def of(cls, residual: np.ndarray, stage: np.ndarray, stages: int) -> "Noise":
        def mean(column: np.ndarray) -> np.ndarray:
            return np.bincount(stage, column, stages) / np.maximum(np.bincount(stage, minlength=stages), 1)

        unit = np.abs(residual).max(initial=0) or 1.0
        centred = (residual - mean(residual)[stage]) / unit
        variance = mean(centred * centred)

        def size(signed: np.ndarray) -> np.ndarray:
            tail = signed.clip(0)
            skew = mean(signed * signed * signed) / (variance + 1e-300)
            far = mean(tail * tail * tail) / (mean(tail * tail) + 1e-300) - 2 * np.sqrt(variance)
            return unit * np.maximum(skew, far).clip(0)

        largest = np.zeros(stages)
        np.maximum.at(largest, stage, np.abs(residual))
        span = np.maximum.accumulate(largest[::-1])[::-1]
        return cls(unit**2 * variance, size(centred), size(-centred), np.where(span > 0, span, largest.max()))


@dataclass(frozen=True, eq=False)
class Scores:
    """One policy's scores for one outcome, on n episodes with m rows."""

    values: np.ndarray  # (n,)
    adjusted: np.ndarray  # (n,) for the variance: with implied weights, and residuals corrected for leverage
    by_row: np.ndarray  # (m,) the rows' own terms in that
    influence: np.ndarray  # (m,) how far each row's residual moves the weighted sum of the scores
    noise: Noise
    shortfall: np.ndarray  # (m,) how far a row's squared residual falls short of the mean of its cell
    hidden: np.ndarray  # (2, m) the least and the most that undoing any confounding would add to the sum
    weights: Weights
    scorer: "Scorer"
    unseen: np.ndarray | None = None  # (m,) the weight whose outcome rests on no uncensored rows like its own
    span: float = 0.0  # how wrong that outcome could be

    def with_unseen(self, unseen: np.ndarray | None, span: float) -> "Scores":
        """With the share (m,) of each row's outcome that is unseen."""
        log = self.scorer.behaviour.rows
        weight = self.weights.final * log.schema.discount**log.stage
        return self if unseen is None else replace(self, unseen=weight * unseen, span=span)

    def times(self, factor: float) -> "Scores":
        """Of the outcome times a positive factor."""
        scaled: dict = {
            n: factor * getattr(self, n)
            for n in ("values", "adjusted", "by_row", "influence", "hidden", "span")
        }
        return replace(self, **scaled)

    def overlap(self, among: np.ndarray | None = None) -> Overlap:
        """For the episodes `among` (n,), or for all."""
        if among is None or among.all():
            return self._overall
        return self._overlap(among)

    @cached_property
    def _overall(self) -> Overlap:
        return self._overlap(np.ones(len(self.values), bool))

    def _overlap(self, among: np.ndarray) -> Overlap:
        log, mixture = self.scorer.behaviour.rows, self.scorer.nuisances.mixture
        found = overlap(self.scorer.behaviour, self.weights, self.scorer.suspect, self.scorer.floored, among)
        if mixture is None or mixture.unseen is None:
            return found
        weight = self.weights.prior * among[log.episodes.case]
        whole = weight.sum() if log.schema.ongoing else log.case_weight @ among
        beyond = np.bincount(log.stage, weight * mixture.unseen, len(log.stages)) / whole
        return replace(found, violated=np.maximum(found.violated, beyond))


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores one policy, or the behaviour policy itself."""

    behaviour: Behaviour
    nuisances: Nuisances
    main: "Scorer | None" = None  # for other outcomes: the reward's scorer, whose basis made the weights

    @cached_property
    def ratio(self) -> np.ndarray:
        """(m,) the logged action's probability under the policy, over its propensity."""
        if self.nuisances.mixture is not None:
            return self.nuisances.mixture.ratio
        if (action := self.nuisances.action) is None:
            return np.ones(len(self.behaviour.rows))
        return (action == self.behaviour.rows.episodes.action) / self.behaviour.propensity

    @cached_property
    def reachable(self) -> np.ndarray:
        return self.behaviour.rows.reachable(self.ratio > 0)

    @cached_property
    def suspect(self) -> np.ndarray:
        """(m,) bool: the rows at which the log may never show the policy's action."""
        if self.nuisances.mixture is not None:
            return self.nuisances.mixture.suspect
        action = self.nuisances.action
        return self.ratio == 0 if action is None else unlikely(self.behaviour, action)

    @cached_property
    def floored(self) -> np.ndarray:
        """(m,) the share of a row's weight that is lost by raising its estimated propensity to the floor."""
        behaviour = self.behaviour
        if self.nuisances.action is None or not behaviour.estimated.any():
            return np.zeros(len(behaviour.rows))
        return (1 - self._likelihood / behaviour.floor).clip(0) * behaviour.estimated

    @cached_property
    def td_residual(self) -> np.ndarray:
        """(m, J). With a horizon, the rows that stayed make up for censored ones."""
        log, nuisances = self.behaviour.rows, self.nuisances
        later = log.at_next_row(nuisances.value)
        if not log.schema.ongoing:
            seen = (log.followed / self.behaviour.stay)[:, None] * (later - nuisances.ahead)
            later = log.going_on[:, None] * nuisances.ahead + seen
        residual = nuisances.outcome + log.schema.discount * later - nuisances.expected
        return residual * ~(log.lost & log.schema.ongoing)[:, None]

    def weights(self, trace: float) -> Weights:
        if self.behaviour.rows.schema.ongoing:
            return importance_weights.stationary(
                self.behaviour, self.ratio, self.reachable, trace, self.basis(0)
            )
        return importance_weights.by_steps(
            self.behaviour, self.ratio, self.nuisances.ratio, trace, self.basis, self._largest_ratio
        )

    def scores(self, weights: Weights) -> list[Scores]:
        """For each outcome."""
        log, episodes = self.behaviour.rows, self.behaviour.rows.episodes
        correction, residual, leverage = self._targeted(weights.final)
        discounts, sampled = log.schema.discount**log.stage, log.weight
        influence = weights.implied * discounts
        starts = (self.nuisances.value + correction)[episodes.first]
        advantages, found = self.nuisances.value - self.nuisances.expected, []
        columns = starts, self.nuisances.outcome, residual, self.td_residual, advantages
        for noise, start, paid, left, raw, advantage in zip(
            self._noise, *(c.T for c in columns), strict=True
        ):
            late, spread, hidden = 0.0, np.zeros(len(episodes)), np.zeros((2, len(log)))
            if self.nuisances.action is not None:
                late, spread = carry_over(
                    self.behaviour,
                    self.nuisances.action,
                    influence,
                    raw,
                    paid if self.nuisances.features else None,
                )
                hidden = hidden_bias(self.behaviour, self.nuisances.action, advantage, raw)
                hidden *= weights.prior * discounts
            values = start + late + np.bincount(episodes.case, weights.final * discounts / sampled * left)
            by_row = influence / sampled * left / np.sqrt(1 - leverage)
            adjusted = start + late + spread + np.bincount(episodes.case, by_row)
            if not log.schema.ongoing:  # the first value, as the sum of the rows' terms that it telescopes to
                by_row = by_row + departures(paid - raw + advantage, log.stage) * discounts
            shortfall = (self.typical(left**2) - left**2) * (self.ratio > 0)
            found.append(Scores(values, adjusted, by_row, influence, noise, shortfall, hidden, weights, self))
        return found if self.main else _with_unseen(found)

    def typical(self, column: np.ndarray) -> np.ndarray:
        """(m,) the mean over the rows of the same stage and state that took the policy's action."""
        log, agrees = self.behaviour.rows, self.ratio > 0
        cell = log.stage * len(log.schema.space.states) + log.episodes.state
        return (np.bincount(cell, column * agrees) / np.maximum(np.bincount(cell, agrees), 1))[cell]

    def basis(self, stage: int) -> Basis:
        """The state, a few summaries of the model and the past, the features, and the context by state."""
        if self.main is not None:
            return self.main.basis(stage)
        if stage not in self._bases:
            self._bases[stage] = self._basis(self.behaviour.rows.stages[stage])
        return self._bases[stage]

    def _targeted(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The correction (m, J) to V, the residuals (m, J) that are left, and the rows' leverage (m,)."""
        log, stay, discount = self.behaviour.rows, self.behaviour.stay, self.behaviour.rows.schema.discount
        (correction, residual), leverage = np.zeros((2, *self.td_residual.shape)), np.zeros(len(log))
        for stage, rows in reversed([*enumerate(log.stages)]):
            if not len(rows):
                continue
            basis, later = self.basis(stage), log.at_next_row(correction, rows)
            inverse = log.followed[rows] / stay[rows]
            usual = (w[rows] * inverse) @ later / max(w[rows] @ inverse, 1e-300)
            later = log.going_on[rows, None] * usual + inverse[:, None] * (later - usual)
            outcome = self.td_residual[rows] + discount * later
            coefficients, leverage[rows] = regress(basis, w[rows], outcome)
            correction[rows] = basis.features @ coefficients
            residual[rows] = outcome - (correction[rows] if basis.net is None else basis.net @ coefficients)
        return correction, residual, leverage

    @cached_property
    def _noise(self) -> list[Noise]:
        log = self.behaviour.rows
        known = ~(log.lost & log.schema.ongoing)
        return [Noise.of(column[known], log.stage[known], len(log.stages)) for column in self.td_residual.T]

    @cached_property
    def _largest_ratio(self) -> float:
        """A mixture's ratios are truncated, since its rarest actions may count for little of it."""
        if self.nuisances.mixture is None:
            return np.inf
        noise = self._noise[0]
        skew = np.mean(np.maximum(noise.up, noise.down) / np.sqrt(noise.variance).clip(1e-300))
        return importance_weights.truncation(self.ratio, float(skew))

    @cached_property
    def _bases(self) -> dict[int, Basis]:
        return {}

    @cached_property
    def _likelihood(self) -> np.ndarray:
        """(m,) of the policy's action, under practice."""
        assert self.nuisances.action is not None
        return self.behaviour.probability_of(self.nuisances.action)

    @cached_property
    def _summaries(self) -> np.ndarray:
        """(m, any). The sum of earlier residuals is a proxy for a case's unmodelled effect."""
        log, nuisances = self.behaviour.rows, self.nuisances
        columns = [
            nuisances.value[:, 0] if nuisances.prior_value is None else nuisances.prior_value,
            nuisances.summaries,
        ]
        if not log.schema.ongoing:
            known = self.td_residual[:, 0]
            if nuisances.prior_value is not None:  # nor may the last residual know of this row's action
                known = (
                    known
                    - log.schema.discount
                    * log.at_next_row(nuisances.value - nuisances.prior_value[:, None])[:, 0]
                    / self.behaviour.stay
                )
            columns.append(log.episodes.before(known))
        return np.column_stack(columns).astype(np.float32)

    def _basis(self, rows: np.ndarray) -> Basis:
        log, summaries = self.behaviour.rows, self._summaries[rows].astype(float)
        state, x = log.episodes.state[rows], log.contexts.condensed.values[log.episodes.case[rows]]
        level = np.bincount(state, summaries[:, 0])[state] / np.bincount(state)[state]
        summaries, cost = standardised(np.column_stack([level, summaries])), 10 + 4 * x.shape[1]
        blocks: list[tuple[np.ndarray, Any, Any]] = [
            (np.ones((len(rows), 1)), 0, False),
            (summaries, 20, False),
        ]
        if self.nuisances.action is not None:
            likelihood = self._likelihood[rows, None]  # on its own scale, since it may vary by chance alone
            blocks += [(likelihood, 1, False), (likelihood < _RARE, _RARE_RIDGE, False)]
        if (features := self.nuisances.features) is None:
            blocks.append((x, cost, False))
        else:
            blocks.append((features.values[rows], 2 * cost / features.relevance, features.past))
        if np.ptp(state):
            blocks += [(indicators(state, _MOST_STATES), 3, False), (x * summaries[:, :1], 2 * cost, False)]
        values = np.column_stack([block[0] for block in blocks]).astype(np.float32)
        values[:, 1:] -= values[:, 1:].mean(0)
        ridge, past = (np.hstack([np.broadcast_to(b[i], b[0].shape[1]) for b in blocks]) for i in (1, 2))
        net = (
            values - np.float32(log.schema.discount) * log.at_next_row(values) if log.schema.ongoing else None
        )
        return Basis(values, ridge, net, np.where(past, _PAST_BALANCE_FACTOR, 1.0))


def logged_scores(behaviour: Behaviour, outcome: np.ndarray) -> list[Scores]:
    """The behaviour policy's scores for each of J outcomes (m, J), where no episode is censored."""
    log, episodes, zero = behaviour.rows, behaviour.rows.episodes, np.zeros(outcome.shape)
    sampled, discounts = log.weight, log.schema.discount**episodes.step
    scorer = Scorer(behaviour, Nuisances(None, outcome, zero, zero, zero, sampled, zero, None))
    weights = Weights(*[sampled] * 6)
    start, hidden, found = log.stage[episodes.first], np.zeros((2, len(log))), []
    for column in outcome.T:
        each, by_row = (
            np.bincount(episodes.case, column * discounts),
            departures(column, log.stage) * discounts,
        )
        noise = Noise.of(each, start, len(log.stages))
        found.append(
            Scores(each, each, by_row, sampled * discounts, noise, 0 * sampled, hidden, weights, scorer)
        )
    return _with_unseen(found)


def _with_unseen(found: list[Scores]) -> list[Scores]:
    """As for the reward. The scores of another outcome are given their own."""
    log = found[0].scorer.behaviour.rows
    if (completion := log.episodes.completion) is None:
        return found
    raw = log.episodes.raw_reward
    span = log.schema.follow_up or np.nanmax(raw) - np.nanmin(raw)
    return [each.with_unseen(completion[:, UNSEEN], span) for each in found]
