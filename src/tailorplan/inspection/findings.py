"""What `inspect` found, in words and as a spec file."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tailorplan._runtime.atomic import replacing
from tailorplan._runtime.display import Table, printable
from tailorplan.errors import InputError
from tailorplan.inspection.candidates import Candidates
from tailorplan.inspection.notation import BLANK, as_call, as_options, as_toml, options_in

_MOST_COLUMNS = 100
_MOST_CANDIDATES = 12
_QUESTIONS = {
    "episode": "Which column tells the cases apart?",
    "step": "Which column orders the rows of a case?",
    "date_format": "How are the steps' dates written?",
    "action": "What was done?",
    "reward": "What is to be maximised? If lower is better, give it as the cost.",
    "context": "What was known before a case's first action? A table cannot prove that, so choose.",
    "measurements": "What was measured before each row's action?",
    "wide": "Which columns hold one measurement at each step, taken before that step's action?",
    "propensity": "What was the logged action's probability?",
    "cluster": "Which cases are not independent?",
}


@dataclass(frozen=True, repr=False)
class Inspection:
    """What `inspect` found. Print it."""

    keywords: dict[str, Any]  # of `read_log`, for the parts that are settled
    blanks: list[str]  # the keywords that are needed, and that only you can give
    candidates: dict[str, Candidates]  # {keyword: {column: its reasons}}, the likeliest first
    refusal: str  # what `read_log` says to `keywords`; empty if it takes them, or was not tried
    _description: list[str | Table]
    _file: str | None

    def __repr__(self) -> str:
        parts = (printable(part) if isinstance(part, str) else part.text() for part in self._description)
        return "\n\n".join([*parts, *self._advice()])

    def _advice(self) -> Iterator[str]:
        for keyword in self.candidates:
            yield "\n".join(self._choices(keyword))
        if self.refusal:
            yield f"As it stands, `fit` would refuse the table:\n{printable(self.refusal)}"
            if options := options_in(self.refusal):
                yield "\n  ".join(
                    ["If one of these is true of your table, add it:", *map(printable, options)]
                )
        keywords = self.keywords | dict.fromkeys(self.blanks, ...)
        fill = f", once each {BLANK} is filled in" if self.blanks else ""
        if self._file is None:
            yield f"Suggested call{fill}\n{as_call(keywords)}"
        else:
            command = f"tailorplan fit {shlex.quote(self._file)} {as_options(keywords)} -o policy.tplan"
            yield f"Suggested command{fill}\n{command}"

    def _choices(self, keyword: str) -> Iterator[str]:
        """A question, and a line for each candidate."""
        yield f"{keyword}{'' if keyword in self.blanks else ' (optional)'}: {_QUESTIONS[keyword]}"
        several, found = keyword in ("context", "measurements"), self.candidates[keyword]
        shown = list(found)[: _MOST_COLUMNS if several else _MOST_CANDIDATES]
        for name in shown:
            option = name if several or keyword == "wide" else as_options({keyword: name})
            yield printable(f"  {option}  ({'; '.join(found[name])})")
        if len(found) > len(shown):
            yield f"  and {len(found) - len(shown):,} more"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the keywords as a TOML spec for `--spec`, with the blanks and candidates as comments.

        Args:
            path: A new file. One that exists is refused, since it may hold your edits.
        """
        lines = ['# The keywords of read_log. For no column write [], or inside a list "".']
        lines += [f"{keyword} = {as_toml(value)}" for keyword, value in self.keywords.items()]
        for keyword in self.candidates:
            lines += ["", *(f"# {line}" for line in self._choices(keyword)), f"# {keyword} ="]
        with replacing(path) as scratch:
            if Path(path).exists() and Path(path).stat().st_size:
                raise InputError(f"{path} exists, and was not replaced. Remove it, or choose another name.")
            scratch.write_text("\n".join([*lines, ""]), encoding="utf-8")
