"""A small decision tree that stands in for a policy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tailorplan._runtime.display import Displayed, Sheet, Table, number
from tailorplan.data.observations import Observations
from tailorplan.data.schema import Schema
from tailorplan.data.tags import saveable
from tailorplan.explaining import sql, wording
from tailorplan.explaining.branches import Branches


@saveable("rule")
@dataclass(frozen=True)
class Rule:
    """One leaf."""

    conditions: tuple[str, ...]
    action: Any
    share: float  # of all decisions
    agreement: float  # how often the policy takes the same action there
    otherwise: tuple[Any, ...] = ()  # the actions that follow in turn, where `action` is not open


@saveable("fidelity")
@dataclass(frozen=True)
class Fidelity:
    """A tree's rules, and how they fared on the cases that it was not grown on."""

    rules: tuple[Rule, ...]
    agreement: float
    loss: float
    caveat: str = ""  # that the policy was not shown to gain


class Tree(Displayed):
    """A few rules that people can read and a database can run. It comes from `Policy.approximate`.

    A tree is a `Policy` too: it acts, decides, is saved, served and judged like any other. Where a rule's
    action is not permitted, or was never tried in the case's state, the case gets the rule's next best.

    Examples:
        >>> import numpy as np
        >>> import tailorplan as tp
        >>> age, action = np.repeat(np.arange(21, 81), 8), np.resize(["pill", "rest"], 480)
        >>> table = {"age": age, "action": action, "reward": (age - 50.5) * (action == "pill")}
        >>> tree = tp.fit(tp.read_log(table, "age", episode=None)).approximate(leaves=2)
        >>> [(rule.conditions, rule.action) for rule in tree.rules]
        [(('age <= 50',), 'rest'), (('age > 50',), 'pill')]
        >>> tree.act({"age": [35, 70]}).tolist()
        ['rest', 'pill']
    """

    _schema: Schema
    _learned: Any
    report: Any

    @property
    def rules(self) -> tuple[Rule, ...]:
        """One for each leaf, with its `conditions`, `action`, `share` of the decisions and `agreement`."""
        return self.report.rules

    @property
    def agreement(self) -> float:
        """The share of the policy's decisions that the tree makes too, for cases that it was not grown on."""
        return self.report.agreement

    @property
    def loss(self) -> float:
        """How much worse such a case fares on average under the tree, when both are run inside a model.

        It is NaN where that takes a log, and neither the policy nor `approximate` had one.
        """
        return self.report.loss

    @property
    def summary(self) -> str:
        """`agreement` and `loss` in words."""
        return f"The rules agree with the policy in {self.agreement:.0%} of its decisions. " + (
            "What they lose cannot be told without a log to show where they lead."
            if np.isnan(self.loss)
            else f"By the model's reckoning, following them instead loses {number(self.loss, 2)} per case."
        )

    @property
    def table(self) -> Table:
        """The rules as text."""
        rows = [
            (
                " and ".join(rule.conditions) or "always",
                ", else ".join(map(str, (rule.action, *rule.otherwise))),
                f"{rule.share:.0%}",
                f"{rule.agreement:.0%}" if rule.share else "-",
            )
            for rule in self.rules
        ]
        return Table(("If", "Then", "Decisions", "Agreement"), rows)

    def to_sql(self, *, alone: bool = False) -> str:
        """The tree as one `CASE` expression over the log's own columns, which gives each row's action.

        It decides as `act` does in SQLite, DuckDB and PostgreSQL. Labels and column names are quoted, so they
        stay text. It is NULL for a row that has nothing to decide, may get no action, or cannot be read.

        Args:
            alone: The table has one row for each case, with its whole context, so it needs no ids.

        Returns:
            The expression, for `SELECT *, {expression} AS action FROM cases`.
        """
        return sql.expression(self._schema, self._learned, alone)

    def action_table(self, contexts: Any) -> np.ndarray:
        """(n, H, S) each case's action at every step and state, as a position in `actions`; -1 for none."""
        schema, cases = self._schema, self._schema.cases(contexts)
        branches: Branches = self._learned
        case, step, state = np.indices(shape := (len(cases), *schema.space.shape[:2])).reshape(3, -1)
        eligible, gaps = cases.eligible[case], np.full((len(case), schema.measured.width), np.nan)
        permitted = eligible & schema.allowed[state] & ~schema.space.is_terminal[state, None]
        actions = branches.choose(
            Observations(cases.contexts[case], eligible, state, step, permitted, gaps)
        ).actions
        return np.where(permitted.any(1), actions, -1).reshape(shape)

    def sheet(self) -> Sheet:
        gaps = "; ".join(wording.unseen_gaps(self._learned))
        notes = [f"A missing value counts as: {gaps}."] if gaps else []
        return Sheet(
            "A tree that approximates the policy",
            [self.table, *notes, self.summary, *filter(None, [self.report.caveat])],
        )
