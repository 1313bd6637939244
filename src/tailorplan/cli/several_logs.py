"""The logs that `fit` and `evaluate` are given."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from tailorplan.cli.log_options import Reading, read

if TYPE_CHECKING:
    from tailorplan.ingest.log import Log


def read_all(
    paths: list[Path], reading: Reading, spec: Path | None, defaults: Reading | None = None
) -> "Log":
    """As one log. It says which of the service's decisions could not be part of an episode."""
    from tailorplan.service.log_file import left_out

    source: Any = paths[0] if len(paths) == 1 else paths
    log = read(source, reading, spec, defaults)
    for path in paths:
        for reason, count in left_out(path):
            typer.echo(f"{path}: left out {count:,} rows, since {reason}. See its view `left_out`.", err=True)
    return log
