"""Options that several commands share, and the way their values are written."""

import csv
import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tailorplan.errors import InputError

if TYPE_CHECKING:
    from tailorplan.tables.log import Log

Seed = Annotated[int, Option(min=0, help="The same seed and input give the same result.")]
Jobs = Annotated[int | None, Option(metavar="N", help="Worker processes; -1 is one for every core.")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Use the workers of a Dask scheduler, such as tcp://host:8786."),
]
PolicyOutput = Annotated[Path, Option("--output", "-o", metavar="POLICY", help="Where to save the policy.")]
Allowed = Annotated[
    list[str] | None,
    Option(metavar="STATE=A,B", help="The only actions allowed in a state. Repeat for each such state."),
]
Eligible = Annotated[
    list[str] | None,
    Option(metavar="ACTION=COLUMN", help="A true/false column that says who may get an action. Repeatable."),
]
Delimiter = Annotated[str | None, Option(metavar="CHAR", help="The field separator, if it is misjudged.")]
Decimal = Annotated[str | None, Option(metavar="CHAR", help="The decimal mark: '.' (the default) or ','.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The text encoding, such as cp1252 or utf-16. By default UTF-8.")
]
Skip = Annotated[int | None, Option(min=0, metavar="LINES", help="Lines above the header, if misjudged.")]


def _column(meaning: str) -> Any:
    return Option(metavar="COLUMN", help=meaning)


@dataclass(frozen=True)
class LogOptions:
    """The keywords of `read_log`, as options. A command gets them through `with_log_options`."""

    context: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMNS",
            help="Features fixed at an episode's start: names or globs such as 'x_*', repeated or "
            "separated by commas; '' for none. Needed to read a log.",
        ),
    ] = None
    episode: Annotated[
        str | None, _column("Which case a row belongs to. By default 'episode'; '' makes each row a case.")
    ] = None
    step: Annotated[str | None, _column("Step numbers or dates. By default 'step', else file order.")] = None
    date_format: Annotated[
        str | None, Option(metavar="FORM", help="How the steps' dates are written, such as %d/%m/%Y.")
    ] = None
    state: Annotated[
        list[str] | None, _column("The state; repeat it to combine columns. By default 'state', if any.")
    ] = None
    bins: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMN=CUTS",
            help="Cut a numeric state column at edges (bp=120,140; one edge is bp=120.0) or into "
            "equally filled bins (bp=3). Repeatable.",
        ),
    ] = None
    action: Annotated[str | None, _column("The action taken. By default 'action'.")] = None
    reward: Annotated[str | None, _column("What to maximise. By default 'reward'.")] = None
    cost: Annotated[str | None, _column("What to minimise, in place of --reward.")] = None
    next_state: Annotated[
        str | None, _column("The state reached. By default 'next_state', if any; '' ignores it.")
    ] = None
    propensity: Annotated[
        str | None, _column("The logged action's probability. By default 'propensity', if any.")
    ] = None
    censored: Annotated[
        str | None, _column("True on the last row before follow-up stopped. By default 'censored', if any.")
    ] = None
    cluster: Annotated[str | None, _column("Groups episodes that are not independent (site, school).")] = None
    categorical: Annotated[
        list[str] | None,
        Option(metavar="COLUMNS", help="Context columns that are categories though they hold numbers."),
    ] = None
    short_episodes: Annotated[
        str | None,
        Option(metavar="ended|censored", help="Why some episodes are short, where the log does not say."),
    ] = None
    space: Annotated[
        str | None,
        Option(
            metavar="JSON|FILE",
            help='Declare the problem: {"states": [...], "actions": [...], "horizon": 4, "terminal": [...]}, '
            "a .json file of that, or a saved policy, whose rules and column names then hold too.",
        ),
    ] = None
    allowed: Allowed = None
    eligible: Eligible = None
    delimiter: Delimiter = None
    decimal: Decimal = None
    encoding: Encoding = None
    skip: Skip = None

    def read(self, path: Path, **defaults: Any) -> "Log":
        """Read the log at `path`. `defaults` are keywords of `read_log`, for options that were not given."""
        from tailorplan.tables.reading import read_log

        given = {name: value for name, value in vars(self).items() if value is not None}
        given |= {name: None for name, value in given.items() if value in ("", [""])}
        if self.context is not None:
            given["context"] = [pattern for pattern in self.context if pattern]
        elif "context" not in defaults:
            raise InputError(
                "Name the context columns with --context, such as --context 'x_*', or give --context '' for "
                "none. They are never guessed, because other columns may hold outcomes."
            )
        if self.space:
            defaults |= _declared(given.pop("space"))
        if self.reward or self.cost:
            defaults = {name: value for name, value in defaults.items() if name not in ("reward", "cost")}
        if self.bins:
            given["bins"] = {
                name: _cuts(text) for name, text in _pairs(self.bins, "--bins COLUMN=CUTS").items()
            }
        for name, rule in rules(self.allowed, self.eligible).items():
            given[name] = defaults.get(name, {}) | rule  # one more rule never drops a policy's others
        return read_log(path, **defaults | given)


