"""Explore in growing batches, each aimed by a model of all the episodes before it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from math import isqrt
from typing import Any

import numpy as np

from tailorplan._runtime import progress
from tailorplan._runtime.display import Displayed, Sheet, number
from tailorplan.data.tags import saveable
from tailorplan.environments.rollout import Behave, rollout, uniform
from tailorplan.environments.simulator import Simulator
from tailorplan.ingest.log import Log
from tailorplan.learners.choice import fit_values
from tailorplan.learners.tabular.bound import FEWEST_TRIES, escape_probability, posterior_regret
from tailorplan.learners.tabular.fitting import FitReport, check_choices, fit_model
from tailorplan.learners.tabular.model import Model
from tailorplan.online.explorer import Explorer
from tailorplan.online.thompson import Thompson
from tailorplan.policy import Policy

_FIRST_BATCH = 16
_FEWEST_TO_STOP = 100
_DRAWS = 4
_GROWTH = 1.4
_BUDGET_OVER_FIRST_BATCH = 60
_SLOW_FITS = 4
_TOO_MANY_SEQUENCES = "the episodes do not show every sequence of actions"


@saveable("adaptive-report")
@dataclass(frozen=True, eq=False, repr=False)
class AdaptiveReport(Displayed):
    """A run of the adaptive method. Its learning curve is `bounds` against `totals`."""

    episodes: int  # run here, so not counting a resumed log
    totals: np.ndarray  # the episodes in the log at each fit
    bounds: np.ndarray  # the estimated regret bound there
    epsilon: float | None
    delta: float
    fit: Displayed  # the last one's own report
    doubt: str = ""  # why the last bound cannot be trusted, if it cannot

    @property
    def candidates(self) -> tuple[Any, ...]:
        """The learners that the last fit tried; none where the simulator's states tell all."""
        return getattr(self.fit, "candidates", ())

    @property
    def reached(self) -> bool:
        """Whether a bound that can be trusted fell below `epsilon`."""
        return self.epsilon is not None and not self.doubt and bool(self.bounds[-1] < self.epsilon)

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.epsilon is None or self.reached:
            return ()
        if self.doubt:
            return (
                f"The budget of {self.episodes:,} episodes ran out before the regret could be shown to be "
                f"below epsilon = {self.epsilon:g}: {self.doubt}. Go on with `resume`.",
            )
        return (
            f"The budget of {self.episodes:,} episodes ran out with the regret bound at "
            f"{number(self.bounds[-1])}, above epsilon = {self.epsilon:g}. Go on with `resume`.",
        )

    def sheet(self) -> Sheet:
        stopped = f" That is below epsilon = {self.epsilon:g}." if self.reached else ""
        bound = (
            f"Regret is estimated to be at most {number(self.bounds[-1])}, with "
            f"{100 * (1 - self.delta):.4g}% confidence.{stopped} "
            "The estimate assumes that the model can express the problem."
        )
        if not np.isfinite(self.bounds[-1]):
            bound = "Every reward so far was the same, so the regret cannot be bounded."
        elif self.doubt == _TOO_MANY_SEQUENCES:
            bound = (
                f"The regret has no bound but the range of returns, {number(self.bounds[-1])}: {self.doubt}."
            )
        elif self.doubt:
            bound = f"The regret bound is {number(self.bounds[-1])}, but it may be too low: {self.doubt}."
        title = f"Explored {self.episodes:,} episodes adaptively."
        return Sheet(title, [bound, *self.warnings, *self.fit.sheet().parts])

    def plot(self, axes: Any = None) -> Any:
        """Draw the learning curve on Matplotlib axes, by default new ones, and return them."""
        if axes is None:
            from matplotlib import pyplot

            axes = pyplot.figure().add_subplot()
        axes.plot(self.totals, self.bounds, ".-")
        axes.set(xscale="log", xlabel="Episodes", ylabel="Estimated regret bound", ylim=(0, None))
        return axes


