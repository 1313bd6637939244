"""Decide for a folder of Parquet files. Each worker reads and writes its own."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tailorplan._runtime import progress
from tailorplan._runtime.workers import in_workers
from tailorplan.errors import InputError
from tailorplan.serving.batch import NoCases, Summary
from tailorplan.tables.files import is_parquet

DecideFile = Callable[[Path, Path], Summary]


def decide_folder(decide: DecideFile, source: Path, output: Path, n_jobs: int | None = None) -> Summary:
    """Call `decide(cases, output)` for each Parquet file under `source`, to give its like under `output`.

    Files wait in a hidden folder until all are written, so a run that fails changes no earlier output.
    """
    source, output = source.resolve(), output.resolve()
    names = _parquet_files(source)
    _check(source, output, names)
    actions: Counter = Counter()
    flags: Counter = Counter()
    notes: list[str] = []
    with _staging(output) as stage, progress.task("Deciding", len(names)) as advance:
        for summary in in_workers(partial(_decide_one, decide, source, stage), names, n_jobs):
            actions += summary.actions
            flags += summary.flags
            notes += summary.assumed
            advance()
        if not actions:
            raise InputError(f"The Parquet files in {source} have column names but no cases.")
        for name in names:
            _put_in_place(stage / name, output / name)
    return Summary(actions, flags, tuple(dict.fromkeys(notes)))


def _parquet_files(folder: Path) -> list[Path]:
    """Their relative paths. As in Spark and Arrow, a name that starts with a dot or underscore is no data."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if is_parquet(path) and not path.is_dir())
    return sorted(name for name in found if not any(part.startswith((".", "_")) for part in name.parts))


def _check(source: Path, output: Path, names: list[Path]) -> None:
    if not names:
        raise InputError(f"The folder {source} has no Parquet file. Give a folder of them, or one file.")
    if output.is_file() or output.suffix.lower() in (".csv", ".tsv", ".gz"):
        raise InputError(f"The cases are a folder, so the output must be a folder too; found {output}.")
    if source in output.parents:
        raise InputError(f"The output {output} is inside the cases' folder. Choose a folder outside it.")
    if others := sorted(set(_parquet_files(output)) - set(names)):
        raise InputError(
            f"{output} already holds {others[0]}, which is not among the cases' files and would be taken for "
            "one of this run's. Choose an empty or new folder."
        )


@contextmanager
def _staging(output: Path) -> Iterator[Path]:
    """A private folder inside `output`. Removing it also removes what a killed worker left half written."""
    new = not output.exists()
    try:
        output.mkdir(exist_ok=True)
        with TemporaryDirectory(prefix=".tailorplan-", dir=output, ignore_cleanup_errors=True) as stage:
            yield Path(stage)
    except OSError as error:
        raise InputError(
            f"Cannot write to {output}: {error.strerror or error}. Choose a writable folder with free space."
        ) from error
    finally:
        if new:
            with suppress(OSError):
                output.rmdir()  # only if nothing was written


def _decide_one(decide: DecideFile, source: Path, stage: Path, name: Path) -> Summary:
    if not stage.is_dir():
        raise InputError(
            f"A worker cannot see {stage.parent}. Put the cases and the output on a file system that every "
            "worker mounts at the same path."
        )
    (stage / name).parent.mkdir(parents=True, exist_ok=True)
    try:
        return decide(source / name, stage / name)
    except NoCases:
        return Summary(Counter(), Counter(), (f"{name} has no cases, so it has no output.",))


def _put_in_place(staged: Path, target: Path) -> None:
    if not staged.exists():  # its cases' file is empty, so an earlier run's decisions no longer hold
        target.unlink(missing_ok=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.exists():
        shutil.copymode(target, staged)
    staged.replace(target)
