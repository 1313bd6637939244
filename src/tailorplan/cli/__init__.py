"""The `tailorplan` command: one module a command, each of which parses, calls the library and prints.

Commands import the library inside their bodies, so that `--help` starts without NumPy or numba.
"""

import atexit
import functools
import gc
from collections.abc import Callable
from typing import Annotated, Any

import typer

from tailorplan import __version__
from tailorplan._runtime import progress
from tailorplan.cli.budget import budget
from tailorplan.cli.check import check
from tailorplan.cli.decide import decide
from tailorplan.cli.demo import demo
from tailorplan.cli.evaluate import evaluate
from tailorplan.cli.fit import fit
from tailorplan.cli.inspect import inspect
from tailorplan.cli.learn import learn
from tailorplan.cli.options import Command
from tailorplan.cli.serve import serve
from tailorplan.cli.start import start
from tailorplan.cli.stopping import stopping_cleanly
from tailorplan.cli.timeline import timeline
from tailorplan.cli.tree import tree
from tailorplan.errors import InputError

# Without markup, brackets in help and in users' text are printed as they are.
app = typer.Typer(
    name="tailorplan", no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"tailorplan {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Learn what to do next for each individual case, from a log, a simulator or live batches."""


def _register(command: Callable[..., None]) -> None:
    """Add a command that draws progress bars, and answers bad input with its message and exit code 2."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        try:
            with progress.shown():
                command(**arguments)
        except InputError as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(2) from None

    app.command(cls=Command)(run)


for _command in (demo, inspect, timeline, fit, learn, start, decide, evaluate, serve, check, tree, budget):
    _register(_command)


def main() -> None:
    """The console script."""
    # Most objects come from imports and live to the end. Searching them for cycles slows a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    with stopping_cleanly():
        app(prog_name="tailorplan")
