"""`inspect`: settle the parts that names or the user declare, and list candidates for the others."""

import os
from collections import Counter
from contextlib import nullcontext
from dataclasses import fields
from inspect import signature
from typing import Any

from tailorplan._runtime import display
from tailorplan.data.labels import listed
from tailorplan.data.table import Table, named_table
from tailorplan.errors import InputError
from tailorplan.ingest.reading import read_log
from tailorplan.ingest.steps.parsing import date_formats
from tailorplan.inspection import candidates
from tailorplan.inspection.candidates import Candidates
from tailorplan.inspection.findings import Inspection
from tailorplan.inspection.profiles import Profile, has_decimal_commas
from tailorplan.io.files import Dialect, FileTable, open_file

_BY_DEFAULT = ("episode", "step", "state", "next_state", "action", "reward", "propensity", "censored")
_PARTS = (*_BY_DEFAULT, "cost", "event", "ended", "observed", "weight", "cluster")
_PARTS_OF_MANY = ("outcomes", "measurements", "context")
_NEEDED = ("episode", "step", "date_format", "action", "reward", "context")
_MOST_ROWS = 100

Parts = dict[str, list[Profile]]


def inspect(source: Any, **keywords: Any) -> Inspection:
    """Describe a table, and list the columns that could play each part in `read_log`.

    A part is settled by a keyword given here, or by a column of its default name. Any other is left blank.

    Args:
        source: The path of a file, a pandas or polars frame, or a mapping of columns.
        **keywords: Those of `read_log` that you know. Several columns for `action`, `reward` or `cost`,
            as in "A1,A2", are a wide table's steps.

    Returns:
        The settled `keywords`, the `blanks`, and the `candidates` with their reasons. Print it, or `save` it.

    Examples:
        >>> found = inspect({"age": [71.5, 45.0], "action": ["a", "b"], "y": [3, 5]}, reward="y")
        >>> found.keywords, found.blanks, list(found.candidates["context"])
        ({'reward': 'y', 'episode': None}, ['context'], ['age'])
    """
    given = signature(read_log).bind_partial(**keywords)  # refuses an unknown keyword
    usual = given.signature.parameters
    keywords = {name: v for name, v in keywords.items() if v is not None or usual[name].default is not None}
    file = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    dialect = Dialect(**{field.name: keywords.get(field.name) for field in fields(Dialect)})
    expected = [*_BY_DEFAULT, *(name for part in _PARTS for name in _names(keywords.get(part)))]
    with open_file(file, dialect, expected) if file else nullcontext(named_table(source)) as table:
        if table is None:
            raise InputError(f"`inspect` needs a file's path, or a frame; found {type(source).__name__}.")
        if not len(table):
            raise InputError(f"{table.title} is empty: it has column names but no rows.")
        head = table.between(0, 1000) if isinstance(table, FileTable) else table
        if dialect.decimal is None and has_decimal_commas(head):
            keywords["decimal"] = ","
        table.decimal = keywords.get("decimal") or "."
        profiles = {name: Profile.of(table, name) for name in table.names if name}
        parts = _declared(table, profiles, keywords)
        case = next((p for p in parts.get("episode", []) if len(p.values) < len(table)), None)
        found = _candidates(list(profiles.values()), parts, case, keywords)
        blanks, refusal = [keyword for keyword in _NEEDED if keyword in found], ""
        if "episode" in blanks and "step" in blanks:  # a table with a row for each case needs none
            blanks.remove("step")
        if set(blanks) <= {"context"}:
            try:
                read_log(table, **{"context": [], **keywords})
            except InputError as error:
                refusal = str(error)
    description = _description(table, list(profiles.values()), parts, case)
    return Inspection(keywords, blanks, found, refusal, description, file)


def _names(given: Any) -> list[str]:
    return [str(name) for name in (given if isinstance(given, list | tuple) else [given]) if name]


