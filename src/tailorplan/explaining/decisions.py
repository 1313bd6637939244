"""The reasons for single decisions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet, Table, number
from tailorplan.data.observations import Observations, Past
from tailorplan.data.schema import Schema
from tailorplan.data.training import Training
from tailorplan.ingest.cases import Asked
from tailorplan.learners.action_values import ActionValues

_DRIVERS = 3
_SHOWN = 3


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Displayed):
    """The reasons for n decisions. It comes from `Policy.explain`.

    Axis A follows `policy.actions`, and axis C follows `features`. Values are in the user's units, so they
    are costs for a policy that minimises one.

    Attributes:
        states: (n,) labels.
        steps: (n,) labels.
        actions: (n,) labels, as `act` gives them.
        runner_up: (n,) the next best action, or None where there is no other. For an amount, practice's.
        values: (n, A) as `action_values` gives them.
        now: (n, A) the part of each value that is expected at this step.
        later: (n, A) and after it.
        margin: (n,) how much better the action is than the runner-up; NaN where there is none.
        margin_sd: (n,) its standard deviation over draws from the model's uncertainty.
        rows: (n, A) training rows with this state and action, at any step.
        rows_at_step: (n, A) and at this step.
        features: The context columns and the measurements. A policy that reads a case's rows so far also
            has "earlier action" and "earlier reward", under the log's names for those.
        outside: (n, C) whether a feature is beyond the training range, or a category never seen.
        effects: (n, C) the margin, less what it would be if that one feature were average in all the
            case's rows.
        flags: (n,) as `decide` gives them.

    Examples:
        >>> import numpy as np
        >>> import tailorplan as tp
        >>> age, action = np.repeat(np.arange(21, 81), 8), np.resize(["pill", "rest"], 480)
        >>> table = {"age": age, "action": action, "reward": (age - 50.5) * (action == "pill")}
        >>> why = tp.fit(tp.read_log(table, "age", episode=None)).explain({"age": 70})
        >>> why.actions[0], why.runner_up[0], why.drivers(0).split()[0]
        ('pill', 'rest', 'age')
    """

    schema: Schema
    states: np.ndarray
    steps: np.ndarray
    actions: np.ndarray
    runner_up: np.ndarray
    values: np.ndarray
    now: np.ndarray
    later: np.ndarray
    margin: np.ndarray
    margin_sd: np.ndarray
    rows: np.ndarray
    rows_at_step: np.ndarray
    features: tuple[str, ...]
    outside: np.ndarray
    effects: np.ndarray
    flags: np.ndarray

    def __len__(self) -> int:
        return len(self.actions)

    def drivers(self, case: int) -> str:
        """The features that moved the choice at position `case` most, each with its effect on the margin."""
        sizes = np.abs(np.nan_to_num(self.effects[case]))
        top = [j for j in np.argsort(-sizes, kind="stable")[:_DRIVERS] if sizes[j] > 0.05 * sizes.max()]
        return "; ".join(f"{self.features[j]} ({self.effects[case, j]:+.3g})" for j in top)

    def out_of_range(self, case: int) -> str:
        """The features in which the case at position `case` lies outside the training range."""
        return "; ".join(self.features[j] for j in np.flatnonzero(self.outside[case]))

    def columns(self) -> dict[str, np.ndarray]:
        """A table with a row for each decision, as `decide --explain` adds it."""
        space, cases = self.schema.space, np.arange(len(self))
        chosen, measure = (cases, space.action_finder(self.actions)), "cost" if self.schema.cost else "reward"
        values = np.where(np.isfinite(self.values), self.values, np.nan)
        each = () if space.features else enumerate(space.actions)
        return {
            **({f"value_{action}": values[:, a] for a, action in each} or {"action_value": values[chosen]}),
            "runner_up": self.runner_up,
            "action_margin": self.margin,
            "action_margin_sd": self.margin_sd,
            f"{measure}_now": self.now[chosen],
            f"{measure}_later": self.later[chosen],
            "training_rows": self.rows[chosen],
            "training_rows_at_step": self.rows_at_step[chosen],
            "outside_training_range": np.array(
                [self.out_of_range(case) for case in range(len(self))], object
            ),
            "drivers": np.array([self.drivers(case) for case in range(len(self))], object),
        }

    def sheet(self) -> Sheet:
        parts = [part for case in range(min(len(self), _SHOWN)) for part in self._case_parts(case)]
        if len(self) > _SHOWN:
            parts.append(f"And {len(self) - _SHOWN:,} more; `columns()` has them all.")
        return Sheet(f"{len(self):,} decision{'' if len(self) == 1 else 's'}", parts)

    def _case_parts(self, case: int) -> list[str | Table]:
        margin, spread = self.margin[case], self.margin_sd[case]
        if self.actions[case] is None:
            return [f"Case {case + 1} has ended, so there is nothing to decide."]
        state = f"in state {self.states[case]} " * (len(self.schema.space.states) > 1)
        said = [f"Case {case + 1}, {state}at step {self.steps[case]}: {self.actions[case]}."]
        if self.runner_up[case] is None:
            said.append("No other action is both permitted and tried here.")
        else:
            said.append(
                f"Its margin over {self.runner_up[case]} is {number(margin)}, give or take "
                f"{number(2 * spread, 2)}: {'a clear choice' if margin > 2 * spread else 'a close call'}."
            )
        if margin < 0:
            said.append("It is preferred because more is known about it.")
        if drivers := self.drivers(case):
            said.append(f"Against an average case, the margin was moved by {drivers}.")
        if outside := self.out_of_range(case):
            said.append(f"The case lies outside the training range in {outside}.")
        if self.flags[case] and not self.flags[case].startswith("outside"):
            said.append(f"It is flagged: {self.flags[case]}.")
        space = self.schema.space
        pair = space.action_finder([self.actions[case], self.runner_up[case]])
        rows = [
            (
                str(space.actions[a]),
                *(
                    number(x[case, a]) if np.isfinite(x[case, a]) else "-"
                    for x in (self.values, self.now, self.later)
                ),
                *(f"{x[case, a]:,}" for x in (self.rows, self.rows_at_step)),
            )
            for a in (pair[pair >= 0] if space.features else range(len(space.actions)))
        ]
        header = ("Action", "Cost" if self.schema.cost else "Value", "Now", "Later", "Rows", "At this step")
        return [" ".join(said), Table(header, rows)]


def explain(learned: ActionValues, training: Training | None, read: Asked, flags: np.ndarray) -> Explanation:
    """Work out the values as `act` does, for each of a few draws, and with each feature made average.

    `read` are the rows as they were read, without their history.
    """
    asked, schema = read.situated(learned.situate), read.links.schema
    obs, cases = asked.obs, np.arange(len(asked.obs))
    chosen, values = learned.choose(obs).actions, learned.values(obs)
    values[asked.idle] = np.nan
    others = np.where(np.arange(values.shape[1]) == chosen[:, None], -np.inf, values)
    if (rival := learned.usual(obs)).max(initial=-1) >= 0:  # an amount's neighbour would say nothing
        others[(np.arange(values.shape[1]) != rival[:, None]) & (rival != chosen)[:, None]] = -np.inf
    second, contested = others.argmax(1), np.isfinite(others).any(1)

    def margin(of: np.ndarray) -> np.ndarray:
        blank = np.full(len(obs), np.nan)
        return np.subtract(of[cases, chosen], of[cases, second], out=blank, where=contested)

    def margin_if(rows: Observations, past: Past) -> np.ndarray:
        changed = replace(read, obs=rows, past=past).situated(learned.situate).obs
        found = learned.values(changed)
        if (np.isinf(found) & np.isfinite(values)).any():  # the log does not support such a case
            found = np.where(np.isinf(found), learned.values(changed, untried=True), found)
        return margin(found)

    by_name = {name: margin(values) - margin_if(*rows) for name, rows in _averaged(learned, training, read)}
    effects, outside = np.zeros(shape := (len(obs), len(by_name))), np.zeros(shape, bool)
    beyond = _outside(schema, training, asked)
    for j, (name, effect) in enumerate(by_name.items()):
        effects[:, j], outside[:, j] = effect, beyond.get(name, False)
    effects[np.abs(effects) < 1e-5 * np.abs(values[cases, chosen, None])] = 0  # single precision's rounding
    now = np.where(np.isfinite(values), learned.immediate(obs), np.nan)
    rows, rows_at_step = learned.counts(obs)
    return Explanation(
        schema=schema,
        states=np.array(schema.space.states, object)[obs.state],
        steps=schema.space.step_labels(obs.step),
        actions=asked.labels(chosen),
        runner_up=np.where(contested, schema.space.action_labels[second].astype(object), np.array(None)),
        values=schema.sign * values,
        now=schema.sign * now,
        later=schema.sign * (values - now),
        margin=margin(values),
        margin_sd=np.std([margin(draw.values(obs)) for draw in learned.fixed_draws], axis=0, ddof=1),
        rows=rows,
        rows_at_step=rows_at_step,
        features=tuple(by_name),
        outside=outside,
        effects=effects,
        flags=flags,
    )


def _averaged(
    learned: ActionValues, training: Training | None, read: Asked
) -> Iterator[tuple[str, tuple[Observations, Past]]]:
    """Each feature, and the rows with it made average. A gap stays a gap."""
    obs, past, schema, x = read.obs, read.past, read.links.schema, read.obs.measurements
    mean = obs.contexts if training is None else training.mean
    for j, name in enumerate(schema.encoder.columns):
        yield name, (replace(obs, contexts=np.where(schema.encoder.sources == j, mean, obs.contexts)), past)
    usual = x if training is None or training.usual is None else training.usual
    for j, name in enumerate(schema.measured.columns):
        changed = (schema.measured.sources == j) & ~np.isnan(x)
        yield name, (replace(obs, measurements=np.where(changed, usual, x)), past)
    if learned.uses_history:
        yield f"earlier {schema.names.action}", (obs, replace(past, action=np.full(len(obs), -1)))
        yield f"earlier {schema.names.reward}", (obs, replace(past, reward=np.full(len(obs), np.nan)))


def _outside(schema: Schema, training: Training | None, asked: Asked) -> dict[str, np.ndarray]:
    """{column: (n,) bool}."""
    if training is None:
        return {}
    obs, novel = asked.obs, asked.flagged["unseen category"]
    outside = training.outside(schema, obs)
    beyond = (obs.contexts < training.low) | (obs.contexts > training.high)
    for feature, place, mark in schema.encoder.layout:
        outside[feature.name] = beyond[:, place.start]
        if feature.has_categories:
            known = (obs.contexts[:, place] == 1).any(1) | (mark is not None and obs.contexts[:, mark] == 1)
            outside[feature.name] = novel & ~known
    for feature in schema.measured.features:
        if feature.has_categories:
            first = schema.measured.places[feature.name].start
            outside[feature.name] = novel & np.isnan(obs.measurements[:, first])
    return outside
