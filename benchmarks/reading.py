"""How the time and memory of `read_log` grow with a file's rows and columns, in each format.

    python -m benchmarks.reading                      # every format
    python -m benchmarks.reading csv xlsx --scale 0.1

Each read has a process of its own. Time and memory count from after its first read, of a tiny file.
"""

import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pyreadstat

from benchmarks.measuring import duration, parser_for, print_table

ABOUT_TENFOLD = 12

WRITERS = {
    "csv": partial(pd.DataFrame.to_csv, index=False),
    "parquet": pd.DataFrame.to_parquet,
    "jsonl": partial(pd.DataFrame.to_json, orient="records", lines=True),
    "xlsx": partial(pd.DataFrame.to_excel, index=False),
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
}

# A child's peak memory starts from its parent's, so the reader is a child of a process that holds nothing.
_STARTER = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
_READER = """
import resource, sys, time, tailorplan as tp
def used(): return time.perf_counter(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
tp.read_log(sys.argv[1], "x*")
before = used()
tp.read_log(sys.argv[2], "x*")
print(*(after - start for after, start in zip(used(), before)))
"""


def written(path, rows, columns):
    """A log of two steps, with so many columns of context."""
    rng, case = np.random.default_rng(0), np.arange(rows) // 2
    log = pd.DataFrame(rng.normal(size=(rows, columns)).round(4)[case]).add_prefix("x")
    own = {"episode": case, "step": np.arange(rows) % 2, "action": rng.choice(["wait", "treat"], rows)}
    WRITERS[path.suffix[1:]](pd.DataFrame(own | {"reward": rng.normal(size=rows)}).join(log), os.fspath(path))
    return path


def measured(tiny, path, repeats):
    """The median seconds and bytes of a read."""
    line = [sys.executable, "-c", _STARTER, sys.executable, "-c", _READER, tiny, path]
    runs = [subprocess.run(line, capture_output=True, text=True, check=True) for _ in range(repeats)]
    seconds, peak = np.median([list(map(float, run.stdout.split())) for run in runs], axis=0)
    return seconds, max(peak, 1) * (1 if sys.platform == "darwin" else 1024)


def tenfold(suffix, given):
    rows, columns = given.count(20_000 if suffix == "xlsx" else 100_000), given.count(700)
    tiny = written(given.folder / f"tiny.{suffix}", 4, 1)
    for change, shapes in {
        f"rows {rows:,} to {10 * rows:,}, of 8 columns": [(rows, 8), (10 * rows, 8)],
        f"columns {columns:,} to {10 * columns:,}, of 400 rows": [(400, columns), (400, 10 * columns)],
    }.items():
        paths = (written(given.folder / f"log.{suffix}", *shape) for shape in shapes)
        (fast, small), (slow, large) = (measured(tiny, path, given.repeats) for path in paths)
        yield (
            f".{suffix}",
            change,
            f"{duration(fast)} to {duration(slow)}: {slow / fast:.1f} times",
            f"{small / 1e6:,.0f} to {large / 1e6:,.0f} MB: {large / small:.1f} times",
            "yes" if max(slow / fast, large / small) <= ABOUT_TENFOLD else "**no**",
        )


SECTIONS = {suffix: partial(tenfold, suffix) for suffix in WRITERS}


def main(arguments=None):
    parser = parser_for(__doc__, SECTIONS)
    parser.set_defaults(repeats=1)
    header = "Format", "Input", "Time", "Added memory", f"At most {ABOUT_TENFOLD} times"
    print_table(parser, SECTIONS, header, arguments)


if __name__ == "__main__":
    main()
