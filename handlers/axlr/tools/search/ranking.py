"""The passages that best fit a query, found with no index. It blocks, and follows no link.

Splitting text into terms is slow. So files are first ranked by how often they hold each term's letters, and only the
passages of the best are ranked by their terms.
"""

import heapq
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from axlr.recall import bm25, passages, words
from axlr.recall.types import MAX_FILE_BYTES, MAX_WORDS
from axlr.tools.search.lines import Hit
from axlr.tools.search.walk import read_file

T = TypeVar("T")

SHORTLISTED_FILES = 100


def best_passages(root: int, paths: Sequence[str], query: str, limit: int) -> list[Hit]:
    """Best first, each with its first line's number. A file's path counts as a part of each of its passages."""
    terms = words.telling(words.terms(query))[:MAX_WORDS]
    stems = [words.unstemmed(term) for term in terms]
    files = ((path, words.fold(f"{path} {text}").replace("_", "")) for path, text in _texts(root, paths))
    shortlist = _best(files, stems, SHORTLISTED_FILES)
    pieces = (
        ((path, [(passage.first_line, passage.text)]), words.terms(f"{path} {passage.text}"))
        for path, text in _texts(root, shortlist)
        for passage in passages.split(text)
    )
    return _best(pieces, terms, limit)


def _texts(root: int, paths: Iterable[str]) -> Iterator[tuple[str, str]]:
    for path in paths:
        folder, name = os.path.split(path.encode())
        data = read_file(root, folder and folder + b"/", name, MAX_FILE_BYTES + 1)
        if data and (text := passages.text_of(data)):
            yield path, text


def _best(documents: Iterable[tuple[T, Sequence[str]]], terms: Sequence[str], limit: int) -> list[T]:
    """By BM25. One that holds no term is left out."""
    counted = [(key, len(content), [content.count(term) for term in terms]) for key, content in documents]
    holders = [sum(counts[place] > 0 for _, _, counts in counted) for place in range(len(terms))]
    weights = [bm25.weight(held, len(counted)) for held in holders]
    total_length = sum(length for _, length, _ in counted)

    def score(document: tuple[T, int, list[int]]) -> float:
        _, length, counts = document
        relative = length * len(counted) / total_length
        return sum(weight * bm25.gain(count, relative) for weight, count in zip(weights, counts, strict=True))

    return [key for key, _, _ in heapq.nlargest(limit, (one for one in counted if any(one[2])), key=score)]
