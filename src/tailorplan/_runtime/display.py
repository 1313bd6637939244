"""One description of a result, shown as text in a terminal and as HTML in a notebook."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

_WIDTH = 80


@dataclass(frozen=True)
class Table:
    header: tuple[str, ...]
    rows: Sequence[tuple[str, ...]]
    note: str = ""  # under it, such as what was left out

    def text(self, justify: Callable[[str, int], str] = str.ljust) -> str:
        lines = [tuple(map(printable, row)) for row in [self.header, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, tuple("-" * width for width in widths))
        shown = ["  ".join(map(justify, line, widths)).rstrip() for line in lines]
        return "\n".join(shown + textwrap.wrap(printable(self.note), _WIDTH))

    def html(self) -> str:
        def row(cells: tuple[str, ...], tag: str) -> str:
            inner = "".join(f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
            return f"<tr>{inner}</tr>"

        body = "".join(row(cells, "td") for cells in self.rows)
        note = f"<p>{escape(self.note)}</p>" if self.note else ""
        return f"<table><thead>{row(self.header, 'th')}</thead><tbody>{body}</tbody></table>{note}"


@dataclass(frozen=True)
class Sheet:
    """A title, then paragraphs and tables."""

    title: str
    parts: list[str | Table]

    def text(self) -> str:
        return "\n\n".join(
            textwrap.fill(printable(part), _WIDTH, break_on_hyphens=False)
            if isinstance(part, str)
            else part.text()
            for part in [self.title, *self.parts]
        )

    def html(self) -> str:
        parts = (f"<p>{escape(part)}</p>" if isinstance(part, str) else part.html() for part in self.parts)
        # The classes keep a notebook's MathJax from reading a label's dollar signs as a formula.
        title = f"<p><b>{escape(self.title)}</b></p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{title}{"".join(parts)}</div>'


class Displayed(ABC):
    """Prints its `sheet`."""

    @abstractmethod
    def sheet(self) -> Sheet: ...

    def __repr__(self) -> str:
        return self.sheet().text()

    def _repr_html_(self) -> str:
        return self.sheet().html()


def number(value: float, digits: int = 3) -> str:
    """A few significant digits, and no exponent for a large number."""
    return f"{value:z,.0f}" if abs(value) >= 10**digits - 1 else f"{value:z.{digits}g}"


def short(label: str, most: int = 30) -> str:
    """Cut in the middle, since long names often differ only at the end."""
    text = printable(label)
    return text if len(text) <= most else text[: most // 2] + "…" + text[1 - most // 2 :]


def printable(text: str) -> str:
    """Spell out control characters, so that a label cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
