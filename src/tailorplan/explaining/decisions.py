"""The reasons for single decisions."""

from dataclasses import dataclass, replace

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet, Table, number
from tailorplan.data.schema import Schema
from tailorplan.data.situations import Situations
from tailorplan.data.training import Training
from tailorplan.values.protocol import ActionValues

_DRAWS = 16
_DRIVERS = 3
_SHOWN = 3


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Displayed):
    """n decisions. Axis A follows `policy.actions`, and axis C follows `features`.

    Values are in the user's units, so they are costs for a policy that minimises one. A margin is
    positive when the action is better than the runner-up, and NaN where there is no other to choose.
    """

    schema: Schema
    states: np.ndarray  # (n,) labels
    steps: np.ndarray  # (n,)
    actions: np.ndarray  # (n,) labels
    runner_up: np.ndarray  # (n,) labels, or None
    values: np.ndarray  # (n, A) as `action_values` gives them
    now: np.ndarray  # (n, A) the part that is expected at this step
    later: np.ndarray  # (n, A) and after it
    margin: np.ndarray  # (n,)
    margin_sd: np.ndarray  # (n,) its standard deviation over draws from the model's uncertainty
    rows: np.ndarray  # (n, A) training rows with this state and action, at any step
    rows_at_step: np.ndarray  # (n, A) and at this step
    outside: np.ndarray  # (n, C) bool: beyond the training range, or a category never seen
    effects: np.ndarray  # (n, C) the margin, less what it would be if that one feature were average

    def __len__(self) -> int:
        return len(self.actions)

    @property
    def features(self) -> tuple[str, ...]:
        """The context columns."""
        return self.schema.encoder.columns

    def drivers(self, case: int) -> str:
        """The features that moved one case's choice most, each with its effect on the margin."""
        sizes = np.abs(np.nan_to_num(self.effects[case]))
        top = [j for j in np.argsort(-sizes, kind="stable")[:_DRIVERS] if sizes[j] > 0.05 * sizes.max()]
        return "; ".join(f"{self.features[j]} ({self.effects[case, j]:+.3g})" for j in top)

    def out_of_range(self, case: int) -> str:
        """The features in which one case lies outside the training range."""
        return "; ".join(self.features[j] for j in np.flatnonzero(self.outside[case]))

    def columns(self) -> dict[str, np.ndarray]:
        """A table with a row for each decision, as `decide --explain` adds it."""
        space, cases = self.schema.space, np.arange(len(self))
        chosen, measure = (cases, space.action_index(self.actions)), "cost" if self.schema.cost else "reward"
        values = np.where(np.isfinite(self.values), self.values, np.nan)
        return {
            **{f"value_{action}": values[:, a] for a, action in enumerate(space.actions)},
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
        parts = [part for case in range(min(len(self), _SHOWN)) for part in self._story(case)]
        if len(self) > _SHOWN:
            parts.append(f"And {len(self) - _SHOWN:,} more; `columns()` has them all.")
        return Sheet(f"{len(self):,} decision{'' if len(self) == 1 else 's'}", parts)

    def _story(self, case: int) -> list[str | Table]:
        margin, spread = self.margin[case], self.margin_sd[case]
        said = [
            f"Case {case + 1}, in state {self.states[case]} at step {self.steps[case]}: {self.actions[case]}."
        ]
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
        rows = [
            (
                str(action),
                *(
                    number(x[case, a]) if np.isfinite(x[case, a]) else "-"
                    for x in (self.values, self.now, self.later)
                ),
                *(f"{x[case, a]:,}" for x in (self.rows, self.rows_at_step)),
            )
            for a, action in enumerate(self.schema.space.actions)
        ]
        header = ("Action", "Cost" if self.schema.cost else "Value", "Now", "Later", "Rows", "At this step")
        return [" ".join(said), Table(header, rows)]


def explain(
    schema: Schema, model: ActionValues, training: Training | None, at: Situations, novel: np.ndarray
) -> Explanation:
    """Plan once as `act` does, once for each of a few draws of the model, and once for each feature.

    novel: (n,) or (1,) whether a case has a category that the log never showed.
    """
    cases, chosen = np.arange(len(at)), model.choose(at).actions
    values, now = model.values(at), model.immediate(at)
    others = values.copy()
    others[cases, chosen] = -np.inf
    second, contested = others.argmax(1), np.isfinite(others).any(1)

    def margin(of: np.ndarray) -> np.ndarray:
        return np.subtract(
            of[cases, chosen], of[cases, second], out=np.full(len(at), np.nan), where=contested
        )

    draws = model.draws(_DRAWS, 0)
    spread = np.std([margin(draw.values(at)) for draw in draws], axis=0, ddof=1)
    effects = np.zeros((len(at), len(schema.encoder.columns)))
    outside = np.zeros(effects.shape, bool)
    if training is not None:
        beyond = (at.contexts < training.low) | (at.contexts > training.high)
        categories = {feature.name for feature in schema.encoder.features if feature.levels is not None}
        for column, name in enumerate(schema.encoder.columns):
            own = schema.encoder.sources == column
            unnamed = novel & (name in categories) & (at.contexts[:, own] != 1).all(1)
            outside[:, column] = beyond[:, own].any(1) | unnamed
            average = replace(at, contexts=np.where(own, training.mean, at.contexts))
            effects[:, column] = margin(values) - margin(model.values(average))
        rounding = 1e-5 * np.abs(values[cases, chosen, None])  # of single precision
        effects[np.abs(effects) < rounding] = 0
    now = np.where(np.isfinite(values), now, np.nan)
    labels, (rows, rows_at_step) = schema.space.action_labels, model.counts(at)
    return Explanation(
        schema=schema,
        states=np.array(schema.space.states, object)[at.state],
        steps=at.step + schema.space.first_step,
        actions=labels[chosen],
        runner_up=np.where(contested, labels[second].astype(object), np.array(None)),
        values=schema.sign * values,
        now=schema.sign * now,
        later=schema.sign * (values - now),
        margin=margin(values),
        margin_sd=spread,
        rows=rows,
        rows_at_step=rows_at_step,
        outside=outside,
        effects=effects,
    )
