"""The manual's examples run, and its reference leaves nothing out."""

import re
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.main import get_command
from typer.testing import CliRunner

import tailorplan as tp
from tailorplan.cli import app

ROOT = Path(__file__).parents[1]


def text_of(name):
    return (ROOT / name).read_text(encoding="utf-8")


def examples(name):
    blocks = MarkdownIt().parse(text_of(name))
    return [block for block in blocks if block.info == "python" or (block.info == "sh" and commands(block))]


def commands(block):
    lines = block.content.replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("tailorplan ")]


PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_a_pages_examples_run_in_order_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in examples(page):
        if block.info == "python":
            # The padding gives a traceback the page's own line numbers.
            exec(compile("\n" * (block.map[0] + 1) + block.content, ROOT / page, "exec"), namespace)
            continue
        for line in commands(block):
            result = CliRunner().invoke(app, shlex.split(line, comments=True)[1:], catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: tailorplan\.(\w+)$", text_of("docs/reference-api.md"), re.MULTILINE)
    assert sorted(listed) == sorted(tp.__all__)
    assert [name for name in listed if not getattr(tp, name).__doc__] == []


def test_the_reference_lists_every_command():
    listed = re.findall(r"^\| `tailorplan (\w+)`", text_of("docs/reference-commands.md"), re.MULTILINE)
    assert sorted(listed) == sorted(get_command(app).commands)


def test_the_version_is_the_same_everywhere():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"tailorplan {tp.__version__}\n"
    assert f"\n## {tp.__version__}\n" in text_of("CHANGELOG.md")
    assert f"\nversion: {tp.__version__}\n" in text_of("CITATION.cff")


def test_the_shell_completes_commands_and_options():
    def offered(words):
        asked = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        return CliRunner().invoke(app, env={"_TAILORPLAN_COMPLETE": "complete_bash", **asked}).stdout.split()

    assert sorted(offered("tailorplan de")) == ["decide", "demo"]
    assert offered("tailorplan fit --conte") == ["--context"]
