"""A rule written in SQL."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tailorplan.data.labels import listed
from tailorplan.errors import InputError
from tailorplan.evaluation.targets.user_rules import Known

_POSITION = "#row"  # restores the rows' order, which a window may change
_RESTRICTED: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,
    "lock_configuration": True,
}


@dataclass(frozen=True)
class SqlRule:
    """A rule for `evaluate` or `compare`, written in SQL. DuckDB runs it with no file or network access.

    Attributes:
        text: One expression that gives an action, from the columns that were known at the time.

    Examples:
        >>> import numpy as np, tailorplan as tp
        >>> age, pill = np.arange(400) % 60 + 20, np.random.default_rng(0).random(400) < 0.5
        >>> table = {"age": age, "action": pill * 1, "reward": pill == (age > 50)}
        >>> log = tp.read_log(table, "age", episode=None)
        >>> tp.evaluate(tp.SqlRule("if(age > 50, 1, 0)"), log, folds=2, repeats=1).outcome
        'gain'
    """

    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"`SqlRule` needs the text of one SQL expression, found {self.text!r}.")

    def __call__(self, known: Known, usual: np.ndarray | None = None) -> np.ndarray:
        import duckdb

        if re.search(rf'partition\s+by\s+"?{re.escape(known.episode)}(?!\w)', self.text, re.IGNORECASE):
            raise InputError(
                f"The rule has a window over each {known.episode!r}, but it is shown one row of a case at a "
                f"time. For the row before, read {listed(known.earlier, 30)}."
            )
        wanted = [name for name in known.earlier if name.casefold() in self.text.casefold()]
        columns = {name: _typed(known[name]) for name in (*known, *wanted)}
        columns |= {} if usual is None else {"usual": _typed(usual)}
        columns[_POSITION] = np.arange(len(known[known.episode]))
        try:
            with _database().cursor() as cursor:
                cursor.register("cases", columns)
                position, action = duckdb.ColumnExpression(_POSITION), duckdb.SQLExpression(self.text)
                answer = cursor.table("cases").select(position, action)
                if len(answer.columns) > 2:
                    raise duckdb.InvalidInputException("It gives several columns.")
                return np.array([action for _, action in answer.order("1").fetchall()], object)
        except duckdb.Error as error:
            raise InputError(
                f"The rule cannot be run: {str(error).splitlines()[0]} Give one SQL expression, such as "
                f"\"CASE WHEN age > 50 THEN 'pill' ELSE 'rest' END\". It can read only what was known at the "
                f"time: {listed([*known, *known.earlier], 30)}."
            ) from None


@cache
def _database() -> Any:
    """Opening one takes far longer than running a rule on a step's rows."""
    import duckdb

    return duckdb.connect(config=_RESTRICTED)


def _typed(cells: np.ndarray) -> np.ndarray:
    """Labels that are all numbers as numbers, and any others as text."""
    if cells.dtype.kind not in "OU":
        return np.ascontiguousarray(cells)
    labels = cells.tolist()
    if any(isinstance(label, str) for label in labels) or all(label is None for label in labels):
        return np.array([None if label is None else str(label) for label in labels], object)
    return np.array(labels, float)
