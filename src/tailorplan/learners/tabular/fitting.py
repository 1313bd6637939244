"""Fit a whole model to episodes: the same support, folds and pessimism for every oracle."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import call
from typing import Any

import numpy as np

from tailorplan._runtime import progress
from tailorplan._runtime.compiling import in_threads
from tailorplan._runtime.display import Displayed, Sheet, Table, number
from tailorplan.data.episodes import Episodes
from tailorplan.data.labels import listed
from tailorplan.data.ranges import envelope
from tailorplan.data.schema import Schema
from tailorplan.data.tags import saveable
from tailorplan.errors import InputError
from tailorplan.learners.outcome import Outcome, Tried
from tailorplan.learners.tabular.adapter.estimator_oracle import EstimatorOracle
from tailorplan.learners.tabular.hierarchical.model_averaging import HierarchicalOracle
from tailorplan.learners.tabular.known_dynamics import KnownArray, check_moves, known_dynamics
from tailorplan.learners.tabular.model import Model, Part
from tailorplan.learners.tabular.oracle import Fitted, Oracle, Rows, Validation
from tailorplan.learners.tabular.ordering import state_ranks
from tailorplan.learners.tabular.periods import ByPeriod, age_matters, age_periods, export_periods
from tailorplan.learners.tabular.pessimism import penalty, posterior_penalty
from tailorplan.learners.tabular.rows import (
    known_moves,
    logged_rows,
    thinned,
    with_clipped_rewards,
    with_survivors,
)
from tailorplan.learners.tabular.sparse import SteadyOracle
from tailorplan.learners.tabular.support import find_support, seen_support
from tailorplan.planning.mdps import Support
from tailorplan.regression.columns import departures
from tailorplan.regression.estimator import is_classifier

_CASES = 16
_SLIGHT = 0.05  # of the sampling variance of the pairs' own means
_FEWEST_PAIRS = 100
_FEW_STATES = 12  # with no more, the hierarchical model has room for every edge


@saveable("fit-report")
@dataclass(frozen=True, repr=False)
class FitReport(Displayed, Tried):
    """The families that were tried. There are none for a part that is known, or has too few rows."""

    episodes: int
    transitions: tuple[Validation, ...]
    rewards: tuple[Validation, ...]
    outcome: Outcome | None = None

    def sheet(self) -> Sheet:
        losses = ("Transitions", "Log loss", self.transitions), ("Rewards", "Squared error", self.rewards)
        tables = [_families_table(part, loss, families) for part, loss, families in losses if families]
        trial = self.outcome.parts if self.outcome else []
        return Sheet(f"Fitted to {self.episodes:,} episodes.", [*trial, *tables])


def _families_table(part: str, loss: str, families: tuple[Validation, ...]) -> Table:
    """Each family's held-out loss beside that of the context-free one, which comes first."""
    rows, context_free = [], families[0].loss
    for each in families:
        relative = f"{each.loss / context_free - 1:+z.1%}" if context_free > 0 else "-"
        rows.append((each.family, number(each.loss, 4), relative, f"{each.weight:.0%}"))
    return Table((part, f"{loss}, held out", "Against no context", "Weight"), rows)


@progress.task("Fitting")
def fit_model(
    schema: Schema,
    episodes: Episodes,
    oracle: Any = None,
    seed: int = 0,
    *,
    dynamics: Any = None,
    warm: Model | None = None,
    cautious: bool = True,
) -> tuple[Model, FitReport]:
    """Fit rewards and, unless `dynamics` gives them, transitions. See `split_oracle` for `oracle`.

    A model that only guides exploring need not be `cautious`: it has no penalty, and clips no
    outlying reward. With no horizon, the model is the same at all ages unless held-out cases show otherwise.
    By default, many states with no context or step that matters get a model of counts.
    """
    space = schema.space
    if cautious:
        episodes = with_clipped_rewards(space, episodes)
    rank = state_ranks(space, episodes)
    if dynamics is None:
        episodes = with_survivors(space, episodes, schema.ongoing)
    fitting = _Fitting(schema, episodes, rank, seed, cautious and len(episodes) > 0)
    if oracle is not None or dynamics is not None or len(space.states) <= _FEW_STATES:
        return fitting.penalised(*fitting.by_oracle(oracle, dynamics, warm))
    if (episodes.contexts == episodes.contexts[:1]).all():
        return fitting.by_counts() or fitting.penalised(*fitting.by_oracle(None, None, warm))
    model, report = fitting.by_oracle(None, None, warm)
    counted = fitting.by_counts() if cautious and _ignores_context(model, episodes) else None
    return counted or fitting.penalised(model, report)


