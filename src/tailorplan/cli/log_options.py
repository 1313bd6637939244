"""The keywords of `read_log`, as the options of every command that reads a log."""

import functools
import inspect
import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tailorplan.cli import options
from tailorplan.cli.options import items, labels, pairs
from tailorplan.errors import InputError

if TYPE_CHECKING:
    from tailorplan.ingest.log import Log

Reading = dict[str, Any]
"""The keywords of `read_log` that a command was given."""


def _one(help: str, metavar: str = "COLUMN", kind: type = str) -> Any:
    return Annotated[kind | None, Option(metavar=metavar, help=help)]


def _many(help: str, metavar: str = "COLUMNS") -> Any:
    return _one(help, metavar, list[str])


def _switch(name: str, help: str) -> Any:
    return Annotated[bool | None, Option(f"--{name}/--no-{name}", help=help)]


_GROUPS: dict[str, dict[str, Any]] = {
    "What a policy may read": {
        "context": _many(
            "Features fixed at an episode's start: names or globs such as 'x_*', repeated or separated by "
            "commas; '' for none. Needed to read a log."
        ),
        "measurements": _many("Numbers or categories taken before each row's action: names or globs."),
        "state": _many("The state; repeat it to combine columns. By default 'state', if any.", "COLUMN"),
        "next_state": _many("The state reached. By default 'next_state', if any; '' ignores it.", "COLUMN"),
        "bins": _many(
            "Cut a numeric state column at edges (bp=120,140; one edge is bp=120.0) or into equally filled "
            "bins (bp=3). Repeatable.",
            "COLUMN=CUTS",
        ),
        "categorical": _many("Context or measurements that are categories though they hold numbers."),
        "missing": _many(
            "Codes or value labels that stand for a gap in a column. Repeatable.", "COLUMN=CODES"
        ),
    },
    "Cases and steps": {
        "episode": _one("Which case a row belongs to. By default 'episode'; '' makes each row a case."),
        "step": _one("Numbers, dates or names such as V2. By default 'step'; '' goes by the file's order."),
        "wide": options.WideColumns,
        "visits": _one("The steps' names in order, unless they are numbered one by one.", "V,W"),
        "timed": _switch("timed", "The steps are only times: each case starts at its own first row."),
        "date_format": _one("How the steps' dates are written, such as %d/%m/%Y.", "FORM"),
    },
    "What was done, and what came of it": {
        "action": _one("The action taken. By default 'action'."),
        "continuous": _switch("continuous", "The action is an amount, such as a dose or a price."),
        "action_range": _one("The lowest and highest amounts to give. By default the log's.", "LOW,HIGH"),
        "action_step": _one("Give only multiples of this amount.", "AMOUNT", float),
        "max_change": _one("The most that the amount may change between steps.", "AMOUNT", float),
        "catalogue": _one(
            "A table with a row for each action: the action's column, and its features.", "FILE"
        ),
        "offered": _one("The items on offer at each row, as in a|b|c."),
        "propensity": _one("The logged action's probability. By default 'propensity', if any."),
        "reward": _one("What to maximise. By default 'reward'."),
        "cost": _one("What to minimise, in place of --reward."),
        "outcome_at_end": _switch(
            "outcome-at-end", "Whether a reward repeated on an episode's rows is one outcome for all of it."
        ),
        "event": _one("Makes the reward a time to an event; true if it was seen."),
        "follow_up": _one("Count the time to an event up to this.", "TIME", float),
        "event_codes": _many("The values of --event that mean the event, if that is not 1.", "CODES"),
        "competing": _many("Those of other events, which end a case without being the event.", "CODES"),
        "censor_codes": _many("Those that mean that follow-up stopped, if that is not 0.", "CODES"),
        "start": _one("When each row began, in the units of the time to the event."),
        "missing_reward": _one("What a decision with no outcome earned, such as 0.", "NUMBER", float),
        "wait": _one(
            "How long an outcome may take, such as 14d. Newer decisions still await theirs.", "TIME"
        ),
        "action_costs": _many("What an action costs, or a column of that. Repeatable.", "ACTION=COST"),
        "outcomes": _many("Other outcomes to report, such as side effects."),
        "discount": _one("What a reward is worth one step earlier, such as 0.95.", "SHARE", float),
    },
    "How episodes end": {
        "ended": _one("True on the row after which the case has no future."),
        "censored": _one("True on the last row before follow-up stopped. By default 'censored', if any."),
        "observed": _one("The reverse of --censored: true while the case is followed."),
        "short_episodes": _one("Why some episodes are short, where the log does not say.", "ended|censored"),
        "ongoing": _switch("ongoing", "There is no horizon: cases join at any time. Needs --discount."),
    },
    "How cases were sampled": {
        "cluster": _one("Groups episodes that are not independent (site, school)."),
        "weight": _one("Each episode's sampling weight."),
    },
    "The problem and its rules": {
        "space": _one(
            'Declare the problem: {"states": [...], "actions": [...], "horizon": 4, "terminal": [...]}, '
            "a .json file of that, or a saved policy, whose rules and column names then hold too.",
            "JSON|FILE",
        ),
        "allowed": _many("The only actions allowed in a state. Repeat for each such state.", "STATE=A,B"),
        "eligible": _many(
            "A true/false column that says who may get an action. Repeatable.", "ACTION=COLUMN"
        ),
        "at_most": _many("The most times that a case may get an action. Repeatable.", "ACTION=COUNT"),
        "no_repeat": _many("Actions that may not be given twice running.", "A,B"),
        "no_restart": _many("Actions that may not be taken up again once stopped.", "A,B"),
        "no_stop": _many("An action that a case stays on once it has started.", "A"),
        "never_after": _many(
            "An action that may never be given after any of these. Repeatable.", "ACTION=A,B"
        ),
    },
    "The file": {
        "delimiter": options.Delimiter,
        "decimal": options.Decimal,
        "encoding": options.Encoding,
        "skip": options.Skip,
        "sheet": options.Sheet,
    },
}
_OPTIONS = {name: option for group in _GROUPS.values() for name, option in group.items()}
_GROUP_OF = {name: title for title, group in _GROUPS.items() for name in group}
RULES = ("allowed", "eligible", "at_most", "no_repeat", "no_restart", "no_stop", "never_after")
Spec = Annotated[
    Path | None,
    Option(
        metavar="FILE", help="A TOML file of the options below, such as `inspect` writes. They override it."
    ),
]