def _declared(table: Table, profiles: dict[str, Profile], keywords: dict[str, Any]) -> Parts:
    """The columns of each settled part. Moves a part with a column for each step to `keywords["wide"]`."""

    def columns(given: Any, part: str) -> list[Profile]:
        return [profiles[name] for pattern in _names(given) for name in table.expand(pattern, part)]

    parts = {name: columns(given, "wide") for name, given in (keywords.get("wide") or {}).items()}
    for part in (*_PARTS, *_PARTS_OF_MANY):
        if part in keywords:
            parts[part] = parts.get(keywords[part] if isinstance(keywords[part], str) else "") or columns(
                keywords[part], part
            )
        elif part in _BY_DEFAULT and part not in parts and table.find(part):
            parts[part] = columns(part, part)
    wide = keywords.get("wide") or {}
    for part in ("action", "reward", "cost"):
        if len(parts.get(part, [])) > 1 and keywords.get(part, part) not in list(wide):
            wide = keywords["wide"] = {**wide, part: [column.name for column in parts[part]]}
            del keywords[part]
            keywords |= {"cost": "cost"} if part == "cost" else {}
    if parts.get("cost"):
        parts["reward"] = []
    return parts


def _candidates(
    profiles: list[Profile], parts: Parts, case: Profile | None, keywords: dict[str, Any]
) -> dict[str, Candidates]:
    """For each part that is open. Adds to `keywords` a part for which the table leaves only one answer."""
    taken = {column for columns in parts.values() for column in columns}
    unused = [column for column in profiles if column not in taken]
    free = [column for column in unused if len(column.values) > 1]
    step, action = (next(iter(parts.get(part, [])), None) for part in ("step", "action"))
    reward = next(iter(parts.get("reward") or parts.get("cost") or []), None)
    found: dict[str, Candidates] = {}

    likely = case  # until the cases are settled, the other reasons refer to the likeliest
    if "episode" not in parts:
        grouping = {} if keywords.get("wide") else candidates.episodes(free + parts.get("step", []))
        grouping.pop(step.name if step else "", None)
        if grouping or step:
            found["episode"] = {"": ["if each row is a case of its own"]} | grouping
            best = next((name for name, reasons in grouping.items() if len(reasons) > 1), None)
            likely = next((column for column in free if column.name == best), None)
        else:
            keywords["episode"] = None
    if likely and "step" not in parts:
        found["step"] = candidates.steps(free, likely) | {"": ["if the rows of each case are in order"]}
    if step and step.kind == "dates" and "date_format" not in keywords:
        forms = date_formats(list(map(str, step.values)))
        if len(forms) > 1:
            found["date_format"] = {form: ["every date fits it"] for form in forms}
        elif forms:
            keywords["date_format"] = forms[0]
    if action is None:
        found["action"] = candidates.actions(free, likely)
    if reward is None:
        found["reward"] = candidates.rewards(free, likely)

    fixed = [column for column in free if likely is None or column.is_fixed(likely)]
    within = f" within a {likely.name!r}" if likely else ""
    context = candidates.features(fixed, reward, f"fixed{within}" if likely else "one value for each case")
    if "context" not in parts:
        if context or "episode" in found:
            found["context"] = context
        else:
            keywords["context"] = []
    optional = {
        "measurements": candidates.features([c for c in free if c not in fixed], reward, f"changes{within}"),
        "wide": {
            ",".join(column.name for column in family): ["their names differ only in a number"]
            for family in (candidates.families(free) if keywords.get("wide") else [])
        },
        "propensity": candidates.propensities(unused, action) if action else {},
        "cluster": candidates.clusters(fixed if case else free, action, step) if action else {},
    }
    return found | {part: each for part, each in optional.items() if each and part not in parts}


def _description(
    table: Table, profiles: list[Profile], parts: Parts, case: Profile | None
) -> list[str | display.Table]:
    part_of = {column: part for part, columns in reversed(parts.items()) for column in columns}
    shown = set(sorted(profiles, key=lambda column: part_of.get(column, "context") == "context")[:_MOST_ROWS])
    rows = [
        (p.name, p.kind, f"{p.gaps:,}", f"{len(p.values):,}", part_of.get(p, ""), p.summary)
        for p in profiles
        if p in shown
    ]
    size = f"{table.title}: {len(table):,} rows and {len(profiles):,} columns"
    described: list[str | display.Table] = [
        size
        + (f", of {len(case.values):,} cases" if case else "")
        + ", not all shown" * (len(rows) < len(profiles)),
        display.Table(("Column", "Kind", "Gaps", "Distinct", "Part", "Values"), rows),
    ]
    for action in parts.get("action", []):
        counts = Counter(action.codes[action.codes >= 0].tolist()).most_common()
        each = ", ".join(f"{listed([action.values[code]])}: {count:,}" for code, count in counts[:12])
        described.append(f"Rows with each {action.name!r}: {each}{', ...' * (len(counts) > 12)}")
    return described + [
        p.problem for p in profiles if p in shown and p.kind == "unclear" and p not in part_of
    ]
