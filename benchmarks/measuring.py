"""What the speed and growth benchmarks share: timing, running a command, and choosing sections."""

import argparse
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tailorplan._runtime.compiling import threads

# A child's peak memory starts from its parent's, so commands are started by a process that holds nothing.
_WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def timed(call):
    """The seconds of one call, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def side_by_side(calls, repeats):
    """Each call's median seconds, after one that warms it up. They take turns, to meet the same load."""
    return np.median([[timed(call)[0] for call in calls] for _ in range(repeats + 1)][1:], axis=0)


def python(*arguments, importing=None):
    """The seconds and peak bytes of a new Python process, which can import from the folder `importing`."""
    path = os.pathsep.join(map(str, filter(None, [importing, os.environ.get("PYTHONPATH")])))
    line = [sys.executable, "-c", _WATCHER, sys.executable, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": path})
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024)


def command(*arguments, importing=None):
    """The seconds and peak bytes of a `tailorplan` command."""
    return python("-m", "tailorplan", *arguments, importing=importing)


def duration(seconds):
    unit, size = next(u for u in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= u[1] or u[0] == "µs")
    return f"{seconds / size:,.{0 if seconds / size >= 100 else 1 if seconds / size >= 10 else 2}f} {unit}"


def parser_for(description, sections):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", help=f"by default: {' '.join(sections)}")
    parser.add_argument(
        "--scale", type=float, default=1.0, help="multiplies the counts of cases and episodes"
    )
    parser.add_argument("--repeats", type=int, default=3, help="timings to take the median of")
    return parser


def print_table(parser, sections, header, arguments=None):
    """Print the rows that each chosen `section(given)` yields, as Markdown.

    `given` holds the options, a scratch `folder`, and `count(n)`, which applies --scale.
    """
    given = parser.parse_args(arguments)
    if unknown := [name for name in given.sections if name not in sections]:
        parser.error(f"unknown section {unknown[0]!r}; choose from {', '.join(sections)}")
    given.count = lambda n: max(20, round(n * given.scale))
    print(
        f"{platform.system()} {platform.machine()}, {threads()} of {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, scale {given.scale:g}.\n"
    )
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for name in given.sections or sections:
        with TemporaryDirectory() as folder:
            given.folder = Path(folder)
            for row in sections[name](given):
                print(f"| {' | '.join(row)} |", flush=True)
