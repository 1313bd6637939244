"""Progress bars for long work. They are off until a caller turns them on with `shown`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_shown = ContextVar("shown", default=False)


@contextmanager
def shown(show: bool = True) -> Iterator[None]:
    """Draw the bars of the work inside this block on standard error, or hide them."""
    token = _shown.set(show)
    try:
        yield
    finally:
        _shown.reset(token)


@contextmanager
def task(title: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1, note="")`. Only the outermost task is drawn."""
    if not _shown.get():
        yield lambda amount=1, note="": None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    counted = [MofNCompleteColumn()] if total else []
    columns = [
        TextColumn(title),
        BarColumn(),
        *counted,
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    ]
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:
        bar = bars.add_task("", total=total)
        with shown(False):
            yield lambda amount=1, note="": bars.update(bar, advance=amount, description=note or None)
