"""What the site takes from the source as it is built: the commands' help, and docstrings as Markdown."""

import re

import griffe
from typer.main import get_command
from typer.testing import CliRunner

from tailorplan.cli import app

_ARGUMENT = re.compile(r"^(\w+(?:, \w+)*): ", re.MULTILINE)


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "reference-commands.md":
        return markdown
    return markdown + "".join(
        f"\n## {name}\n\n```text\n{_help(name)}```\n" for name in get_command(app).commands
    )


def _help(command):
    return CliRunner().invoke(app, [command, "--help"], catch_exceptions=False).stdout


class PlainDocstrings(griffe.Extension):
    """Give each `name: meaning` line a paragraph of its own, and each field the comment beside it."""

    def on_attribute_instance(self, *, attr, **_):
        if not attr.docstring and (comment := attr.source.partition("  # ")[2]):
            attr.docstring = griffe.Docstring(comment, parent=attr)

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = _ARGUMENT.sub(r"\n**\1**: ", obj.docstring.value)
