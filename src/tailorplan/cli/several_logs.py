"""The logs that `fit` and `evaluate` are given."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tailorplan.cli.log_options import Reading, read

if TYPE_CHECKING:
    from tailorplan.ingest.log import Log


def read_all(
    paths: list[Path], reading: Reading, spec: Path | None, defaults: Reading | None = None
) -> "Log":
    """As one log."""
    source: Any = paths[0] if len(paths) == 1 else paths
    return read(source, reading, spec, defaults)
