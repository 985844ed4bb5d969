"""Code blocks of the docs, for tests to run."""

import re
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ["../README.md", "../CHANGELOG.md", *sorted(path.name for path in DOCS.glob("*.md"))]
FENCE = re.compile(r"^( *)```(?P<language>\w*)\n(?P<text>.*?)^\1```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def read_page(page):
    return (DOCS / page).read_text(encoding="utf-8")


def blocks(page):
    text = read_page(page)
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found["language"], dedent(found["text"]))
        for found in FENCE.finditer(text)
    ]


def examples(page, language):
    found = [block.text for block in blocks(page) if block.language == language]
    assert found
    return found


def example(page, language, holding=""):
    """The page's first block in that language that holds the text."""
    return next(block for block in examples(page, language) if holding in block)
