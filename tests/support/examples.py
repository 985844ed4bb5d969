"""Code blocks of the docs, for tests to run."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```$", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)
    assert found
    return found


def example(page, language, holding=""):
    """The page's first block in that language that holds the text."""
    return next(block for block in examples(page, language) if holding in block)