def with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's parameter `reading: LogOptions` into one option for each field.

    Where the command has a parameter of a field's name, both get its value.
    """
    own = {name: p for name, p in inspect.signature(command).parameters.items() if name != "reading"}
    parameters = [*own.values()] + [
        inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=field.type)
        for field in fields(LogOptions)
        if field.name not in own
    ]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        reading = LogOptions(**{field.name: arguments[field.name] for field in fields(LogOptions)})
        command(**{name: arguments[name] for name in own}, reading=reading)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def rules(allowed: list[str] | None, eligible: list[str] | None) -> dict[str, Any]:
    """The keywords `allowed` and `eligible`, for those of the two options that were given."""
    keywords: dict[str, Any] = {}
    if allowed:
        listed = _pairs(allowed, "--allowed STATE=ACTION,ACTION")
        keywords["allowed"] = {state: items(actions) for state, actions in listed.items()}
    if eligible:
        keywords["eligible"] = _pairs(eligible, "--eligible ACTION=COLUMN")
    return keywords


def items(text: str) -> list[str]:
    """Split a list at its commas. An item that holds a comma goes in double quotes."""
    return [item.strip() for row in csv.reader([text], skipinitialspace=True) for item in row if item.strip()]


def refuse_overwriting(output: Path, *inputs: Path | None) -> None:
    """Stop a command whose output would take the place of one of its inputs."""
    for source in inputs:
        if source is not None and output.exists() and source.exists() and output.samefile(source):
            raise InputError(
                f"The output {output} is the input {source}. Choose another name for the output."
            )


def _pairs(texts: list[str], form: str) -> dict[str, str]:
    pairs = {}
    for text in texts:
        key, equals, value = text.rpartition("=")
        if not equals or key.strip() in pairs:
            raise InputError(f"Expected {form}, once for each name; found {text!r}.")
        pairs[key.strip()] = value.strip()
    return pairs


def _cuts(text: str) -> int | list[float]:
    try:
        return int(text) if text.isdecimal() else [float(edge) for edge in items(text)]
    except ValueError:
        raise InputError(f"--bins takes a count (bp=3) or edges (bp=120,140), found {text!r}.") from None


def _declared(text: str) -> dict[str, Any]:
    """The keywords of `read_log` that --space sets."""
    from tailorplan.data.space import Space
    from tailorplan.loading import load

    inline = text.lstrip().startswith("{")
    if not inline and not text.lower().endswith(".json"):
        return load(text).schema.declarations
    try:
        return {"space": Space(**json.loads(text if inline else Path(text).read_bytes()))}
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"--space {text}: {error}. Expected JSON such as "
            '{"states": ["low", "high"], "actions": ["wait", "treat"], "horizon": 4}.'
        ) from None
