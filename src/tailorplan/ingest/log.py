"""A checked log: episodes, and the schema that gives them their meaning."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tailorplan.data.episodes import UNSEEN, Episodes
from tailorplan.data.labels import listed
from tailorplan.data.measurements import ELAPSED
from tailorplan.data.propensities import about_treatment, treatment_of
from tailorplan.data.schema import Schema
from tailorplan.data.spells import ENTRY, EXIT, NEXT_DECISION, STOP, are_timed
from tailorplan.data.transitions import Transitions
from tailorplan.errors import InputError
from tailorplan.ingest.steps.parsing import as_dates
from tailorplan.ingest.translation import case_columns, translate

_RIDGE_ROWS = 20
_LATEST_YEAR = 2200  # a calendar's times are years up to here, and days after it


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """What `read_log` returns, and what `learn` gathers. Its length is its number of episodes.

    Attributes:
        schema: The labels, columns and rules that were found or declared.
        episodes: The rows as arrays, sorted by episode and step.
        outcomes: {name: a value for each row} of the other outcomes.
        notes: What reading left out or worked out. `print(log)` shows them.
        source: The file that it was read from, if any.

    Examples:
        >>> import tailorplan as tp
        >>> log = tp.read_log({"episode": [1, 1, 2, 2], "action": list("abba"), "reward": [0, 1, 2, 1]}, [])
        >>> len(log), log.take([1]).columns()["action"].tolist()
        (2, ['b', 'a'])
    """

    schema: Schema
    episodes: Episodes
    outcomes: dict[str, np.ndarray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    source: Path | None = None

    def __len__(self) -> int:
        return len(self.episodes)

    def __repr__(self) -> str:
        schema, space, episodes = self.schema, self.schema.space, self.episodes
        steps = listed(space.visits) or f"{space.first_step} to {space.first_step + space.horizon - 1}"
        features = (*schema.encoder.features, *schema.measured.features)
        lines = {
            "steps": "no horizon"
            if schema.ongoing
            else steps + (", from each case's first row" if schema.clock else ""),
            "discount": f"{schema.discount:g}" if schema.discount < 1 else "",
            "states": listed(space.states),
            "terminal": listed(space.terminal),
            "actions": space.actions_in_words,
            "context": listed(schema.encoder.columns) or "none",
            "measurements": listed(schema.measured.columns),
            "categories": listed(f.name for f in features if f.has_categories),
            "net of costs": ", ".join(f"{space.actions[a]!r} {cost}" for a, cost in schema.action_costs),
            "outcome": "one for each episode" if schema.outcome_at_end else "",
            "mean cost" if schema.cost else "mean return": self._mean() if len(self) else "",
        }
        censored, rows = episodes.cut_short(schema.follow_up).sum(), len(episodes.step)
        title = f"Log of {len(self):,} episodes ({censored:,} censored) in {rows:,} rows"
        treatment = treatment_of(episodes)
        unpaid = [f"{n:,} episodes lack their last outcome"] if (n := episodes.unpaid.sum()) else []
        notes = [*self.notes, *unpaid, *([] if treatment is None else [about_treatment(schema, treatment)])]
        shown = [*lines.items(), *(("note", note) for note in notes)]
        return "\n".join([title, *(f"  {name}: {text}" for name, text in shown if text)])

    @cached_property
    def paid(self) -> "Log":
        """The log without the rows whose reward is missing."""
        if not (unpaid := self.episodes.unpaid).any():
            return self
        outcomes = {name: cells[~np.isnan(self.episodes.reward)] for name, cells in self.outcomes.items()}
        return replace(self, episodes=self.episodes.without_last(unpaid), outcomes=outcomes)

    def by_decision(self) -> "Log":
        """Each decision as a case of its own, to judge its effect on the next outcome alone.

        This is the marginal excursion effect of a micro-randomised trial. Only the rows with a choice of
        actions count, and each case's rows are one cluster.

        Returns:
            A log of one step. Its context has this one's, the step, the state, the measurements, and the
            case's `previous_action` and `previous_reward`.
        """
        from tailorplan.ingest.single_decisions import single_decisions

        return Log(*single_decisions(self.schema, self.episodes, self.outcomes))

    def take(self, chosen: np.ndarray) -> "Log":
        """Pick some episodes.

        Args:
            chosen: A mask over the episodes, or their positions.

        Returns:
            A log of those episodes, with the same schema.
        """
        outcomes = {name: cells[self.episodes.rows(chosen)] for name, cells in self.outcomes.items()}
        return replace(self, episodes=self.episodes.take(chosen), outcomes=outcomes)

    def columns(self) -> dict[str, np.ndarray]:
        """The log as a table with the usual column names: `pandas.DataFrame(log.columns())`, say.

        Returns:
            {name: an array with a value for each case and step}. Rewards are net of any `action_costs`.
        """
        schema, space, episodes, case = self.schema, self.schema.space, self.episodes, self.episodes.case
        ids = episodes.ids if len(set(episodes.ids.tolist())) == len(self) else np.arange(len(self))
        states = np.array([*space.states, None, None], object)  # ENDED and UNKNOWN count from the end
        censored = np.zeros(len(case), np.int64)
        censored[episodes.last] = episodes.censored
        columns = {
            "episode": ids[case],
            "step": self.steps(),
            "state": states[episodes.state],
            "action": space.action_labels[episodes.action] if episodes.amount is None else episodes.amount,
            "cost" if schema.cost else "reward": schema.sign * episodes.reward,
            "next_state": states[episodes.next_state],
            "censored": censored,
        }
        if schema.follow_up is not None and (spell := episodes.spell) is not None:
            columns |= _survival_columns(spell, episodes, "cost" if schema.cost else "reward")
        if not np.isnan(episodes.propensity).all():
            columns["propensity"] = episodes.propensity
        for name, cells in (("cluster", episodes.cluster), ("weight", episodes.weight)):
            if cells is not None:
                columns[name] = cells[case]
        own = {name: cells[case] for name, cells in case_columns(schema, episodes).items()}
        own |= schema.measured.decode(episodes.measurements) | self.outcomes
        for name in (ELAPSED, *columns.keys() & (schema.state_rule.columns if schema.state_rule else ())):
            own.pop(name, None)  # the steps, or the state, tell it
        if len(space.states) == 1 and "state" in own:
            del columns["state"], columns["next_state"]
        if "weight" in own and "weight" in columns:
            columns["sampling_weight"] = columns.pop("weight")
        if clashing := own.keys() & columns.keys():
            raise InputError(f"The column {min(clashing)!r} has the name of one of the log's own. Rename it.")
        return columns | own

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `columns()` atomically, for `read_log` to read back.

        Args:
            path: A CSV, TSV or Parquet file, other than the one that the log was read from.
        """
        from tailorplan.io.writing import write_columns

        if self.source and self.source.exists() and Path(path).exists() and self.source.samefile(path):
            raise InputError(
                f"{path} is the file that this log was read from, and would lose the columns that were not "
                "read. Choose another name."
            )
        write_columns(path, self.columns(), [self.source] if self.source else [])

    def episodes_in(self, schema: Schema) -> Episodes:
        """The episodes, row for row, in another schema's labels, encoding, bins and rules."""
        return self.episodes if schema is self.schema else translate(self.episodes, self.schema, schema)

    def in_schema(self, schema: Schema) -> "Log":
        """The log with the episodes of `episodes_in`, and its other outcomes."""
        return replace(self, schema=schema, episodes=self.episodes_in(schema))

    def steps(self) -> np.ndarray:
        """The step column of `columns()`. It holds times where they say more than the steps' positions do."""
        schema, when = self.schema, self.episodes.when
        if when is None or not (schema.ongoing or ELAPSED in schema.measured.columns):
            return schema.space.step_labels(self.episodes.step)
        if schema.clock and schema.clock.calendar and when.max() > _LATEST_YEAR:
            return as_dates(when)
        return when.astype(np.int64) if (when == when.round()).all() else when

    def _mean(self) -> str:
        schema, episodes = self.schema, self.episodes
        if schema.ongoing:
            episodes = self.paid.episodes
            weights = None if episodes.weight is None else episodes.weight[episodes.case]
            return f"{schema.sign * np.average(episodes.reward, weights=weights):.4g} for a row, as logged"
        if schema.follow_up is not None or episodes.unpaid.any():
            from tailorplan.off_policy.completion import Completion  # few logs need to wait for it

            episodes = Completion(schema, episodes, 0).episodes
        mean, steps = _mean_return(Transitions(schema, episodes))
        if episodes.completion is not None and episodes.completion[:, UNSEEN].sum() > len(self) / 10:
            return "unknown, since too few cases were followed to the end"
        text = f"{schema.sign * mean:.4g} as logged" + (
            ", allowing for censoring" if episodes.censored.any() or episodes.completion is not None else ""
        )
        return text + (f", over the first {steps} steps" if steps else "")


