"""Decide for a folder of Parquet files.

Each worker reads and writes its own. Where a limit or a case's history spans the files, they are first
decided as one table, for which the workers compute the values.
"""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tailorplan._runtime import progress
from tailorplan._runtime.atomic import copy_permissions, keep_as_private, replacing
from tailorplan._runtime.workers import in_workers
from tailorplan.batch.blocks import Columns, Job, answers, joined, parts
from tailorplan.batch.decided_file import NoCases, Summary, write_decided
from tailorplan.data.fingerprints import hashed_ids
from tailorplan.data.labels import listed
from tailorplan.errors import InputError
from tailorplan.ingest.cases import rows_are_linked
from tailorplan.io.files import is_parquet
from tailorplan.io.partitions import walk


def decide_folder(job: Job, source: Path, output: Path) -> Summary:
    """For each Parquet file under `source`, write its like with the decisions under `output`.

    Files wait in a hidden folder until all are written, so a run that fails changes no earlier output.
    """
    # Not resolved: a link's own name may be a partition's.
    source, output = Path(os.path.abspath(source)), output.resolve()  # noqa: PTH100
    names, folders, notes = _contents(source)
    _check(source, output, names, folders)
    job = replace(job, root=source)
    if job.flags is None:  # the files of a folder must have the same columns
        job = replace(job, flags=True)
    summary, paths = Summary(notes=notes), [source / name for name in names]
    new = not output.exists()
    with _staging(output) as stage:
        together = job.limited or _cases_span(job, stage, paths)
        found = _answers_by_file(job, paths) if together else [None] * len(names)
        with progress.task("Writing" if together else "Deciding", len(names)) as advance:
            work = partial(_decide_one, job, source, stage)
            for part in in_workers(work, zip(names, found, strict=True), job.n_jobs):
                summary += part
                advance()
        if not any((stage / name).exists() for name in names):
            raise InputError(f"The Parquet files in {source} have column names but no cases.")
        for name in sorted({parent for file in names if (stage / file).exists() for parent in file.parents}):
            (output / name).mkdir(exist_ok=True)
            if new or name.parts:  # a folder that the user made may hold other things
                keep_as_private(output / name, [source / name])
        for name in names:
            _put_in_place(stage / name, output / name, [source / name, *(source / p for p in name.parents)])
    return summary


def _cases_span(job: Job, stage: Path, paths: list[Path]) -> bool:
    """Whether some case has rows in two files."""
    if len(paths) < 2 or (job.policy.horizon == 1 and not job.policy._schema.ongoing):
        return False
    ids = np.sort(np.concatenate(list(in_workers(partial(_linked_ids, job, stage), paths, job.n_jobs))))
    return bool((ids[1:] == ids[:-1]).any())


def _linked_ids(job: Job, stage: Path, path: Path) -> np.ndarray:
    _check_shared(stage)
    schema = job.policy._schema
    with job.opened(path) as table:
        ids = schema.column_in(table, "episode") if len(table) and rows_are_linked(schema, table) else None
        return np.empty(0, np.uint64) if ids is None else hashed_ids(np.array(ids.distinct()[0], object))


def _answers_by_file(job: Job, paths: list[Path]) -> list[list[Columns] | None]:
    with job.opened(paths) as table:
        whole = joined(list(answers(job, table))) if len(table) else {}
        return [list(parts(whole, *ends)) for ends in pairwise([0, *accumulate(table.sizes)])]


def _contents(folder: Path) -> tuple[list[Path], set[Path], tuple[str, ...]]:
    """The Parquet files' relative paths, the real paths of the folders, and notes on what is left out."""
    names, folders, others, notes = [], set(), [], []
    for name, first in walk(folder):
        if first != name:
            notes.append(f"{name} is another name for {folder / first}, whose cases are decided once.")
        elif (folder / name).is_dir():
            folders.add((folder / name).resolve())
        elif is_parquet(name):
            names.append(name)
        else:
            others.append(str(name))
    notes += [f"Left out, since they are not named .parquet: {listed(others, 5)}."] * bool(others)
    return sorted(names), folders, tuple(notes)


def _check(source: Path, output: Path, names: list[Path], folders: set[Path]) -> None:
    if not names:
        raise InputError(f"The folder {source} has no Parquet file. Give a folder of them, or one file.")
    if output.is_file() or output.suffix.lower() in (".csv", ".tsv", ".gz"):
        raise InputError(f"The cases are a folder, so the output must be a folder too; found {output}.")
    if output != source.resolve() and folders & {output, *output.parents}:
        raise InputError(f"The output {output} is inside the cases' folder. Choose a folder outside it.")
    if output.exists() and (others := sorted(set(_contents(output)[0]) - set(names))):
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


def _check_shared(stage: Path) -> None:
    if not stage.is_dir():
        raise InputError(
            f"A worker cannot see {stage.parent}. Put the cases and the output on a file system that every "
            "worker mounts at the same path."
        )


def _decide_one(job: Job, source: Path, stage: Path, file: tuple[Path, list[Columns] | None]) -> Summary:
    _check_shared(stage)
    name, found = file
    (stage / name).parent.mkdir(parents=True, exist_ok=True)
    try:
        return write_decided(job, source / name, stage / name, found, stage.parent / name)
    except NoCases:
        return Summary(notes=(f"{name} has no cases, so it has no output.",))


def _put_in_place(staged: Path, target: Path, sources: list[Path]) -> None:
    if not staged.exists():  # its cases' file is empty, so an earlier run's decisions no longer hold
        target.unlink(missing_ok=True)
        return
    if target.exists():
        copy_permissions(target, staged)
    keep_as_private(staged, sources)
    try:
        staged.replace(target.resolve())
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        with replacing(target, sources) as scratch:  # a link leads to another file system
            shutil.copyfile(staged, scratch)
