"""One step, from the history and the action: what is measured next, the ending and the reward."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan._runtime.compiling import in_threads
from tailorplan.data.history import MOST_NAMED_STATES, NOW, History
from tailorplan.data.schema import Schema
from tailorplan.data.situations import Situations
from tailorplan.values.rows import LoggedRows, action_columns, action_relevance
from tailorplan.values.simulated.oracles import Oracles
from tailorplan.values.simulated.outcomes import Forecast, Outcome, free_rows

_ACTION_SHARE = 0.5  # the action's relevance, beside 1 for the whole history
_FORECAST_RELEVANCE = 0.3  # likewise for all the forecasts
_MOST_RESIDUALS = 20_000


@dataclass(frozen=True)
class Variable:
    """A measurement or the state, as one number for each row: a category by its position."""

    series: range  # the history's series that come from it
    columns: slice | None  # among the encoded measurements; None for the state
    categorical: bool

    def read(self, scaled: np.ndarray, state: np.ndarray) -> np.ndarray:
        if self.columns is None:
            return state.astype(np.float32)
        cells = scaled[:, self.columns]
        return np.where(np.isnan(cells[:, 0]), np.nan, cells.argmax(1)) if self.categorical else cells[:, 0]

    def write(self, values: np.ndarray, scaled: np.ndarray, state: np.ndarray) -> None:
        if self.columns is None:
            state[:] = values.round()
        elif self.categorical:
            scaled[:, self.columns] = (values[:, None] == np.arange(len(self.series))) + 0 * values[:, None]
        else:
            scaled[:, self.columns] = values[:, None]


def variables_of(schema: Schema, history: History) -> list[Variable]:
    measured, found = schema.measured, []
    for place in measured.places.values():
        found.append(
            Variable(range(place.start, place.stop), place, measured.kinds[place.start] == "category")
        )
    if history.n_states > 1:
        series = range(measured.width, len(history.kept) - 1)
        found.append(Variable(series, None, history.n_states <= MOST_NAMED_STATES))
    return found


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
    outcomes: list[Outcome]
    ending: Any  # a logistic regression, or None where no episode ends early
    reward: Outcome
    residuals: np.ndarray  # (rows, variables + 1) standardised, and drawn a row at a time

    @property
    def features(self) -> np.ndarray:
        """The history's features that a step depends on."""
        fits = [*self.rough, *self.outcomes, self.ending, self.reward]
        used = np.unique(np.concatenate([fit.inputs for fit in fits if fit is not None]))
        return used[used < self.history.width]

    def step(self, x: np.ndarray, action: np.ndarray) -> Step:
        inputs = _Inputs(self.history, x, action, len(self.variables))
        inputs.foresee_roughly(self.rough)
        forecasts = inputs.foresee(self.outcomes)
        ending = _probability(self.ending, inputs.table)
        paid = self.reward.forecast(inputs.table)
        mean = self.reward.expected(paid)
        if inputs.table.shape[1] - 1 in self.reward.inputs:
            inputs.table[:, -1] = 1
            mean = mean + ending * (self.reward.expected(self.reward.forecast(inputs.table)) - mean)
        return Step([*forecasts, paid], ending, mean)

    def luck(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """(2, variables + 1, n) the dice and the residuals for n steps."""
        residuals = self.residuals[rng.integers(len(self.residuals), size=n)].T
        return np.array([rng.random(residuals.shape), residuals], np.float32)

    def advance(
        self, at: Situations, rows: np.ndarray, action: np.ndarray, step: Step, luck: np.ndarray
    ) -> Situations:
        """The next situations of `at[rows]`, given that they go on. The other arguments are by row."""
        history, state, now = self.history, at.state[rows], at.step[rows] + 1
        scaled = np.zeros((len(rows), self.schema.measured.width + 1), np.float32)
        *values, paid = (
            outcome.sample(forecast, *own)
            for outcome, forecast, own in zip(
                [*self.outcomes, self.reward], step.forecasts, luck.swapaxes(0, 1), strict=True
            )
        )
        for variable, value in zip(self.variables, values, strict=True):
            variable.write(value, scaled, state)
        scaled[:, -1:] = history.rewards(paid[:, None])
        x, eligible = history.following(at.features, rows, now, action, state, scaled), at.eligible[rows]
        permitted = self.schema.permitted(eligible, state, scaled)
        if self.schema.past_rules:
            permitted &= self.schema.open_after(*history.counts(x))
        permitted |= ~permitted.any(1, keepdims=True)
        return Situations(scaled[:, :0], eligible, state, now, permitted, scaled[:, :0], x)

    def innovations(self, rows: LoggedRows) -> np.ndarray:
        """(m, any) how each logged step departed from what was expected. Their mean is 0 for any action."""
        step, columns = self.step(rows.x, rows.episodes.action), []
        for outcome, forecast, y in zip(
            self.outcomes, step.forecasts, _arrivals(rows, self.variables), strict=False
        ):
            columns.append(np.nan_to_num(y - outcome.expected(forecast)) * rows.followed)
        return np.column_stack([*columns, (rows.ended - step.ending) * ~rows.final])


class _Inputs:
    """The table that every stage reads, and that each fills in further."""

    def __init__(self, history: History, x: np.ndarray, action: np.ndarray, variables: int) -> None:
        actions = action_columns(history.n_actions)
        self.first = x.shape[1] + actions.shape[1]
        self.table = np.zeros((len(x), self.first + 2 * variables + 1), np.float32)
        self.table[:, : x.shape[1]], self.table[:, x.shape[1] : self.first] = x, actions[action]

    def foresee_roughly(self, fits: list[Any]) -> None:
        for k, fit in enumerate(fits):
            if fit is not None:
                self.table[:, self.first + 2 * k] = fit.predict(self.table)

    def foresee(self, outcomes: list[Outcome]) -> list[Forecast]:
        forecasts = [outcome.forecast(self.table) for outcome in outcomes]
        for k, (outcome, forecast) in enumerate(zip(outcomes, forecasts, strict=True)):
            self.table[:, self.first + 2 * k] = outcome.expected(forecast)
            self.table[:, self.first + 2 * k + 1] = forecast.shares[:, 0]
        return forecasts


def fit_dynamics(
    rows: LoggedRows, oracles: Oracles, seed: int, known: list[Variable] | None = None
) -> Dynamics:
    """known: the variables that matter, if an earlier fit has found them."""
    regress, side_by_side = oracles.transitions, in_threads if oracles.own else map
    history, episodes, everything = rows.history, rows.episodes, variables_of(rows.schema, rows.history)
    arrivals, moving, reward = _arrivals(rows, everything), rows.weight * rows.followed, episodes.reward
    plain = _Inputs(history, rows.x, episodes.action, 0).table
    before_end, ends = rows.weight * ~rows.final, rows.ended.any()

    def relevance(
        own: Variable | None, among: list[Variable], forecasts: int = 0, ending: bool = False
    ) -> np.ndarray:
        found = history.relevance.copy()
        for variable in everything:
            found[_features(history, variable)] *= (variable in among) * (4 if variable == own else 1)
        later = np.tile([0.85, 0.15], forecasts) * _FORECAST_RELEVANCE / max(forecasts, 1)
        return np.r_[
            found / found.sum(), _ACTION_SHARE * action_relevance(history.n_actions), later, 0.2 * ending
        ]

    def fit_roughly(k: int) -> Any:
        y, variable = arrivals[k], everything[k]
        return regress(
            plain,
            np.nan_to_num(y),
            moving * ~np.isnan(y) if variable.categorical else free_rows(y, moving),
            relevance=relevance(variable, everything if known is None else known),
            seed=seed,
        )

    # Find the variables that the reward and the ending depend on, then those that they depend on, and so on.
    if known is None:
        quick = {"relevance": relevance(None, everything), "rounds": 4, "seed": seed}
        fits = [
            oracles.rewards(plain, reward, rows.weight, **quick),
            regress(plain, rows.ended, before_end, logistic=True, **quick),
        ]
        opening = history.series[[position for _, position in rows.schema.row_eligibility], NOW]
        states = history.series[rows.schema.measured.width : -1, NOW]  # the rules on actions read them
        used = np.concatenate([opening, states, *(fit.inputs for fit in fits)])
    else:
        used = np.array([history.series[variable.series[0], NOW] for variable in known])
    rough: dict[int, Any] = {}
    while wanted := [
        k for k, v in enumerate(everything) if k not in rough and np.isin(_features(history, v), used).any()
    ]:
        rough |= dict(zip(wanted, side_by_side(fit_roughly, wanted), strict=True))
        used = np.concatenate([rough[k].inputs for k in wanted])
    variables, arrivals = [everything[k] for k in rough], [arrivals[k] for k in rough]
    first = [
        None if variable.categorical else fit for variable, fit in zip(variables, rough.values(), strict=True)
    ]

    inputs = _Inputs(history, rows.x, episodes.action, len(variables))
    inputs.foresee_roughly(first)
    table = inputs.table

    def fit_outcome(k: int) -> Outcome:
        own, likely = inputs.first + 2 * k, relevance(variables[k], variables, len(variables))
        likely[own] += 0.5
        return Outcome.fit(
            table,
            arrivals[k],
            moving,
            None if first[k] is None else table[:, own],
            regress,
            relevance=likely,
            seed=seed,
        )

    outcomes = list(side_by_side(fit_outcome, range(len(variables))))
    forecasts, likely, ending = inputs.foresee(outcomes), relevance(None, variables, len(variables)), None
    if ends:
        ending = regress(table, rows.ended, before_end, logistic=True, relevance=likely, seed=seed)
    table[:, -1] = np.where(rows.final, _probability(ending, table), rows.ended)
    likely = relevance(None, variables, len(variables), bool(ends))
    guess = oracles.rewards(table, reward, rows.weight, relevance=likely, rounds=5, seed=seed).predict(table)
    paid = Outcome.fit(
        table, reward, rows.weight, guess, oracles.rewards, atoms=False, relevance=likely, seed=seed
    )

    found = zip([*outcomes, paid], [*forecasts, paid.forecast(table)], [*arrivals, reward], strict=True)
    residuals = np.column_stack([outcome.residuals(forecast, y) for outcome, forecast, y in found])
    return Dynamics(
        rows.schema,
        history,
        variables,
        first,
        outcomes,
        ending,
        paid,
        _filled(residuals[rows.followed], seed),
    )


def _features(history: History, variable: Variable) -> np.ndarray:
    places = history.series[variable.series]
    return places[places >= 0]


def _arrivals(rows: LoggedRows, variables: list[Variable]) -> list[np.ndarray]:
    """Each variable's value on each row's next row, where there is one."""
    scaled = rows.history.measurements(rows.episodes.measurements)
    return [np.roll(variable.read(scaled, rows.episodes.state), -1) for variable in variables]


def _probability(fit: Any, x: np.ndarray) -> np.ndarray:
    return np.zeros(len(x)) if fit is None else 1 / (1 + np.exp(-fit.predict(x).clip(-30, 30)))


def _filled(residuals: np.ndarray, seed: int) -> np.ndarray:
    """A sample of the rows, centred, with each column's gaps filled from its other rows."""
    rng = np.random.default_rng(seed)
    residuals = (
        rng.permutation(residuals)[:_MOST_RESIDUALS] if len(residuals) else np.zeros((1, residuals.shape[1]))
    )
    for column in residuals.T:
        gaps = np.isnan(column)
        column[gaps] = 0 if gaps.all() else rng.choice(column[~gaps], gaps.sum())
    return residuals - residuals.mean(0)
