"""Pieces of SQL that mean the same in SQLite, DuckDB and PostgreSQL."""

from collections.abc import Iterable, Sequence

from tailorplan.data.cells import TRUTHS
from tailorplan.data.column import LARGEST
from tailorplan.data.labels import Label, canonical
from tailorplan.errors import InputError
from tailorplan.explaining.questions import are_numbers
from tailorplan.explaining.wording import figure

Test = str | bool
"""A condition, in brackets if it has an OR, or one whose answer is known. NULL counts as false."""


def identifier(name: str) -> str:
    return _quoted(name, '"')


def literals(labels: Sequence[Label]) -> list[str]:
    """Of one type: numbers, truths, or else text."""
    if all(isinstance(label, bool) for label in labels):
        return [str(label).upper() for label in labels]
    if are_numbers(labels):
        return list(map(repr, labels))
    return [_quoted(str(label), "'") for label in labels]


def all_of(tests: Iterable[Test]) -> Test:
    open_ = list(dict.fromkeys(test for test in tests if test is not True))
    return False not in open_ and (" AND ".join(map(str, open_)) or True)


def any_of(tests: Iterable[Test]) -> Test:
    open_ = list(dict.fromkeys(test for test in tests if test is not False))
    if True in open_ or len(open_) < 2:
        return True in open_ or (open_[0] if open_ else False)
    return f"({' OR '.join(map(str, open_))})"


def negated(test: Test) -> Test:
    return not test if isinstance(test, bool) else f"({test}) IS NOT TRUE"


def above(column: str, threshold: float, gap: bool) -> Test:
    """Where a missing value answers `gap`. DuckDB and PostgreSQL put NaN above every number."""
    if gap:
        return f"({column} > {figure(threshold)} OR {column} IS NULL)"
    return f"{column} > {figure(threshold)} AND {column} <= {LARGEST:g}"


def is_true(column: str) -> Test:
    """Whether the column holds a boolean, a number or a word."""
    return among(column, [True, 1, *(word for word, truth in TRUTHS.items() if truth)])


def among(column: str, labels: Sequence[Label], known: Sequence[Label] = ()) -> Test:
    """Whether a cell of any type is one of `labels`, in any letter case that no other `known` label has."""
    if not labels:
        return False
    text = f"TRIM(CAST({column} AS TEXT))"
    if len(set(map(canonical, known))) < len(known):
        return f"{text} IN ({', '.join(literals(list(map(str, labels))))})"
    spellings = dict.fromkeys(spelling for label in labels for spelling in _spellings(label))
    # Engines differ in the letters that they can lower, so each lowers those itself.
    lowered = [q.lower() if q.isascii() else f"LOWER({q})" for q in literals(list(spellings))]
    return f"LOWER({text}) IN ({', '.join(dict.fromkeys(lowered))})"


def case(branches: Iterable[tuple[Test, str]], indent: str = "") -> str:
    """The result of the first test that holds, or NULL. A nested one is left out if it would not ask."""
    lines: list[str] = []
    for test, result in branches:
        if test is True and not lines and indent:
            return result
        if test is not False:
            lines.append(f"ELSE {result}" if test is True and lines else f"WHEN {test} THEN {result}")
        if test is True:
            break
    if not lines:
        return "NULL"
    return "".join(["CASE", *(f"\n{indent}  {line}" for line in lines), f"\n{indent}END"])


def _spellings(label: Label) -> list[str]:
    meant = canonical(label)
    numbers = [str(int(meant)), f"{int(meant)}.0"] if isinstance(meant, int) else []
    return [str(label).strip(), *numbers]


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the character NUL, which is in {text!r}. Rename it in the log.")
    return mark + text.replace(mark, 2 * mark) + mark
