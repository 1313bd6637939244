"""Run the stories' code, and keep small copies of the figures that it saves.

python docs/draw_pictures.py [PAGE ...]

What the code prints is shown too, so that the numbers in a story's text can be checked against it.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

from markdown_it import MarkdownIt
from PIL import Image

DOCS = Path(__file__).resolve().parent
WIDTH, COLOURS = 1100, 64


def draw(page: Path) -> None:
    blocks = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        exec("\n".join(block.content for block in blocks if block.info == "python"), {})
        for path in Path(folder).glob("*.png"):
            with Image.open(path) as figure:
                picture = figure.convert("RGB")
            picture.thumbnail((WIDTH, WIDTH), Image.Resampling.LANCZOS)
            picture.quantize(COLOURS, Image.Quantize.MAXCOVERAGE).save(
                DOCS / "pictures" / path.name, optimize=True
            )


if __name__ == "__main__":
    for story in sys.argv[1:] or sorted(DOCS.glob("story-*.md")):
        draw(Path(story))
