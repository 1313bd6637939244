"""`tailorplan inspect`."""

import csv
import io
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from tailorplan._runtime import display
from tailorplan.cli.options import Decimal, Delimiter, Encoding, Sheet, Skip
from tailorplan.errors import InputError

if TYPE_CHECKING:
    from tailorplan.data.table import Table
    from tailorplan.inspection.layouts import Layout
    from tailorplan.inspection.profiles import Profile
    from tailorplan.inspection.suggestion import Suggestion

_MOST_COLUMNS = 100
_MOST_STEPS = 20
_MOST_ACTIONS = 12


def _correcting(what: str) -> Any:
    return Option(metavar="COLUMN", help=f"{what}, if it is guessed wrong.")


def inspect(
    file: Annotated[Path, Argument(metavar="FILE", help="A table in any format that `fit` reads.")],
    episode: Annotated[str | None, _correcting("Which case a row belongs to ('' for none)")] = None,
    step: Annotated[str | None, _correcting("The column of steps")] = None,
    action: Annotated[str | None, _correcting("The action, or in a wide table its columns (A1,A2)")] = None,
    reward: Annotated[str | None, _correcting("What to maximise")] = None,
    cost: Annotated[str | None, _correcting("What to minimise")] = None,
    sheet: Sheet = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    skip: Skip = None,
) -> None:
    """Describe a table, and suggest the command that learns from it.

    Nothing is written. The suggestion is a guess, for you to check.

    Example: tailorplan inspect trial.xlsx
    """
    from tailorplan.inspection.layouts import guess_layout
    from tailorplan.inspection.profiles import Profile, has_decimal_commas, rows_above_summary
    from tailorplan.inspection.suggestion import suggest
    from tailorplan.io.files import Dialect, open_file

    named = {"episode": episode, "step": step, "action": action, "reward": reward, "cost": cost}
    expected = [given or role for role, given in named.items()]
    dialect = Dialect(delimiter, decimal, encoding, skip, sheet)
    with open_file(file, dialect, expected) as table:
        if not len(table):
            raise InputError(f"{table.title} is empty: it has column names but no rows.")
        if decimal is None and has_decimal_commas(table.between(0, 1000)):
            table.decimal = decimal = ","
        body = table.between(0, rows_above_summary(table))
        profiles = {name: Profile.of(body, name) for name in table.names if name}
        given = {
            role: [profiles[name] for name in table.expand(pattern, role)] if pattern else []
            for role, pattern in named.items()
            if pattern is not None
        }
        layout = guess_layout(list(profiles.values()), given)
        suggestion = suggest(table, list(profiles.values()), layout)
    reading = {"sheet": sheet, "delimiter": delimiter, "decimal": decimal, "encoding": encoding, "skip": skip}
    keywords = suggestion.keywords | {name: value for name, value in reading.items() if value is not None}
    # A name matches with a space for a line break, and with a glob's '?' for a control character.
    options = (
        re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", re.sub(r"\s*[\r\n]\s*", " ", w))
        for w in _options(keywords, table)
    )
    command = shlex.join(["tailorplan", "fit", str(file), *options, "-o", "policy.tplan"])
    for line in _description(table, list(profiles.values()), layout, suggestion, command):
        typer.echo(line)


def _description(
    table: "Table", profiles: list["Profile"], layout: "Layout", suggestion: "Suggestion", command: str
) -> Iterator[str]:
    yield f"{table.title}: {len(table):,} rows and {len(profiles):,} columns"
    if layout.is_long:
        cases = len(layout.roles["episode"].values)
        yield f"Layout: long, with a row for each case and step; {cases:,} cases"
    elif layout.wide:
        yield f"Layout: wide, with a row for each case and columns for {len(layout.wide['action'])} steps"
    else:
        yield "Layout: a row for each case, and one step"

    # Where there are too many columns to show, those with a part of their own come first.
    shown = set(sorted(profiles, key=lambda p: suggestion.parts[p.name] == "context")[:_MOST_COLUMNS])
    within = {name: "fixed" if fixed else "changes" for name, fixed in suggestion.fixed.items()}
    yield ""
    yield from _aligned(
        ["Column", "Kind", "Gaps", "Within a case", "Part", "Values"],
        (
            [p.name, p.kind, f"{p.gaps:,}", within.get(p.name, "fixed"), suggestion.parts[p.name], p.summary]
            for p in profiles
            if p in shown
        ),
        len(profiles) - len(shown),
    )

    if counts := suggestion.counts:
        actions = list(dict.fromkeys(action for each in counts.values() for action in each))
        actions, others = actions[:_MOST_ACTIONS], actions[_MOST_ACTIONS:]
        yield "\nActions by step"
        yield from _aligned(
            ["Step", *map(str, actions), *["others"] * bool(others)],
            (
                [step, *(f"{n:,}" for n in [*(each[a] for a in actions), sum(each[a] for a in others)])]
                for step, each in list(counts.items())[:_MOST_STEPS]
            ),
            len(counts) - _MOST_STEPS,
        )

    if suggestion.notes:
        yield "\nTo check"
        yield from (f"- {note}" for note in suggestion.notes[:_MOST_COLUMNS])
    if suggestion.refusal:
        yield f"\nAs it stands, `fit` would refuse the table:\n{suggestion.refusal}"
    yield f"\nSuggested command\n{command}"
    yield "\nFor a report, give `evaluate` the same options, with --report report.html in place of -o."


def _aligned(header: list[str], rows: Iterable[list[str]], more: int) -> Iterator[str]:
    """A table, as wide as its header, and how many `more` rows it leaves out."""
    yield display.Table(tuple(header), [tuple(row[: len(header)]) for row in rows]).text()
    if more > 0:
        yield f"and {more:,} more"


def _options(keywords: dict[str, Any], table: "Table") -> Iterator[str]:
    """The keywords of `read_log` as the words of a command, without those that it would assume."""
    for keyword, value in keywords.items():
        option = "--" + keyword.replace("_", "-")
        if keyword == "wide":
            for name, columns in value.items():
                csv.writer(line := io.StringIO(), lineterminator="").writerow(columns)
                yield from (option, f"{name}={line.getvalue()}")
        elif isinstance(value, list):
            names = _globbed(value, table)
            joined = [",".join(names)] if table.find(",".join(names)) is None else names
            for text in names if any(set(name) & set(",[") for name in names) else joined:
                yield from (option, text) if text or keyword == "context" else ()
        elif value is True:
            yield option
        elif value != keyword or keyword in ("cost", "weight"):
            yield from (option, "" if value is None else str(value))


def _globbed(names: Sequence[str], table: "Table") -> list[str]:
    """Names, with a glob for any long run of them that it stands for exactly."""
    by_start = defaultdict(list)
    for name in names:
        by_start[re.split(r"(?<=_)|(?=\d)", name, maxsplit=1)[0] or name].append(name)
    shortened = []
    for start, group in by_start.items():
        exact = len(group) > 3 and start.isidentifier() and table.expand(f"{start}*", "context") == group
        shortened += [f"{start}*"] if exact else group
    return shortened
