"""Run the command line in this process."""

from typer.testing import CliRunner

from tailorplan.cli import app


def run(*words, code=0):
    """All that the command prints, once it has exited with `code`. One word alone is a whole line."""
    result = CliRunner().invoke(app, words[0].split() if len(words) == 1 else list(map(str, words)))
    assert result.exit_code == code, result.output or result.exception
    return result.output
