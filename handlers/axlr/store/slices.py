"""How much of a session one statement may touch. On SQLite a statement runs on the event loop, and everybody waits."""

from collections.abc import Sequence
from itertools import accumulate

from axlr.store.database import Row

SLICE_ROWS = 1000
SLICE_BYTES = 2**20


def fitting(sizes: Sequence[Row], max_bytes: int = SLICE_BYTES) -> int:
    """How many of the leading rows, whose first column is a size, make a page. A page always advances."""
    return max(1, sum(total <= max_bytes for total in accumulate(row[0] for row in sizes)))
