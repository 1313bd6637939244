"""Explore in growing batches, each aimed by a model of all the episodes before it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tailorplan._runtime import progress
from tailorplan._runtime.display import Displayed, Sheet, number
from tailorplan.data.tags import saveable
from tailorplan.environments.rollout import Behave, rollout, uniform
from tailorplan.environments.simulator import Simulator
from tailorplan.learning.explorer import Explorer
from tailorplan.policy import Policy
from tailorplan.values.tabular.bound import shortfalls
from tailorplan.values.tabular.fitting import FitReport, check_choices, fit_model
from tailorplan.values.tabular.model import Model

_FIRST_BATCH = 16
_FEWEST_TO_STOP = 100
_DRAWS = 4
_GROWTH = 1.4
_BUDGET_OVER_FIRST_BATCH = 60


@saveable("adaptive-report")
@dataclass(frozen=True, eq=False, repr=False)
class AdaptiveReport(Displayed):
    """A run of the adaptive method. Its learning curve is `bounds` against `totals`."""

    episodes: int  # run here, so not counting a resumed log
    totals: np.ndarray  # the episodes in the log at each fit
    bounds: np.ndarray  # the estimated regret bound there
    epsilon: float | None
    delta: float
    fit: FitReport

    @property
    def reached(self) -> bool:
        """Whether the bound fell below `epsilon`."""
        return self.epsilon is not None and bool(self.bounds[-1] < self.epsilon)

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.epsilon is None or self.reached:
            return ()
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
            if np.isfinite(self.bounds[-1])
            else "Every reward so far was the same, so the regret cannot be bounded."
        )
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
    model: Model | None = None
    behave: Behave = uniform
    with env.recoverable(), progress.task("Exploring", episodes) as advance:
        for total in _totals(before, episodes, epsilon):
            size = total - len(env)
            rollout(env, size, behave, seed, n_jobs=n_jobs)
            log, last = env.log, total == before + episodes
            if not last:
                model, _ = fit_model(
                    log.schema, log.episodes, oracle, seed, dynamics=dynamics, warm=model, cautious=False
                )
                draws = model.draws(_DRAWS, int(rng.integers(2**63)))
                curve[total] = shortfalls(model, log.episodes, draws).bound(delta)
                behave = Explorer.of(model, draws, rng)
            if last or (curve[total] < goal and total >= _FEWEST_TO_STOP):
                # The policy that we return is fitted afresh and validated, and must meet epsilon itself.
                final, fitted = fit_model(log.schema, log.episodes, oracle, seed, dynamics=dynamics)
                policy = Policy(log.schema, final, log=log)
                curve[total] = policy.regret_bound(delta)
                if last or curve[total] < goal:
                    break
            advance(size, f"regret bound {number(curve[total])}")
    totals, bounds = np.array(list(curve)), np.array(list(curve.values()))
    return replace(policy, report=AdaptiveReport(len(env) - before, totals, bounds, epsilon, delta, fitted))


def _totals(before: int, episodes: int, epsilon: float | None) -> list[int]:
    """The log's size at each fit. A run that may stop early starts small, whatever its budget."""
    totals = [before + episodes]
    least = max(before * _GROWTH**0.5, _FIRST_BATCH, 0 if epsilon else episodes / _BUDGET_OVER_FIRST_BATCH)
    while totals[-1] / _GROWTH >= least:
        totals.append(int(totals[-1] / _GROWTH))
    return ([before] if before else []) + totals[::-1]
