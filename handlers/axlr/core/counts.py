"""Counting what each of many owners holds."""

from collections import Counter


def count_down(counts: Counter[str], key: str) -> None:
    """A key goes at zero, or a server would keep one for each end user that it has ever seen."""
    counts[key] -= 1
    if not counts[key]:
        del counts[key]