@dataclass(frozen=True, eq=False)
class _Fitting:
    """What the two kinds of fit share."""

    schema: Schema
    episodes: Episodes
    rank: np.ndarray
    seed: int
    cautious: bool

    def by_counts(self) -> tuple[Model, FitReport] | None:
        """The model that reads neither context nor step, unless the step matters."""
        from tailorplan.learners.tabular.counts.count_model import (  # loads scipy.sparse
            fit_counts,
            is_stationary,
        )

        space, episodes = self.schema.space, self.episodes
        seen = seen_support(space, episodes)
        if not len(seen) or not is_stationary(rows := self._rows(episodes, seen, np.zeros(len(seen)))):
            return None
        moves, rewards, loss = fit_counts(rows, space.is_terminal, self.schema.discount, self.seed)
        periods = np.zeros(1 if self.schema.ongoing else space.horizon, np.int64)
        model = self._model(moves.support, ByPeriod(moves, periods), ByPeriod(rewards, periods), len(periods))
        if self.cautious:
            model = replace(model, penalty=posterior_penalty(model, episodes, moves, rewards))
        return model, FitReport(len(episodes), (Validation("counts", loss, 1.0),), ())

    def by_oracle(self, oracle: Any, dynamics: Any, warm: Model | None) -> tuple[Model, FitReport]:
        schema, episodes, seed = self.schema, self.episodes, self.seed
        space, ongoing = schema.space, schema.ongoing
        oracles = [_as_oracle(each, ongoing) for each in split_oracle(oracle)]
        if dynamics is None:
            known, (support, prior) = None, find_support(space, episodes, self.rank)
        else:
            support, known = known_dynamics(dynamics, schema)
            check_moves(support, known, schema, episodes)
            prior = np.zeros(len(support))
        rows = self._rows(thinned(episodes, len(space.actions), seed), support, prior)

        def fit(periods: np.ndarray) -> tuple[Model, FitReport]:
            moves = known
            if isinstance(known, KnownArray) and len(known.probabilities) == 1:
                moves = replace(known, horizon=len(periods))
            elif known is not None:  # they may differ at each of the space's steps
                periods = periods.take(np.arange(space.horizon), mode="clip")
            by_period = replace(rows, horizon=int(periods[-1]) + 1, step=periods.take(rows.step, mode="clip"))
            transitions, rewards = _fit_parts(by_period, periods, oracles, moves, warm, seed)
            model = self._model(support, transitions.part, rewards.part, len(periods))
            return model, FitReport(len(episodes), transitions.validation, rewards.validation)

        model, report = fit(np.zeros(1, np.int64) if ongoing else export_periods(episodes, space.horizon))
        if ongoing and len(episodes) and age_matters(model, episodes, seed):
            return fit(age_periods(episodes))
        return model, report

    def penalised(self, model: Model, report: FitReport) -> tuple[Model, FitReport]:
        if self.cautious:
            model = replace(model, penalty=penalty(model, self.episodes, self.seed))
        return model, report

    def _rows(self, episodes: Episodes, support: Support, prior: np.ndarray) -> Rows:
        schema = self.schema
        return logged_rows(schema.space, episodes, support, prior, self.rank, schema.ongoing, self.seed)

    def _model(self, support: Support, transitions: Part, rewards: Part, horizon: int) -> Model:
        schema, space, episodes = self.schema, self.schema.space, self.episodes
        given = space.reward_range and sorted(schema.sign * bound for bound in space.reward_range)
        reward_range = (given[0], given[1]) if given else envelope(episodes.reward, episodes.case)
        visits = replace(episodes, step=episodes.step.clip(max=horizon - 1)).visits(
            (horizon, *space.shape[1:])
        )
        return Model(
            support, transitions, rewards, space.is_terminal, schema.allowed, visits, reward_range,
            discount=schema.discount, ongoing=schema.ongoing,
        )  # fmt: skip


