"""Decide for a file or a folder of cases: what `tailorplan decide` does."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tailorplan._runtime.workers import checked_jobs
from tailorplan.batch.blocks import Job
from tailorplan.batch.decided_file import Summary, write_decided
from tailorplan.batch.folders import decide_folder
from tailorplan.deciding.capacity import Given, resources
from tailorplan.errors import InputError
from tailorplan.ingest.wide import checked_wide
from tailorplan.io.files import Dialect, FilePath
from tailorplan.policy import Policy


def decide_file(
    policy: Policy,
    cases: FilePath,
    output: FilePath,
    *,
    column: str | None = None,
    capacity: Given | None = None,
    explore: bool = False,
    cap: float | None = None,
    seed: int = 0,
    explain: bool = False,
    flags: bool | None = None,
    overwrite: bool = False,
    wide: Mapping[str, list[str | None]] | None = None,
    n_jobs: int | None = None,
    **dialect: Any,
) -> Summary:
    """Write the rows and columns of a file with each case's action, a block of rows at a time.

    Where some rows have their action and others await it, only the empty cells are filled.

    Args:
        policy: From `fit`, `learn` or `load`.
        cases: A table of cases or of their rows so far, or a folder of Parquet files.
        output: A .csv, .tsv or .parquet file, or a folder for a folder. A run that fails leaves it as it was.
        column: The output's column for the actions. By default 'action'.
        capacity: Limits over all of `cases`, as in `Policy.decide`. Adds `priority` and `next_best`.
        explore: Randomise as `Policy.explore` does, and add the column `propensity`.
        cap: With `explore`: the highest chance of departing from the best guess.
        seed: For exploring.
        explain: Add the columns of `Policy.explain`.
        flags: Whether to write `action_flag`. By default only if a row has a flag, and always for a folder.
        overwrite: Let the output replace `cases`, an unrelated file, or a column that `cases` has.
        wide: As in `read_log`, where the cases' layout is not that of the policy's log.
        n_jobs: Worker processes; -1 is one for every core.
        **dialect: `delimiter`, `decimal`, `encoding`, `skip` and `sheet`, as in `read_log`.

    Returns:
        `actions` and `flags`, which count the rows that got each, and `notes` on what was assumed.
    """
    if not isinstance(policy, Policy):
        raise InputError(f"Expected a Policy, found {type(policy).__name__}. Open a file with `load`.")
    if cap is not None and not explore:
        raise InputError("`cap` limits exploring. Add --explore (explore=True), or leave `cap` out.")
    cases, output = Path(cases), Path(output)
    in_place = cases.exists() and output.exists() and output.samefile(cases)
    if in_place and not overwrite:
        raise InputError(f"The output {output} is the input {cases}. Choose another name for the output.")
    schema = policy._schema
    if wide:
        policy = replace(policy, _schema=replace(schema, wide=checked_wide(wide, schema.names.action)))
    job = Job(
        policy,
        column=column,
        explore=explore,
        seed=seed,
        cap=1.0 if cap is None else cap,
        explain=explain,
        limited=resources([] if capacity is None else capacity, schema),
        flags=flags,
        overwrite=overwrite,
        in_place=in_place,
        dialect=Dialect(**dialect),
        n_jobs=checked_jobs(n_jobs),
    )
    return (decide_folder if cases.is_dir() else write_decided)(job, cases, output)
