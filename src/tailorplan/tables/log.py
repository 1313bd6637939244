"""A checked log: episodes, and the schema that gives them their meaning."""

import os
from dataclasses import dataclass, field, replace

import numpy as np

from tailorplan.data.column import Column
from tailorplan.data.encoding import Encoder
from tailorplan.data.episodes import ENDED, UNKNOWN, Episodes
from tailorplan.data.labels import listed, meaning
from tailorplan.data.schema import Schema
from tailorplan.data.state_rule import StateRule
from tailorplan.data.table import MappingTable
from tailorplan.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """What `read_log` returns, and what `learn` gathers."""

    schema: Schema
    episodes: Episodes
    # The columns of a state rule, each (m, 2): at a row, and on its arrival. Other bins can cut them anew.
    measured: dict[str, np.ndarray] = field(default_factory=dict)
    outcomes: dict[str, np.ndarray] = field(
        default_factory=dict
    )  # other outcomes, each (m,) as the user had it

    def __len__(self) -> int:
        return len(self.episodes)

    def __repr__(self) -> str:
        space, episodes = self.schema.space, self.episodes
        lines = {
            "steps": f"{space.first_step} to {space.first_step + space.horizon - 1}",
            "states": listed(space.states),
            "terminal": listed(space.terminal),
            "actions": listed(space.actions),
            "context": listed(self.schema.encoder.columns) or "none",
            "categories": listed(f.name for f in self.schema.encoder.features if f.levels),
            "mean cost" if self.schema.cost else "mean return": (
                f"{self.schema.sign * episodes.returns.mean():.4g} as logged" if len(self) else ""
            ),
        }
        censored, rows = episodes.censored.sum(), len(episodes.step)
        title = f"Log of {len(self):,} episodes ({censored:,} censored) in {rows:,} rows"
        return "\n".join([title, *(f"  {name}: {text}" for name, text in lines.items() if text)])

    def take(self, chosen: np.ndarray) -> "Log":
        """The episodes picked by a mask or by positions."""
        measured = {name: cells[self.episodes.rows(chosen)] for name, cells in self.measured.items()}
        outcomes = {name: cells[self.episodes.rows(chosen)] for name, cells in self.outcomes.items()}
        return Log(self.schema, self.episodes.take(chosen), measured, outcomes)

    def in_schema(self, schema: Schema) -> "Log":
        """The log with the episodes of `episodes_in`, and its other outcomes."""
        return Log(schema, self.episodes_in(schema), outcomes=self.outcomes)

    def columns(self) -> dict[str, np.ndarray]:
        """The log as a table with the usual column names: `pandas.DataFrame(log.columns())`, say."""
        space, episodes, case = self.schema.space, self.episodes, self.episodes.case
        ids = episodes.ids if len(set(episodes.ids.tolist())) == len(self) else np.arange(len(self))
        states = np.array([*space.states, None, None], object)  # ENDED and UNKNOWN count from the end
        censored = np.zeros(len(case), np.int64)
        censored[episodes.last] = episodes.censored
        columns = {
            "episode": ids[case],
            "step": episodes.step + space.first_step,
            "state": states[episodes.state],
            "action": space.action_labels[episodes.action],
            "cost" if self.schema.cost else "reward": self.schema.sign * episodes.reward,
            "next_state": states[episodes.following],
            "censored": censored,
        }
        if not np.isnan(episodes.propensity).all():
            columns["propensity"] = episodes.propensity
        if episodes.cluster is not None:
            columns["cluster"] = episodes.cluster[case]
        by_case = self._by_case()
        if clashing := by_case.keys() & columns.keys():
            raise InputError(
                f"The context column {min(clashing)!r} has the name of one of the log's own. Rename it."
            )
        return columns | {name: cells[case] for name, cells in by_case.items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `columns()` atomically, as CSV, TSV or Parquet, for `read_log` to read back."""
        from tailorplan.tables.writing import write_columns

        write_columns(path, self.columns())

    def episodes_in(self, schema: Schema) -> Episodes:
        """The episodes in another schema's labels, encoding, bins and rules: those of a policy, say."""
        if schema is self.schema:
            return self.episodes
        own, space, episodes = self.schema.space, schema.space, self.episodes
        if schema.cost != self.schema.cost:
            raise InputError(
                f"The policy {'minimises a cost' if schema.cost else 'maximises a reward'}, but the log was "
                f"read {'with' if self.schema.cost else 'without'} `cost`. Read it like the policy's log."
            )
        if episodes.lengths.max(initial=0) > space.horizon:
            raise InputError(
                f"The log has episodes of {episodes.lengths.max()} steps, but the policy's horizon is "
                f"{space.horizon}. Leave out the later steps, or learn with a longer horizon."
            )
        if schema.state_rule is None or not self.measured:
            states = self._labelled(own.states, episodes.state)
            reached = np.append(space.state_finder(own.states), [-1, -1])[episodes.following]
        else:
            states = self._cut(schema.state_rule, 0)
            found, codes = self._cut(schema.state_rule, 1).distinct()
            reached = np.where(episodes.following < 0, -1, space.state_finder(found)[codes])
        state = states.positions(space.state_finder, "state")
        states.require(~space.is_terminal[state], "a state that is not terminal for the policy")

        # An episode that stopped at the log's own horizon has an unknown future under a longer one.
        short, arrival = episodes.lengths < space.horizon, reached[episodes.last]
        over = (arrival >= 0) & space.is_terminal[arrival]
        ended = np.append(own.is_terminal, [False, True])[episodes.following[episodes.last]]
        censored = short & ~over & ~ended & (episodes.censored | (episodes.lengths == own.horizon))
        following = np.where(reached < 0, UNKNOWN, reached)
        following[episodes.last[short & ~over & ~censored]] = ENDED
        cases = schema.cases(self._cases_for(schema))
        if cases.novel.any():
            self._check_spelling(schema.encoder)
        return replace(
            episodes,
            contexts=cases.contexts,
            eligible=cases.eligible,
            censored=censored,
            state=state,
            action=self._labelled(own.actions, episodes.action).positions(space.action_finder, "action"),
            following=following,
        )

    def _by_case(self) -> dict[str, np.ndarray]:
        """The columns that are fixed in an episode, as the user had them."""
        eligible = {
            name: self.episodes.eligible[:, a].astype(np.int64) for a, name in self.schema.eligibility
        }
        return eligible | self.schema.encoder.decode(self.episodes.contexts)

    def _cases_for(self, schema: Schema) -> MappingTable:
        columns, own, wanted = self._by_case(), self.schema.encoder.columns, schema.encoder.columns
        unnamed = Encoder.numeric(len(own)).columns
        if unnamed in (own, wanted) and len(own) == len(wanted) and set(own) != set(wanted):
            # A simulator's context has no names, so it is matched by position.
            columns |= {new: columns[old] for old, new in zip(own, wanted, strict=True)}
        return MappingTable(columns or {"episode": self.episodes.ids}, "The log's context")

    def _check_spelling(self, encoder: Encoder) -> None:
        """Read as a number, the category '007' became 7, and would pass for one that was never seen."""
        numeric = {f.name for f in self.schema.encoder.features if f.levels is None and not f.binary}
        for feature in encoder.features:
            if feature.name in numeric and any(isinstance(meaning(v), str) for v in feature.levels or ()):
                raise InputError(
                    f"The log's column {feature.name!r} was read as numbers, but for the policy it holds "
                    f"categories such as {listed(feature.levels or (), 3)}. List it in `categorical` "
                    "(--categorical)."
                )

    def _labelled(self, labels: tuple, codes: np.ndarray) -> Column:
        return Column(np.array(labels, object), codes, self._place)

    def _cut(self, rule: StateRule, when: int) -> Column:
        """The states under another rule, at each row (0) or on its arrival (1)."""
        table = MappingTable(
            {name: cells[:, when] for name, cells in self.measured.items()}, "The log's state"
        )
        return replace(rule.apply(rule.read(table)), place=self._place)

    def _place(self, row: int) -> str:
        if row < 0:
            return "The log"
        step = self.episodes.step[row] + self.schema.space.first_step
        return f"The log's episode {self.episodes.ids[self.episodes.case[row]]}, step {step}"


def check_log(given: object, caller: str) -> None:
    """Refuse what is no log."""
    if not isinstance(given, Log):
        raise InputError(
            f"`{caller}` needs the result of `read_log(...)` or a `policy.log`, found {type(given).__name__}."
        )
