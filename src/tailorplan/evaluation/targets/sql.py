"""A rule written in SQL."""

from dataclasses import dataclass

import numpy as np

from tailorplan.data.labels import listed
from tailorplan.errors import InputError
from tailorplan.evaluation.targets.rules import Known

_SEALED = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "temp_directory": "",
    "threads": 1,
    "lock_configuration": True,
}


@dataclass(frozen=True)
class SqlRule:
    """One expression over the columns that a rule may read. DuckDB runs it with no file or network access."""

    text: str

    def __call__(self, known: Known) -> np.ndarray:
        import duckdb

        wanted = [name for name in known.earlier if name.casefold() in self.text.casefold()]
        columns = {name: _typed(known[name]) for name in (*known, *wanted)}
        try:
            with duckdb.connect(config=_SEALED) as database:  # type: ignore[arg-type]
                database.register("cases", columns)
                answer = database.table("cases").select(duckdb.SQLExpression(self.text).alias("action"))
                return np.array([action for (action,) in answer.fetchall()], object)
        except duckdb.Error as error:
            raise InputError(
                f"The rule cannot be run: {str(error).splitlines()[0]} Give one SQL expression, such as "
                f"\"CASE WHEN age > 50 THEN 'pill' ELSE 'rest' END\". It can read only what was known at the "
                f"time: {listed([*known, *known.earlier], 30)}."
            ) from None


def _typed(cells: np.ndarray) -> np.ndarray:
    """Labels that are all numbers as numbers, and any others as text."""
    if cells.dtype.kind not in "OU":
        return np.ascontiguousarray(cells)
    labels = cells.tolist()
    if any(isinstance(label, str) for label in labels) or all(label is None for label in labels):
        return np.array([None if label is None else str(label) for label in labels], object)
    return np.array(labels, float)