def _cuts(text: str) -> int | list[float]:
    try:
        return int(text) if text.isdecimal() else [float(edge) for edge in items(text)]
    except ValueError:
        raise InputError(f"--bins takes a count (bp=3) or edges (bp=120,140), found {text!r}.") from None


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _mapping(form: str, value: Callable[[str], Any]) -> Callable[[list[str]], dict[str, Any]]:
    return lambda texts: {key: value(text) for key, text in pairs(texts, form).items()}


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "context": lambda patterns: [pattern for pattern in patterns if pattern],
    "bins": _mapping("--bins COLUMN=CUTS", _cuts),
    "missing": _mapping("--missing COLUMN=CODE,CODE", items),
    "action_costs": _mapping("--action-costs ACTION=COST", _number_or_name),
    "action_range": lambda text: [_number_or_name(end) for end in items(text)],
    "wide": options.wide_columns,
    "visits": labels,
    "allowed": _mapping("--allowed STATE=ACTION,ACTION", items),
    "eligible": _mapping("--eligible ACTION=COLUMN", str),
    "at_most": _mapping("--at-most ACTION=COUNT", lambda text: int(text) if text.isdecimal() else text),
    **dict.fromkeys(
        ("no_repeat", "no_restart", "no_stop", "event_codes", "competing", "censor_codes"), options.all_items
    ),
    "never_after": _mapping("--never-after ACTION=A,B", items),
}