def _ignores_context(model: Model, episodes: Episodes) -> bool:
    """Whether what the context changes in `model` is slight beside the noise in the pairs' own means."""
    cases = np.random.default_rng(0).permutation(len(episodes))[:_CASES]
    mdps, tries = model.mdps(episodes.contexts[cases]), model.visits.sum(0).ravel()
    p, r = mdps.probabilities.tables, mdps.rewards.tables
    moving = tries[model.support.pair] @ (p.var(2) / p.mean(2).clip(1e-9)).max(0)
    paying = tries @ r.var(2).max(0)
    pair = episodes.state * model.support.n_actions + episodes.action
    noise = departures(episodes.reward, pair).var() + 1e-6 * episodes.reward.var()
    slight = _SLIGHT * max(int(np.count_nonzero(tries)), _FEWEST_PAIRS)
    return bool(moving <= slight and paying <= slight * noise + 1e-12)


def _fit_parts(
    rows: Rows, periods: np.ndarray, oracles: list[Oracle], known: Part | None, warm: Model | None, seed: int
) -> list[Fitted]:
    """Transitions and rewards for the steps `periods` (H,), from rows whose steps are those periods."""
    earlier = (
        [getattr(part, "part", part) for part in (warm.transitions, warm.rewards)] if warm else [None] * 2
    )

    def by_step(fitted: Fitted) -> Fitted:
        return (
            fitted if rows.horizon == len(periods) else replace(fitted, part=ByPeriod(fitted.part, periods))
        )

    def fit_transitions() -> Fitted:
        if known is not None:
            return Fitted(known, ())
        return by_step(oracles[0].fit_transitions(known_moves(rows, seed), seed, earlier[0]))

    def fit_rewards() -> Fitted:
        return by_step(oracles[1].fit_rewards(rows, seed, earlier[1]))

    ours = all(isinstance(oracle, HierarchicalOracle) for oracle in oracles)
    return in_threads(call, (fit_transitions, fit_rewards), threaded=ours)


def check_choices(schema: Schema, oracle: Any, dynamics: Any) -> None:
    """Refuse a bad `oracle` or `dynamics` before any episode is spent."""
    for given in split_oracle(oracle):
        _as_oracle(given, schema.ongoing)
    # Terminal states may not be known yet, so only the shape of the dynamics can be judged.
    if dynamics is not None:
        known_dynamics(dynamics, replace(schema, allowed=np.zeros_like(schema.allowed)))


def split_oracle(oracle: Any) -> tuple[Any, Any]:
    """What the user gave for transitions and for rewards; None stands for the default.

    `oracle` is None, an estimator, an `Oracle`, or a dict of those under "transitions" and "rewards".
    A classifier alone is for the transitions, and an `Oracle` for the parts that it can fit.
    """
    if fits := [part for part in ("transitions", "rewards") if hasattr(oracle, f"fit_{part}")]:
        oracle = dict.fromkeys(fits, oracle)
    if not isinstance(oracle, Mapping):
        return oracle, None if oracle is None or _classifies(oracle) else oracle
    if unknown := [key for key in oracle if key not in ("transitions", "rewards")]:
        raise InputError(f"`oracle` has the key {listed(unknown)}. Use 'transitions' and 'rewards'.")
    return oracle.get("transitions"), oracle.get("rewards")


def _classifies(oracle: Any) -> bool:
    return not isinstance(oracle, type) and is_classifier(oracle)


def _as_oracle(given: Any, ongoing: bool) -> Oracle:
    if given is None:
        return SteadyOracle() if ongoing else HierarchicalOracle()
    return (
        given
        if hasattr(given, "fit_transitions") or hasattr(given, "fit_rewards")
        else EstimatorOracle(given)
    )
