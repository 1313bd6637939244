"""What the site takes from the source as it is built: the commands' help, and fields' comments."""

import griffe
from typer.main import get_command
from typer.testing import CliRunner

from tailorplan.cli import app


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri != "reference-commands.md":
        return markdown
    return markdown + "".join(
        f"\n## {name}\n\n```text\n{_help(name)}```\n" for name in get_command(app).commands
    )


def _help(command):
    return CliRunner().invoke(app, [command, "--help"], catch_exceptions=False).stdout


class FieldComments(griffe.Extension):
    """Give each field the comment beside it as its docstring."""

    def on_attribute_instance(self, *, attr, **_):
        if not attr.docstring and (comment := attr.source.partition("  # ")[2]):
            attr.docstring = griffe.Docstring(comment, parent=attr)
