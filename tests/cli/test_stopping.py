"""A signal ends a command quietly, with the shell's usual code, and leaves nothing half written."""

import signal
import subprocess
import sys

import pytest

SCRIPT = """
import signal, sys, time
from tailorplan._runtime.atomic import replacing
from tailorplan.cli.stopping import stopping_cleanly

def stop():
    signal.raise_signal(int(sys.argv[2]))

class InFinaliser:
    __del__ = staticmethod(stop)

def in_library():
    try:
        stop()
    except BaseException:
        raise RuntimeError("Query interrupted")

with stopping_cleanly(), replacing(sys.argv[1]) as scratch:
    scratch.write_text("half")
    globals()[sys.argv[3]]()
    time.sleep(20)
"""


@pytest.mark.parametrize(
    ("number", "where"),
    [(signal.SIGTERM, "stop"), (signal.SIGINT, "in_library"), (signal.SIGTERM, "InFinaliser")],
)
def test_a_signal_unwinds_the_command(tmp_path, number, where):
    (output := tmp_path / "out.csv").write_text("earlier")
    words = [sys.executable, "-c", SCRIPT, output, str(int(number)), where]
    done = subprocess.run(words, capture_output=True, text=True, timeout=15)
    assert (done.returncode, done.stderr) == (128 + number, "")
    assert list(tmp_path.iterdir()) == [output] and output.read_text() == "earlier"
