"""Options that several commands share, and the way their values are written."""

import csv
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from tailorplan.errors import InputError

Learners = Annotated[
    list[str] | None,
    Option(
        "--learner",
        metavar="NAME",
        help="By default auto, which tries all that suit the log; quick gives a first look. Or one or more "
        "of: tabular, model-based, a-learning, fitted-q, short-fitted-q, myopic, latent-state, imitation, "
        "fixed-action.",
    ),
]
Seed = Annotated[int, Option(min=0, help="The same seed and input give the same result.")]
Jobs = Annotated[int | None, Option(metavar="N", help="Worker processes; -1 is one for every core.")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Use the workers of a Dask scheduler, such as tcp://host:8786."),
]
PolicyOutput = Annotated[Path, Option("--output", "-o", metavar="POLICY", help="Where to save the policy.")]
Shares = Annotated[
    list[str] | None,
    Option(
        metavar="ACTION=SHARE",
        help="The share of the cases that can get an action at a step, such as call=0.05. Repeatable.",
    ),
]
AllowPickle = Annotated[
    bool, Option("--allow-pickle", help="Load a policy saved with allow_pickle. It can run any code.")
]
Delimiter = Annotated[str | None, Option(metavar="CHAR", help="The field separator, if it is misjudged.")]
Decimal = Annotated[str | None, Option(metavar="CHAR", help="The decimal mark: '.' (the default) or ','.")]
Encoding = Annotated[
    str | None, Option(metavar="NAME", help="The text encoding, such as cp1252 or utf-16. By default UTF-8.")
]
Skip = Annotated[int | None, Option(min=0, metavar="LINES", help="Lines above the header, if misjudged.")]
Sheet = Annotated[
    str | None, Option(metavar="NAME", help="A workbook's sheet. By default the one that has the columns.")
]
WideColumns = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=COLUMNS",
        help="For a table with a row for each case: a name and its column at each step, such as "
        "action=A1,A2. Write nothing for a step without it: bmi=,bmi4. Repeatable.",
    ),
]


class Command(TyperCommand):
    """Groups the options in its help, and refuses one given twice where the first value would be dropped."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups = getattr(self.callback, "groups", {})
        sections: dict[str, list] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else "Options"
            if record := parameter.get_help_record(ctx):
                sections.setdefault(groups.get(parameter.name, usual), []).append(record)
        for title in filter(sections.get, sections):
            with formatter.section(title):
                formatter.write_dl(sections[title])

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = Counter(() if ctx.resilient_parsing else self.make_parser(ctx).parse_args(list(args))[2])
        for option, times in given.items():
            if times > 1 and not option.multiple:
                ctx.fail(
                    f"{'/'.join(option.opts + option.secondary_opts)} is given {times} times. Give it once."
                )
        return super().parse_args(ctx, args)


def wide_columns(texts: list[str] | None) -> dict[str, list[str | None]]:
    """The keyword `wide`, from its options."""
    return {
        name: [cell.strip() or None for cell in next(csv.reader([text], skipinitialspace=True), [])]
        for name, text in pairs(texts, "--wide NAME=COLUMN,COLUMN").items()
    }


def labels(text: str) -> list[str] | list[int]:
    """As in a log, a list of plain integers is numbers, and any other is text."""
    from tailorplan.data.labels import meaning

    meant = [meaning(label) for label in items(text)]
    return meant if all(type(label) is int for label in meant) else items(text)


def all_items(texts: list[str] | None) -> list[str]:
    """The items of an option that takes a list and may be repeated."""
    return [item for text in texts or () for item in items(text)]


def shares(texts: list[str] | None) -> dict[str, float] | None:
    """The keyword `capacity`, from options that give shares."""
    given = pairs(texts, "--capacity ACTION=SHARE")
    try:
        return {action: float(text) for action, text in given.items()} or None
    except ValueError:
        raise InputError(f"--capacity takes a share, such as call=0.05 for 5%; found {texts}.") from None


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


def pairs(texts: list[str] | None, form: str, sign: str = "=") -> dict[str, str]:
    """Options of the `form` NAME=VALUE, as a mapping."""
    found = {}
    for text in texts or ():
        key, signed, value = text.rpartition(sign)
        if not signed or key.strip() in found:
            raise InputError(f"Expected {form}, once for each name; found {text!r}.")
        found[key.strip()] = value.strip()
    return found
