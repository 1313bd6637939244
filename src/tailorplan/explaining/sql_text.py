"""Pieces of SQL that mean the same in SQLite, DuckDB and PostgreSQL."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from operator import ge, gt

import numpy as np

from tailorplan.data.cells import GAP_WORDS, TRUTHS
from tailorplan.data.labels import Label, canonical
from tailorplan.errors import InputError
from tailorplan.explaining.questions import are_numbers
from tailorplan.explaining.wording import figure

DIGITS = "0123456789"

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


def either(test: Test, yes: Test, no: Test) -> Test:
    """Unlike AND and OR, it never works out the side that does not apply, whose cast could fail."""
    if isinstance(test, bool) or yes == no:
        return yes if test else no
    return f"CASE WHEN {test} THEN {yes} ELSE {no} END"


def counted(test: Test) -> str:
    """1 where the test holds, and else 0."""
    return f"CASE WHEN {test} THEN 1 ELSE 0 END"


def text_of(column: str) -> str:
    return f"TRIM(CAST({column} AS TEXT))"


def as_number(column: str) -> str:
    return f"CAST({column} AS DOUBLE PRECISION)"


def is_gap(column: str, labels: Iterable[Label] = ()) -> Test:
    """Whether a cell is NULL, NaN, empty, or a word for a gap that is none of the `labels`."""
    words = ["", *sorted({"-nan", *GAP_WORDS}.difference(labels))]
    return f"COALESCE({text_of(column)}, '') IN ({', '.join(literals(words))})"


def is_number(column: str) -> Test:
    """SQLite would cast any other text to a number too."""
    return f"LTRIM({text_of(column)}, '{DIGITS}.+-eE') = ''"


def above(column: str, threshold: float, inclusive: bool = False, as_printed: bool = True) -> Test:
    """Whether a cell that is no gap lies above the threshold.

    as_printed: a single-precision number stands for its shortest decimal, also once it has been widened. That
    changes the answer for one number at most, the nearest to the threshold.
    """
    number, sign, beyond = (as_number(column), ">=", ge) if inclusive else (as_number(column), ">", gt)
    test, single = f"{number} {sign} {_double(threshold)}", np.float32(threshold)
    widened, meant = float(single), beyond(float(str(single)), threshold)
    if not as_printed or widened.is_integer() or beyond(widened, threshold) == meant:
        return test
    return (
        f"({test} OR {number} = {_double(widened)})"
        if meant
        else f"{test} AND {number} <> {_double(widened)}"
    )


def is_true(column: str) -> Test:
    """Whether the column holds a boolean, a number or a word."""
    return among(column, [1, *(word for word, truth in TRUTHS.items() if truth)])


def among(column: str, labels: Sequence[Label], known: Sequence[Label] = ()) -> Test:
    """Whether a cell of any type is one of `labels`, in any spelling that no other `known` label has."""
    text, alike = text_of(column), Counter(map(canonical, known))
    exact = [str(label) for label in labels if alike[canonical(label)] > 1]
    labels = [label for label in labels if alike[canonical(label)] < 2]
    spellings = list(dict.fromkeys(spelling for label in labels for spelling in _spellings(label)))
    loose = text
    if any(" " in spelling for spelling in spellings):
        loose = f"REPLACE(REPLACE(REPLACE({text}, '\N{NO-BREAK SPACE}', ' '), '   ', ' '), '  ', ' ')"
    # Engines differ in the letters that they can lower, so each lowers those itself.
    lowered = [q.lower() if q.isascii() else f"LOWER({q})" for q in literals(spellings)]
    return any_of(
        [
            _listed(text, literals(exact)),
            _listed(f"LOWER({loose})", lowered),
            _listed(f"RTRIM({text}, '0')", literals([each for label in labels for each in _decimals(label)])),
            *(_in_any_case(loose, " ".join(str(label).split())) for label in labels),
        ]
    )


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


def _listed(value: str, options: Sequence[str]) -> Test:
    return bool(options) and f"{value} IN ({', '.join(dict.fromkeys(options))})"


def _double(number: float) -> str:
    """DuckDB reads a number with no exponent as a decimal, and a long one then misses its nearest double."""
    text = figure(number)
    return text if "e" in text or len(text) < 16 else f"{text}e0"


def _spellings(label: Label) -> list[str]:
    text, meant = str(label).strip(), canonical(label)
    if isinstance(meant, int):
        return [text, str(int(meant)), *[str(bool(meant))] * (meant in (0, 1))]
    if isinstance(meant, float):
        return [text, repr(meant), re.sub(r"^(-?\d)e", r"\1.0e", f"{meant:.15g}")]
    forms = (" ".join(text.split()), text.upper(), text.title(), meant)
    return [text, *(unicodedata.normalize(form, each) for each in forms for form in ("NFC", "NFD"))]


def _decimals(label: Label) -> list[str]:
    """How engines write a number with a point, up to its trailing zeros. SQLite writes 15 digits."""
    if isinstance(meant := canonical(label), str):
        return []
    if isinstance(meant, int):
        return [f"{int(meant)}.", *["-0."] * (meant == 0)]
    with np.errstate(over="ignore"):
        single = np.float32(meant)
    numbers = [meant, *[float(single)] * (float(str(single)) == meant)]
    texts = [text for x in numbers for text in (np.format_float_positional(x), f"{x:.15g}")]
    return [*texts, *(text[1:] for text in texts[:1] if text.startswith("0."))]


def _in_any_case(text: str, label: str) -> Test:
    """Letter by letter where a label has letters beyond ASCII, which SQLite cannot lower."""
    cases = {
        place: sorted({form for form in (c, c.lower(), c.upper(), c.casefold()) if len(form) == 1})
        for place, c in enumerate(label, 1)
        if not c.isascii()
    }
    if all(len(forms) == 1 for forms in cases.values()):
        return False
    pattern = "".join(re.sub("([%_!])", r"!\1", c.lower()) if c.isascii() else "_" for c in label)
    letters = (_listed(f"SUBSTR({text}, {place}, 1)", literals(forms)) for place, forms in cases.items())
    return all_of([f"LOWER({text}) LIKE {literals([pattern])[0]} ESCAPE '!'", *letters])


def _quoted(text: str, mark: str) -> str:
    if "\0" in text:
        raise InputError(f"SQL cannot hold the character NUL, which is in {text!r}. Rename it in the log.")
    return mark + text.replace(mark, 2 * mark) + mark
