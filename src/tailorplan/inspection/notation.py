"""The keywords of `read_log`, written as options, as a Python call and as TOML. `...` marks a blank."""

import ast
import csv
import inspect
import io
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from tailorplan.ingest.reading import read_log

BLANK = "___"
_PARAMETERS = inspect.signature(read_log).parameters
_COLUMN_LISTS = ("context", "measurements", "outcomes", "categorical", "state", "next_state")


def as_options(keywords: Mapping[str, Any]) -> str:
    """Words for a shell."""
    words = (word for keyword, value in keywords.items() for word in _words(keyword, value))
    # A name matches with a space for a line break, and with a glob's '?' for a control character.
    return shlex.join(re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", re.sub(r"\s*[\r\n]\s*", " ", w)) for w in words)


def _words(keyword: str, value: Any) -> Iterator[str]:
    option = keyword.replace("_", "-")
    if isinstance(value, bool):
        yield f"--{option}" if value else f"--no-{option}"
    elif keyword == "space":
        yield from ("--space", json.dumps(_plain(value)))
    elif isinstance(value, Mapping):
        for key, each in value.items():
            each = list(map(float, each)) if keyword == "bins" and isinstance(each, list | tuple) else each
            yield from (f"--{option}", f"{key}={_cells(each)}")
    else:
        for each in value if keyword in _COLUMN_LISTS and isinstance(value, list) and value else [value]:
            yield from (f"--{option}", BLANK if each is ... else _cells(each))


def _cells(value: Any) -> str:
    if not isinstance(value, list | tuple):
        return "" if value is None else str(value)
    csv.writer(line := io.StringIO(), lineterminator="").writerow(value)
    return line.getvalue()


def as_call(keywords: Mapping[str, Any]) -> str:
    given = (f"{keyword}={BLANK if value is ... else repr(value)}" for keyword, value in keywords.items())
    return f"tp.read_log(table, {', '.join(given)})"


def as_toml(value: Any, none: str = "[]") -> str:
    """One value on one line. TOML has no None: it is [] for a keyword, and "" inside a list."""
    value = _plain(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_toml(str(key))} = {as_toml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(as_toml(each, '""') for each in value) + "]"
    # JSON's strings, numbers and booleans are TOML's, except that TOML escapes DEL.
    return none if value is None else json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _plain(value: Any) -> Any:
    """A `Space` as its arguments, and NumPy's values as Python's."""
    if hasattr(value, "horizon"):
        given = {name: getattr(value, name) for name in inspect.signature(type(value)).parameters}
        return {name: each for name, each in given.items() if each is not None}
    return value.tolist() if hasattr(value, "tolist") else value


def options_in(refusal: str) -> list[str]:
    """The options that a refusal names, as `keyword=value` or as `(--option)`, ready to paste."""
    found = [
        as_options({keyword: ast.literal_eval(value)})
        for keyword, value in re.findall(r"\b(\w+)=(True|False|None|'[^'\\\n]*')", refusal)
        if keyword in _PARAMETERS
    ]
    for option, value in re.findall(r"\(--((?:no-)?[a-z-]+)( [^)]+)?\)", refusal):
        parameter = _PARAMETERS.get(option.removeprefix("no-").replace("-", "_"))
        is_switch = parameter is not None and "bool" in str(parameter.annotation)
        if not any(each.split()[0] == f"--{option}" for each in found):
            found.append(f"--{option}{value or ('' if is_switch else f' {BLANK}')}")
    return list(dict.fromkeys(found))
