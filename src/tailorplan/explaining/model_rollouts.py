"""Roll a policy out inside a model, for the rows that it meets and its return."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from tailorplan.data.column import as_column
from tailorplan.data.episodes import Episodes
from tailorplan.data.history import NOW, WAIT, History
from tailorplan.data.masks import narrowed
from tailorplan.data.observations import Observations, joined
from tailorplan.data.schema import Schema
from tailorplan.data.transitions import Transitions
from tailorplan.explaining.questions import measured_state_rule
from tailorplan.learners.action_values import ActionValues
from tailorplan.learners.model_based.dynamics import Dynamics
from tailorplan.learners.model_based.oracles import Oracles
from tailorplan.learners.model_based.step_model import fit_dynamics
from tailorplan.learners.model_based.variables import variables_of
from tailorplan.learners.tabular.rows import with_clipped_rewards

ROWS = 12_000
FEWEST_CASES = 300
_MOST_STEPS = 100
_MOST_VARIABLES = 12  # of more, only those that matter are simulated

Move = Callable[[Observations, np.ndarray, np.random.Generator], tuple[Observations, np.ndarray]]
"""From m rows and their actions to the next rows, and the probability (m,) of getting there."""


def roll_out(
    schema: Schema, move: Move, actor: ActionValues, starts: Observations, rng: np.random.Generator
) -> tuple[Observations, np.ndarray]:
    """The rows that `actor` meets, and weights (m,) that make a sum over them a mean over the cases.

    A programme has no last step, so the rollout's second half stands for all that would follow it too.
    """
    ongoing = schema.ongoing
    steps = min(int(3 / (1 - schema.discount)), _MOST_STEPS) if ongoing else schema.space.horizon
    n = max(ROWS // steps, min(FEWEST_CASES, len(starts)))
    now, weight = starts.take(np.resize(np.arange(len(starts)), n)), np.full(n, 1 / n)
    rows, weights = list[Observations](), list[np.ndarray]()
    while len(now) and len(rows) < steps:
        rows.append(now)
        weights.append(weight)
        now, going = move(now, actor.choose(now).actions, rng)
        now, weight = narrowed(schema.masks, now), weight * schema.discount * going
        kept = (weight > 0) & ~schema.space.is_terminal[now.state] & (ongoing | (now.step < steps))
        now, weight = now.take(kept := kept & now.permitted.any(1)), weight[kept]
    if ongoing and len(now):
        left = weight.sum() / weights[steps // 2].sum()
        weights[steps // 2 :] = [each / (1 - left) for each in weights[steps // 2 :]]
    return joined(rows), np.concatenate(weights)


def by_state(
    schema: Schema, learned: ActionValues, now: Observations, actions: np.ndarray, rng: np.random.Generator
) -> tuple[Observations, np.ndarray]:
    """Given its first two arguments, a `Move` by the action values' own transitions."""
    state = np.asarray(learned.next_states(now, actions, rng.random(len(now))))
    going = state < len(schema.space.states)
    state = np.where(going, state, now.state)
    permitted = schema.permitted(now.eligible, state, now.measurements)
    return replace(now, state=state, step=now.step + 1, permitted=permitted), going


@dataclass(frozen=True, eq=False)
class ByHistory:
    """A one-step model of a log, for rows that have the features of its history."""

    dynamics: Dynamics
    logged: list[tuple[np.ndarray, np.ndarray]]  # each measurement's values, and the scaled edges between

    @classmethod
    def fit(cls, schema: Schema, episodes: Episodes, history: History, asked: Collection[str]) -> "ByHistory":
        """asked: the columns that must be simulated, even if nothing depends on them."""
        rows = Transitions(schema, with_clipped_rewards(schema.space, episodes), history)
        variables, raw = variables_of(schema, history), episodes.measurements
        if len(variables) > _MOST_VARIABLES:
            matter = fit_dynamics(rows, Oracles.of(None), 0).variables
            places = [place.start for name, place in schema.measured.places.items() if name in asked]
            variables = [v for v in variables if v in matter or not v.measured or v.series.start in places]
        logged = []
        for column, scaled in zip(raw.T, history.measurements(raw).T, strict=True):
            values, first = np.unique(column, return_index=True)  # a gap comes last, and so does its edge
            logged.append((values, (scaled[first[1:]] + scaled[first[:-1]]) / 2))
        return cls(fit_dynamics(rows, Oracles.of(None), 0, variables), logged)

    def move(
        self, now: Observations, actions: np.ndarray, rng: np.random.Generator
    ) -> tuple[Observations, np.ndarray]:
        """A `Move`. Endings are weights and not draws, so rollouts from one seed share their noise."""
        dynamics, schema, n = self.dynamics, self.dynamics.schema, len(now)
        step = dynamics.step(now.features, actions)
        after = dynamics.advance(now, np.arange(n), actions, step, dynamics.noise(n, rng))
        measurements = self._measurements(after.features)
        state = _binned(schema, measurements, after.state)
        permitted = schema.permitted(now.eligible, state, measurements)
        permitted &= schema.open_after(*dynamics.history.counts(after.features))
        after = replace(
            after, contexts=now.contexts, state=state, permitted=permitted, measurements=measurements
        )
        return after, 1 - step.ending

    def value(self, actor: ActionValues, obs: Observations, weight: np.ndarray, payer: ActionValues) -> float:
        """The return of the actor's `roll_out`, less the prices that `payer` charges for limited actions."""
        actions = actor.choose(obs).actions
        paid = payer.price(obs)[np.arange(len(obs)), actions]
        return float(weight @ (self.dynamics.step(obs.features, actions).reward - paid))

    def _measurements(self, features: np.ndarray) -> np.ndarray:
        """(m, k) in the user's units: the nearest logged values, so that a whole number stays one."""
        found, series = np.empty((len(features), len(self.logged))), self.dynamics.history.series
        for j, (values, edges) in enumerate(self.logged):
            found[:, j] = values[np.searchsorted(edges, features[:, series[j, NOW]])]
            if series[j, WAIT] >= 0:
                found[features[:, series[j, WAIT]] > 0, j] = np.nan
        return found


def _binned(schema: Schema, measurements: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    """(m,) the states that the measurements give, where the state is made from them; else `simulated`."""
    if (rule := measured_state_rule(schema)) is None:
        return simulated
    cells = schema.measured.decode(measurements)
    states = rule.apply([as_column(cells[name], name) for name in rule.columns])
    found, unseen = rule.locate(states, schema.space)
    return np.where(unseen, simulated, found)
