"""The keywords of `read_log`, as the options of every command that reads a log."""

import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tailorplan.cli import options
from tailorplan.cli.options import items, pairs
from tailorplan.errors import InputError

if TYPE_CHECKING:
    from tailorplan.ingest.log import Log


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
    measurements: options.Measurements = None
    episode: Annotated[
        str | None, _column("Which case a row belongs to. By default 'episode'; '' makes each row a case.")
    ] = None
    step: Annotated[
        str | None,
        _column("Numbers, dates or names such as V2. By default 'step'; '' goes by the file's order."),
    ] = None
    wide: options.WideColumns = None
    visits: options.Visits = None
    timed: options.Timed = None
    date_format: options.DateFormat = None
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
    outcome_at_end: Annotated[
        bool | None,
        Option(
            "--outcome-at-end/--no-outcome-at-end",
            help="Whether a reward that is repeated on an episode's rows is one outcome for the whole of it.",
        ),
    ] = None
    event: Annotated[str | None, _column("Makes the reward a time to an event; true if it was seen.")] = None
    follow_up: Annotated[
        float | None, Option(metavar="TIME", help="Count the time to an event up to this.")
    ] = None
    outcomes: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Other outcomes to report, such as side effects.")
    ] = None
    discount: options.Discount = None
    next_state: Annotated[
        list[str] | None, _column("The state reached. By default 'next_state', if any; '' ignores it.")
    ] = None
    propensity: Annotated[
        str | None, _column("The logged action's probability. By default 'propensity', if any.")
    ] = None
    censored: Annotated[
        str | None, _column("True on the last row before follow-up stopped. By default 'censored', if any.")
    ] = None
    observed: Annotated[
        str | None, _column("The reverse of --censored: true while the case is followed.")
    ] = None
    ended: Annotated[str | None, _column("True on the row after which the case has no future.")] = None
    ongoing: options.Ongoing = None
    weight: Annotated[str | None, _column("Each episode's sampling weight.")] = None
    cluster: Annotated[str | None, _column("Groups episodes that are not independent (site, school).")] = None
    categorical: Annotated[
        list[str] | None,
        Option(
            metavar="COLUMNS", help="Context or measurements that are categories though they hold numbers."
        ),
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
    allowed: options.Allowed = None
    eligible: options.Eligible = None
    at_most: options.AtMost = None
    no_repeat: options.NoRepeat = None
    no_restart: options.NoRestart = None
    never_after: options.NeverAfter = None
    delimiter: options.Delimiter = None
    decimal: options.Decimal = None
    encoding: options.Encoding = None
    skip: options.Skip = None
    sheet: options.Sheet = None

    def read(self, path: Path, **defaults: Any) -> "Log":
        """Read the log at `path`. `defaults` are keywords of `read_log`, for options that were not given."""
        from tailorplan.ingest.reading import read_log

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
        for rivals in (("reward", "cost"), ("censored", "observed")):
            if given.keys() & rivals:
                defaults = {name: value for name, value in defaults.items() if name not in rivals}
        if given.get("bins"):
            given["bins"] = {
                name: _cuts(text) for name, text in pairs(self.bins, "--bins COLUMN=CUTS").items()
            }
        if given.get("wide"):
            given["wide"] = options.wide_columns(self.wide)
        if self.visits:
            given["visits"] = options.labels(self.visits)
        rules = (self.allowed, self.eligible, self.at_most, self.no_repeat, self.no_restart, self.never_after)
        for name, rule in options.rules(*rules).items():  # one more rule never drops a policy's others
            given[name] = (
                defaults.get(name, {}) | rule if isinstance(rule, dict) else defaults.get(name, []) + rule
            )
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
