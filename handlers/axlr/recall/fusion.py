"""One ranking from four, by reciprocal rank."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from axlr.recall import lexical
from axlr.recall.index.view import Chunk, View

K = 60
NEAREST = 100
BATCH = 200
# The first two mostly agree, so together they get the say that the vectors get alone.
FULL_TEXT_WEIGHT, TRIGRAM_WEIGHT, TITLE_WEIGHT, VECTOR_WEIGHT = 0.5, 0.5, 1.0, 1.0


class Embedded(NamedTuple):
    model: str
    vector: Any


class Ranked(NamedTuple):
    batches: Iterator[list[Chunk]]
    """Best first, and read from the index only when asked for. A title is there only if its document has no text."""
    weights: Mapping[str, float]


def search(view: View, text: str, embedded: Embedded | None) -> Ranked:
    by_words = lexical.rank(view, text)
    chunks = {chunk.id: chunk for chunk in (*by_words.trigram, *by_words.titles)}
    scores: defaultdict[int, float] = defaultdict(float)

    def add(ranking: Sequence[int], weight: float) -> None:
        for place, chunk_id in enumerate(ranking, 1):
            scores[chunk_id] += weight / (K + place)
        chunks.update((chunk.id, chunk) for chunk in view.chunks([one for one in ranking if one not in chunks]))

    def best_first() -> list[Chunk]:
        return [chunks[chunk_id] for chunk_id in sorted(scores, key=scores.__getitem__, reverse=True)]

    add([chunk.id for chunk in by_words.full_text], FULL_TEXT_WEIGHT)
    add([chunk.id for chunk in by_words.trigram], TRIGRAM_WEIGHT)
    if embedded:
        # When no chunk holds all the words, the query is more likely a description than a quotation.
        add(view.nearest(*embedded, NEAREST), VECTOR_WEIGHT / by_words.coverage**2)
    add(_stand_ins(view, by_words.titles, best_first()), TITLE_WEIGHT)
    rest = [chunk_id for chunk_id in by_words.runners_up if chunk_id not in scores]
    later = (view.chunks(rest[start : start + BATCH]) for start in range(0, len(rest), BATCH))
    return Ranked(chain([best_first()], later), by_words.weights)


def _stand_ins(view: View, titles: Sequence[Chunk], ranked: Sequence[Chunk]) -> list[int]:
    """A title speaks for its document's best chunk so far, or else for its first."""
    best = {chunk.document: chunk.id for chunk in reversed(ranked)}
    openings = view.openings(title.id for title in titles if title.document not in best)
    return [best.get(title.document) or openings.get(title.id, title.id) for title in titles]
