"""The commands that read a log offer every keyword of `read_log`, in groups."""

import inspect

import pytest
from commands import run

import tailorplan as tp


@pytest.mark.parametrize("command", ["fit", "evaluate", "tree", "inspect"])
def test_the_help_has_every_keyword_under_a_heading(command):
    own, grouped = run(command, "--help").split("\nWhat a policy may read:\n")
    assert "\n  --spec FILE" in own and "\nThe file:\n  --delimiter" in grouped
    for keyword in list(inspect.signature(tp.read_log).parameters)[1:]:
        assert f"\n  --{keyword.replace('_', '-')} " in "\n" + grouped