def with_log_options(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Turn a command's parameter `reading` into an option for each of these keywords, by default for all."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = [p for name, p in inspect.signature(command).parameters.items() if name != "reading"]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_OPTIONS[name])
            for name in names or _OPTIONS
        ]

        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {p.name: value for p in added if (value := arguments.pop(p.name)) is not None}
            command(**arguments, reading={name: _parsed(name, value) for name, value in given.items()})

        vars(run)["__signature__"] = inspect.Signature(own + added)
        vars(run)["groups"] = {parameter.name: _GROUP_OF[parameter.name] for parameter in added}
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
        return run

    return decorate


def _parsed(name: str, value: Any) -> Any:
    if value in ("", [""]) and name not in ("context", *RULES):
        return None
    return _PARSERS[name](value) if name in _PARSERS else value


def resolved(reading: Reading, spec: Path | None = None, defaults: Reading | None = None) -> Reading:
    """A policy's `defaults`, overridden in turn by what --space declares, a `spec` file and the options."""
    declared = _declared(reading["space"]) if reading.get("space") else {}
    given = reading | {"space": declared["space"]} if declared else reading
    return functools.reduce(_overridden, [declared, _from_spec(spec) if spec else {}, given], defaults or {})


def read(path: Path, reading: Reading, spec: Path | None, defaults: Reading | None = None) -> "Log":
    from tailorplan.ingest.reading import read_log

    keywords = resolved(reading, spec, defaults)
    if "context" not in keywords:
        raise InputError(
            "Name the context columns with --context, such as --context 'x_*', or give --context '' for "
            "none. They are never guessed, because other columns may hold outcomes."
            + f' In {spec}, that is context = ["x_*"] or context = [].'
            * bool(spec)
        )
    return read_log(path, **keywords)


def _overridden(earlier: Reading, later: Reading) -> Reading:
    """A later keyword replaces its namesake and its opposite. One more rule never drops the others."""
    opposites = {"reward": "cost", "cost": "reward", "censored": "observed", "observed": "censored"}
    merged = {name: value for name, value in earlier.items() if opposites.get(name) not in later} | later
    for name in RULES:
        old, new = earlier.get(name), later.get(name)
        if old and not new:
            merged[name] = old
        elif old and new:
            merged[name] = old | new if type(old) is type(new) is dict else _list(old) + _list(new)
    return merged


def _list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _from_spec(path: Path) -> Reading:
    from tailorplan.data.labels import suggestion

    try:
        spec = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f'--spec {path}: {error}. Expected UTF-8 TOML, such as action = "arm".') from None
    for name, value in spec.items():
        if name not in _OPTIONS:
            raise InputError(
                f"--spec {path}: {name!r} is no keyword of `read_log`.{suggestion(name, list(_OPTIONS))} "
                f"The keywords are: {', '.join(_OPTIONS)}."
            )
        if name == "space":
            spec[name] = _space(lambda given=value: given, f"--spec {path}, space")
        elif value in ("", []) and name != "context":
            spec[name] = None
        elif name in ("date_format", "delimiter", "encoding", "sheet") and not isinstance(value, str):
            raise InputError(f"--spec {path}: {name} must be text in quotes, found {value!r}.")
    return spec


def _declared(text: str) -> Reading:
    """The keywords of `read_log` that --space sets."""
    from tailorplan.loading import load

    inline = text.lstrip().startswith("{")
    if not inline and not text.lower().endswith(".json"):
        return load(text)._schema.declarations
    return {
        "space": _space(lambda: json.loads(text if inline else Path(text).read_bytes()), f"--space {text}")
    }


def _space(arguments: Callable[..., Any], origin: str) -> Any:
    from tailorplan.data.space import Space

    try:
        return Space(**arguments())
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"{origin}: {error}. Expected the arguments of a Space, in JSON such as "
            '{"states": ["low", "high"], "actions": ["wait", "treat"], "horizon": 4}.'
        ) from None
