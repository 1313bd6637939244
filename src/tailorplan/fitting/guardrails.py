"""The best policy whose other outcomes keep within limits, by Lagrangian relaxation.

The reward and each guarded outcome are fitted without each fold. Their priced sum then decides for that
fold's rows, and the doubly robust estimator judges those decisions. Each price is the least at which its
outcome's one-sided 95% bound is within the limit. The policy is the mean of the folds' fits, so it is what
was judged.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from tailorplan.data.episodes import Episodes
from tailorplan.data.schema import Schema
from tailorplan.deciding.capacity import Resource
from tailorplan.errors import InputError
from tailorplan.evaluation.analyses.secondary_outcomes import Change, Outcome, changes
from tailorplan.evaluation.cross_fitting import CrossFitting
from tailorplan.evaluation.policy_evaluation import PolicyEvaluation, possible_sums
from tailorplan.evaluation.targets.target import Target
from tailorplan.fitting.guardrail_report import Guardrail, GuardrailReport, TradeOff
from tailorplan.ingest.log import Log
from tailorplan.learners.action_values import ActionValues
from tailorplan.learners.lagrangian import Lagrangian
from tailorplan.off_policy.behaviour import FOLDS
from tailorplan.off_policy.completion import Completion
from tailorplan.off_policy.intervals import ALPHA, Interval

Fit = Callable[..., tuple[ActionValues, Any]]
"""From a schema, episodes and `cautious` to action values and their report."""

_ONE_SIDED = ndtri(ALPHA) / ndtri(ALPHA / 2)
_HALVINGS, _PASSES = 7, 3
_CURVE = (0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 1.0)
_MOST = 1e3  # times the usual price, which stands for minding the outcome alone


def fit_guarded(
    log: Log, guardrails: Sequence[Guardrail], limited: Sequence[Resource], fit: Fit, seed: int
) -> tuple[ActionValues | None, GuardrailReport]:
    """The action values, or None if those of the reward alone keep within the limits."""
    search = _Search(log, guardrails, limited, fit, seed)
    levels, cautious = (0.0,) * len(guardrails), True
    if (search.excess(levels, cautious) > 0).any():
        # Caution gives way only where practice itself is beyond a limit.
        cautious = not (search.excess(levels := search.solved(True), True) > 0).any()
        levels = levels if cautious else search.solved(False)
    if (failed := search.excess(levels, cautious) > 0).any():
        guardrail, change = guardrails[j := int(failed.argmax())], search.judged(levels, cautious)[1][j]
        best = change.policy
        raise InputError(
            f"No policy can be shown to keep {guardrail}. The nearest has {best.value:.3g} "
            + (f"(95% interval {best.low:.3g} to {best.high:.3g})" if best.known else "(the log cannot tell)")
            + f", and practice had {change.logged.value:.3g}. Relax the guardrail, or gather more episodes."
        )
    evaluation = search.judged(levels, cautious)[0]
    gain = evaluation.difference(evaluation.policy, evaluation.logged, search.everyone, ALPHA)
    curves = {each.outcome: search.curve(j, levels, cautious) for j, each in enumerate(guardrails)}
    report = GuardrailReport(tuple(guardrails), curves, gain, search.report)
    if not any(levels):
        return None, report
    return Lagrangian.of(search.fits, search.prices(levels), cautious, search.folds.rows.bare), report


class _Search:
    """A price is given by its level from 0 to 1, on which the usual one is a half."""

    def __init__(
        self, log: Log, guardrails: Sequence[Guardrail], limited: Sequence[Resource], fit: Fit, seed: int
    ) -> None:
        self.folds = CrossFitting.of(log, None, seed, FOLDS, 1, None, None)
        self.guardrails, self.limited, self.everyone = guardrails, limited, np.ones(len(log), bool)
        rows, canonical, split = self.folds.rows, self.folds.canonical, self.folds.splits[0]
        columns = [canonical.source.outcomes[each.outcome] for each in guardrails]
        self._outcomes = [
            Outcome(cells, possible_sums(rows, column), unseen)
            for column, (cells, unseen) in zip(
                columns, map(canonical.completion.outcome, columns), strict=True
            )
        ]
        given, self.fits = log.take(canonical.order), []
        self._terms = np.empty((2, 1 + len(guardrails), *rows.bare.permitted.shape))
        for held in (split == k for k in np.unique(split)):
            train = given.take(~held)
            reward, self.report = fit(train.schema, train.episodes)
            others = [fit(*_for_outcome(train, each, seed), cautious=False)[0] for each in guardrails]
            self.fits.append([reward, *others])
            obs, past = given.schema.situations(given.episodes.take(held))
            own = Lagrangian.of(self.fits[-1:], np.zeros(len(others)), True, obs)
            obs = own.situate(obs, past)
            self._terms[:, :, held[rows.episodes.case]] = own.terms(obs, False), own.terms(obs, True)
        spreads = np.array([_spread(each) for each in self._terms[0]])
        self._usual = spreads[0] / spreads[1:]
        self.judged = cache(self._judged)

    def prices(self, levels: Sequence[float]) -> np.ndarray:
        return self._usual * np.array(levels) / (1 - np.array(levels)).clip(1 / _MOST)

    def excess(self, levels: tuple[float, ...], cautious: bool) -> np.ndarray:
        """(G,) how far each outcome's bound lies beyond its limit."""

        def of(guardrail: Guardrail, change: Change) -> float:
            found = (change.difference if guardrail.limit is None else change.policy).signed(guardrail.sign)
            return (
                found.value
                + _ONE_SIDED * (found.high - found.value)
                - guardrail.sign * (guardrail.limit or 0)
            )

        return np.array(list(map(of, self.guardrails, self.judged(levels, cautious)[1])))

    def solved(self, cautious: bool) -> tuple[float, ...]:
        """Raise one price at a time, by bisection, until all the limits hold or none can rise."""
        levels = (0.0,) * len(self.guardrails)
        for j in list(range(len(levels))) * _PASSES:
            if self.excess(levels, cautious)[j] > 0:
                coarse = (level for level in _CURVE if level > levels[j])
                high = next((x for x in coarse if self.excess(_with(levels, j, x), cautious)[j] <= 0), None)
                low = max([levels[j], *(level for level in _CURVE if level < (high or 2))])
                for _ in range(_HALVINGS) if high else ():
                    middle = (low + (high or 1)) / 2
                    within = self.excess(_with(levels, j, middle), cautious)[j] <= 0
                    low, high = (low, middle) if within else (middle, high)
                levels = _with(levels, j, high or 1.0)
        return levels

    def curve(self, j: int, levels: tuple[float, ...], cautious: bool) -> tuple[TradeOff, ...]:
        """As one price changes, and the others stay."""

        def point(level: float) -> TradeOff:
            evaluation, found = self.judged(at := _with(levels, j, level), cautious)
            value: Interval = evaluation.reported(evaluation.policy.unpaired, self.everyone)
            return TradeOff(float(self.prices(at)[j]), value, found[j].policy, level == levels[j])

        return tuple(map(point, sorted({*_CURVE, levels[j]})))

    def _judged(self, levels: tuple[float, ...], cautious: bool) -> tuple[PolicyEvaluation, list[Change]]:
        terms = self._terms[int(cautious)]
        priced = terms[0] + np.tensordot(self.prices(levels), terms[1:], 1)
        target = Target(priced.argmax(1), False, None, np.tensordot(self._usual, terms[1:], 1), priced)
        evaluation = PolicyEvaluation(self.folds, [target], None, self.limited, learned=True)
        return evaluation, list(changes(evaluation, self.everyone, self._outcomes, lambda each: each))


def _for_outcome(log: Log, guardrail: Guardrail, seed: int) -> tuple[Schema, Episodes]:
    """The episodes with an outcome as their reward, higher being better, and no rewards in their past."""
    cells = -guardrail.sign * log.outcomes[guardrail.outcome]
    completion = Completion(log.schema, log.episodes, seed)
    schema = replace(log.schema, follow_up=None, space=replace(log.schema.space, reward_range=None))
    return schema, completion.paying(completion.outcome(cells)[0])


def _spread(values: np.ndarray) -> float:
    """The usual difference between a row's best and worst actions."""
    known = np.isfinite(values)
    return (
        float(np.mean(values.max(1) - values.min(1, where=known, initial=np.inf), where=known.any(1))) or 1.0
    )


def _with(levels: tuple[float, ...], j: int, level: float) -> tuple[float, ...]:
    return (*levels[:j], level, *levels[j + 1 :])