def learn_adaptively(
    env: Simulator,
    episodes: int,
    seed: int,
    dynamics: Any,
    oracle: Any,
    epsilon: float | None,
    delta: float,
    n_jobs: int | None,
) -> Policy:
    """Run at most `episodes` beyond those that `env` already holds."""
    check_choices(env.schema, oracle, dynamics)
    rng, before, goal, curve = np.random.default_rng(seed), len(env), epsilon or 0.0, {}
    totals = _totals(before, episodes, epsilon)
    behave: Behave = uniform
    with env.recoverable(), progress.task("Exploring", episodes) as advance:
        advance(len(rollout(env, totals[0] - before, behave, seed, n_jobs=n_jobs)))
        learner = (_ByState if env.is_tabular else _Fitter)(oracle, dynamics, seed)
        for total in learner.stops(totals, epsilon):
            size = total - len(env)
            rollout(env, size, behave, seed, n_jobs=n_jobs)
            log, last = env.log, total == before + episodes
            if not last:
                behave, curve[total] = learner.guide(log, rng, delta, goal)
            if last or (curve[total] < goal and total >= _FEWEST_TO_STOP and not learner.doubt(log, delta)):
                policy = learner.policy(log)  # it must meet epsilon itself
                curve[total], doubt = policy.regret_bound(delta), learner.doubt(log, delta)
                if last or (curve[total] < goal and not doubt):
                    break
            advance(size, f"regret bound {number(curve[total])}")
    sizes, bounds = np.array(list(curve)), np.array(list(curve.values()))
    report = AdaptiveReport(len(env) - before, sizes, bounds, epsilon, delta, policy.report, doubt)
    return replace(policy, report=report)


@dataclass
class _Fitter:
    """Fits as `fit` does, and knows the result only as action values."""

    oracle: Any
    dynamics: Any
    seed: int
    latest: Any = None  # the last fit

    def stops(self, totals: list[int], epsilon: float | None) -> Iterable[int]:
        """A fit takes seconds, so only every other batch gets one."""
        return totals[::-2][: None if epsilon else _SLOW_FITS][::-1]

    def guide(self, log: Log, rng: np.random.Generator, delta: float, goal: float) -> tuple[Behave, float]:
        policy = self.policy(log)
        draws = policy._learned.draws(_DRAWS, int(rng.integers(2**63)))
        return Thompson(log.schema, policy._learned, draws), policy.regret_bound(delta)

    def policy(self, log: Log) -> Policy:
        fitted = fit_values(
            log.schema, log.episodes, self.oracle, self.seed, dynamics=self.dynamics, cautious=False, n_jobs=1
        )
        self.latest = Policy(log.schema, *fitted, log=log)
        return self.latest

    def doubt(self, log: Log, delta: float) -> str:
        """Why the latest fit's regret bound cannot be trusted, or ""."""
        if (model := self.latest._learned.table_model) is not None:
            return _unexplored(model, log, delta)
        return "" if len(self.latest._regret().drawn) else _TOO_MANY_SEQUENCES


@dataclass
class _ByState(_Fitter):
    """Fits the tabular model, which a simulator's states are taken to suffice for."""

    def stops(self, totals: list[int], epsilon: float | None) -> Iterator[int]:
        """The log's sizes at which to fit. Counts are quick, so they get one more inside each batch."""
        yield totals[0]
        for first, end in pairwise(totals):
            if self.latest and self.latest.constant and (between := isqrt(first * end)) > first:
                yield between
            yield end

    def guide(self, log: Log, rng: np.random.Generator, delta: float, goal: float) -> tuple[Behave, float]:
        """The next batch's behaviour and the regret bound, from a quick fit that starts at the last one.

        Once the bound meets the `goal`, all that is left is to make it trustworthy.
        """
        self.latest = model = self._fit(log, warm=self.latest, cautious=False)[0]
        draws = model.draws(_DRAWS, int(rng.integers(2**63)))
        explorer, bound = (
            Explorer.of(model, draws, rng),
            posterior_regret(model, log.episodes, draws).bound(delta),
        )
        return Explorer.escaping(model, rng) if bound < goal and self.doubt(log, delta) else explorer, bound

    def policy(self, log: Log) -> Policy:
        """Fitted afresh and validated."""
        self.latest, report = self._fit(log)
        return Policy(log.schema, self.latest, report, log=log)

    def doubt(self, log: Log, delta: float) -> str:
        return _unexplored(self.latest, log, delta)

    def _fit(self, log: Log, **options: Any) -> tuple[Model, FitReport]:
        return fit_model(log.schema, log.episodes, self.oracle, self.seed, dynamics=self.dynamics, **options)


def _unexplored(model: Model, log: Log, delta: float) -> str:
    if (chance := escape_probability(model, log.episodes)) <= delta:
        return ""
    return (
        f"some policy has a {chance:.0%} chance of coming to a state and action that were tried fewer than "
        f"{FEWEST_TRIES} times, and a larger reward may lie there"
    )


def _totals(before: int, episodes: int, epsilon: float | None) -> list[int]:
    """The log's size after each batch. A run that may stop early starts small, whatever its budget."""
    totals = [before + episodes]
    least = max(before * _GROWTH**0.5, _FIRST_BATCH, 0 if epsilon else episodes / _BUDGET_OVER_FIRST_BATCH)
    while totals[-1] / _GROWTH >= least:
        totals.append(int(totals[-1] / _GROWTH))
    return ([before] if before else []) + totals[::-1]