def _survival_columns(spell: np.ndarray, episodes: Episodes, time: str) -> dict[str, np.ndarray]:
    """When each row stopped, its `event` (1; 2 for a competing one), and where known its `start`."""
    columns = {time: spell[:, STOP], "event": (spell[:, EXIT] % NEXT_DECISION).astype(np.int64)}
    known = spell[:, ENTRY].any() and are_timed(spell, episodes.followed)
    return columns | ({"start": spell[:, ENTRY]} if known else {})


def _mean_return(rows: Transitions) -> tuple[float, int | None]:
    """The mean return, and the number of steps that it covers if no episode was followed further.

    As in the Kaplan-Meier estimator, censored episodes hand their weight to those that go on: to each by its
    odds of being censored, in the model that the estimates use. A regression on the rewards so far then
    makes up for what that model missed.
    """
    episodes, mean, last = rows.episodes, 0.0, rows.episodes.step.max()
    if not rows.lost.any():
        return float(np.average(episodes.discounted(rows.schema.discount), weights=episodes.weight)), None
    from tailorplan.off_policy.behaviour import Behaviour  # here, since few logs need to wait for it

    stay, weight = Behaviour.of(rows, 0).stay, rows.weight / len(episodes)
    paid = np.column_stack([episodes.reward, episodes.before(episodes.reward)]) / (episodes.reward.std() or 1)
    for step, here in enumerate(rows.by_step):
        mean += rows.schema.discount**step * weight[here] @ episodes.reward[here]
        if len(going := here[rows.followed[here]]):
            odds = weight[going] * (1 / stay[going] - 1 + 1e-9)
            lost = weight[here] * rows.lost[here]
            if not lost.any():
                weight[going + 1] = weight[going]
                continue
            x = paid[going] - np.average(paid[going], 0, odds)
            gap = np.average(paid[here], 0, lost) - np.average(paid[going], 0, odds)
            ridge = _RIDGE_ROWS * odds.mean() * np.eye(2)
            tilt = np.linalg.solve((x.T * odds) @ x + ridge, gap)
            weight[going + 1] = weight[going] + lost.sum() * odds * (1 / odds.sum() + x @ tilt)
    return mean, last + 1 if rows.lost[episodes.step == last].any() else None


def check_log(given: object, caller: str) -> None:
    """Refuse what is no log."""
    if not isinstance(given, Log):
        raise InputError(
            f"`{caller}` needs the result of `read_log(...)` or a `policy.log`, found {type(given).__name__}."
        )
