"""What the report's plots share."""

import base64
import io
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tailorplan._runtime.atomic import replacing
from tailorplan._runtime.display import short
from tailorplan.errors import InputError

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442")
SHADES = ("#c6dbef", "#6baed6", "#2171b5", "#08306b")  # for quartiles, the lowest first
GREY = "#8a8f98"
TONES = {"gain": "#14743f", "loss": "#b3261e"}
PANELS = 3
_WIDTH = 8.0
_STYLE: Any = {
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # TrueType, since journals refuse Type 3
    "svg.hashsalt": "tailorplan",
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
}


@contextmanager
def style() -> Iterator[None]:
    """Draw inside this block. Labels stay text, in the browser's fonts, so any script shows."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def panels(count: int, height: float) -> tuple[Figure, Sequence[Axes]]:
    """A figure with `count` plots, in rows of that height."""
    rows = -(-count // PANELS)
    figure = Figure((_WIDTH, rows * height), layout="constrained")
    return figure, [figure.add_subplot(rows, min(count, PANELS), place + 1) for place in range(count)]


def label_steps(axes: Axes, labels: Sequence[Any]) -> None:
    """Put the steps' own labels under the positions 0, 1, ..."""
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(
        lambda x, _: short(str(labels[int(x)]), 10) if 0 <= x < len(labels) else ""
    )
    axes.set_xlabel("Step")


def check_format(path: str | os.PathLike[str]) -> str:
    """The format that a figure's name asks for."""
    if (suffix := Path(path).suffix.lower()) not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot write a figure to {path}. Use a name that ends in .png, .svg or .pdf.")
    return suffix[1:]


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Atomically, in the format of the name's suffix."""
    kind = check_format(path)
    with replacing(path) as scratch:
        figure.savefig(scratch, format=kind, dpi=300)


def image(figure: Figure) -> str:
    """The address of an inline SVG image."""
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
