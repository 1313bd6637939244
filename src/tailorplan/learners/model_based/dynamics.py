"""One step, from the history and the action: what is measured next, the ending and the reward."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan.data.history import History
from tailorplan.data.observations import Observations
from tailorplan.data.schema import Schema
from tailorplan.learners.action_inputs import action_columns
from tailorplan.learners.model_based.distributions import Forecast, Mixture
from tailorplan.learners.model_based.variables import Variable


@dataclass(frozen=True, eq=False)
class Step:
    """What is expected of m rows and their actions."""

    forecasts: list[Forecast]  # of each variable, and last of the reward, if the episode goes on
    ending: np.ndarray  # (m,) its probability
    reward: np.ndarray  # (m,) the mean, in the log's units


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Fitted in stages, each of which may read what the earlier ones expect.

    So a reward that depends on where a measurement lands needs only one input for that. Inputs are the
    history, the action, and for each variable its expected value and its first class's probability, and
    last whether the episode ends. Variables that nothing depends on are left out.
    """

    schema: Schema
    history: History
    variables: list[Variable]
    rough: list[Any]  # each variable's first regression, or None for categories
    outcomes: list[Mixture]
    ending: Any  # a logistic regression, or None where no episode ends early
    reward: Mixture
    seen: np.ndarray  # (2, 2) the least and the most that a row paid, if its episode went on and if it ended
    residuals: np.ndarray  # (rows, variables + 1) standardised, and drawn a row at a time
    # (m, variables + 1) how each logged step's variables and ending departed from what was expected.
    # Their mean is 0 for any action.
    innovations: np.ndarray
    closing: Any = None  # where episodes may end early, a regression of the last step's extra reward

    @property
    def features(self) -> np.ndarray:
        """The history's features that a step depends on."""
        fits = [*self.rough, *self.outcomes, self.ending, self.reward, self.closing]
        used = np.unique(np.concatenate([fit.inputs for fit in fits if fit is not None]))
        return used[used < self.history.width]

    def step(self, x: np.ndarray, action: np.ndarray) -> Step:
        inputs = Inputs(self.history, x, action, len(self.variables))
        inputs.add_rough_forecasts(self.rough)
        forecasts = inputs.add_forecasts(self.outcomes)
        ending = probability(self.ending, inputs.table)
        paid, mean = self.expected_reward(inputs.table, ending)
        if self.closing is not None and (final := x[:, self.history.fixed + 1] > 0).any():
            mean[final] += self.closing.predict(inputs.table[final])
        return Step([*forecasts, paid], ending, mean)

    def expected_reward(self, table: np.ndarray, ending: np.ndarray) -> tuple[Forecast, np.ndarray]:
        """The reward if the episode goes on, and its mean (m,) under these probabilities of ending.

        The last column of `table` is left holding that mean, for `closing` to read.
        """
        table[:, -1] = 0
        paid = self.reward.forecast(table)
        table[:, -1] = 1
        at_the_end = self.reward.forecast(table) if table.shape[1] - 1 in self.reward.inputs else paid
        mean = (1 - ending) * paid.expected.clip(*self.seen[0]) + ending * at_the_end.expected.clip(
            *self.seen[1]
        )
        table[:, -1:] = self.history.rewards(mean[:, None])
        return paid, mean

    def noise(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """(2, variables + 1, n) uniform numbers and the residuals for n steps."""
        residuals = self.residuals[rng.integers(len(self.residuals), size=n)].T
        return np.array([rng.random(residuals.shape), residuals], np.float32)

    def advance(
        self, obs: Observations, rows: np.ndarray, action: np.ndarray, step: Step, noise: np.ndarray
    ) -> Observations:
        """The next observations of `obs[rows]`, given that they go on. The other arguments are by row."""
        history, state, now = self.history, obs.state[rows], obs.step[rows] + 1
        scaled = np.zeros((len(rows), self.schema.measured.width + 1), np.float32)
        *values, paid = (
            outcome.sample(forecast, *own)
            for outcome, forecast, own in zip(
                [*self.outcomes, self.reward], step.forecasts, noise.swapaxes(0, 1), strict=True
            )
        )
        for variable, value in zip(self.variables, values, strict=True):
            variable.write(value, scaled, state)
        scaled[:, -1:] = history.rewards(paid[:, None])
        x, eligible = history.advanced(obs.features, rows, now, action, state, scaled), obs.eligible[rows]
        permitted = self.schema.permitted(eligible, state, scaled)
        if self.schema.past_rules:
            permitted &= self.schema.open_after(*history.counts(x))
        permitted |= ~permitted.any(1, keepdims=True)
        return Observations(scaled[:, :0], eligible, state, now, permitted, scaled[:, :0], x)


class Inputs:
    """The table that every stage reads, and that each fills in further."""

    def __init__(self, history: History, x: np.ndarray, action: np.ndarray, variables: int) -> None:
        actions = action_columns(history.n_actions)
        self.first = x.shape[1] + actions.shape[1]
        self.table = np.zeros((len(x), self.first + 2 * variables + 1), np.float32)
        self.table[:, : x.shape[1]], self.table[:, x.shape[1] : self.first] = x, actions[action]

    def add_rough_forecasts(self, fits: list[Any]) -> None:
        for k, fit in enumerate(fits):
            if fit is not None:
                self.table[:, self.first + 2 * k] = fit.predict(self.table)

    def add_forecasts(self, outcomes: list[Mixture]) -> list[Forecast]:
        forecasts = [outcome.forecast(self.table) for outcome in outcomes]
        for k, forecast in enumerate(forecasts):
            self.table[:, self.first + 2 * k] = forecast.expected
            self.table[:, self.first + 2 * k + 1] = forecast.shares[:, 0]
        return forecasts


def probability(fit: Any, x: np.ndarray) -> np.ndarray:
    """(m,) from a logistic regression; 0 if there is none."""
    return np.zeros(len(x)) if fit is None else 1 / (1 + np.exp(-fit.predict(x).clip(-30, 30)))
