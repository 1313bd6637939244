"""The option `--guardrail`, of `fit` and `evaluate`."""

import re
from typing import Annotated

from typer import Option

from tailorplan.errors import InputError

Guardrails = Annotated[
    list[str] | None,
    Option(
        metavar="OUTCOME=LIMIT",
        help="A limit on one of --outcomes, per case: harm=0.1 (at most), 'cured>=0.8' or harm=practice. "
        "Repeatable.",
    ),
]


def guardrails(texts: list[str] | None) -> dict[str, str] | None:
    """The keyword `guardrails`."""
    found: dict[str, str] = {}
    for text in texts or ():
        parts = re.fullmatch(r"\s*(.+?)\s*([<>]?=[^<>=]+)", text)
        if not parts or parts[1] in found:
            raise InputError(
                "Expected --guardrail OUTCOME=LIMIT or 'OUTCOME>=LIMIT' (in quotes, for the shell), once for "
                f"each outcome; found {text!r}."
            )
        found[parts[1]] = parts[2].removeprefix("=")
    return found or None
