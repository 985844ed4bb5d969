"""The three rankings by words: full text, trigram and title.

The index only says which chunks hold a term. Postings are read from the rarest term up until a budget is spent, so a
search costs about the same however large the scope is; the likeliest chunks are then scored here, by BM25.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from axlr.recall import bm25, words
from axlr.recall.index.view import Chunk, View
from axlr.recall.types import MAX_WORDS

CANDIDATES = 100
MAX_HITS = 1000
WORDS_TOGETHER = 6
LEADERS = 5
TITLE_POSTINGS = 500
TITLE_CANDIDATES = 30
TITLE_SHARE = 0.5
"""A title counts when it holds this share of the query's weight."""

NEIGHBOUR_BONUS = 0.4
"""For two words of the query that follow each other in a chunk, as a share of the lesser one's weight."""

LOOSE_WORDS = 4
"""How many of the query's rarest words may also match loosely."""
VARIANTS = 4
VARIANT_WEIGHT = 0.7
TYPO_FREQUENCY = 2
"""A word that is in more chunks than this is taken to be spelled as it was meant."""
TYPO_LIKENESS = 0.75


class Rankings(NamedTuple):
    """Each is best first."""

    full_text: list[Chunk]
    trigram: list[Chunk]
    titles: list[Chunk]
    coverage: float
    """How much of the query's weight the best hits hold, up to 1. With no hits it is 1 too."""
    runners_up: list[int]
    """Chunks that hold some of the terms, and were not likely enough to be scored."""
    weights: Mapping[str, float]
    """Of each term that was looked for."""


@dataclass(slots=True)
class _Query:
    phrase: list[str]
    forms: dict[str, dict[str, float]]
    """For each word, the weights of the terms that stand for it: itself and its variants."""
    frequency: dict[str, int]

    @property
    def whole_weight(self) -> float:
        return sum(max(forms.values()) for forms in self.forms.values())

    @property
    def weights(self) -> dict[str, float]:
        """Lightest first."""
        return dict(sorted((pair for forms in self.forms.values() for pair in forms.items()), key=lambda pair: pair[1]))


class _Score(NamedTuple):
    exact: float
    loose: float
    weight_held: float
    chunk: Chunk


def rank(view: View, text: str) -> Rankings:
    query = _understand(view, text)
    likeliest, least = _likeliest(view, query), TITLE_SHARE * query.whole_weight
    ids = {*likeliest[:CANDIDATES], *_likeliest_titles(view, query, least)}
    if len(likeliest) > CANDIDATES:
        ids.update(_holding_all(view, query))
    scores = list(_score(query, view.chunks(ids), view.mean_length))
    bodies = [score for score in scores if not score.chunk.is_title]
    leaders = heapq.nlargest(LEADERS, bodies, key=lambda score: score.loose)
    return Rankings(
        _best((score.exact, score.chunk) for score in bodies),
        _best((score.loose, score.chunk) for score in bodies),
        _best((one.loose, one.chunk) for one in scores if one.chunk.is_title and one.weight_held >= least),
        max((score.weight_held / query.whole_weight for score in leaders if score.weight_held), default=1),
        likeliest[CANDIDATES:],
        query.weights,
    )


def _best(scored: Iterable[tuple[float, Chunk]]) -> list[Chunk]:
    """Among equals, the newest comes first."""
    return [chunk for score, chunk in sorted(scored, reverse=True) if score > 0]


def _understand(view: View, text: str) -> _Query:
    phrase = words.terms(text)
    asked = words.telling(phrase)
    frequency = view.frequencies(asked)

    def weight(chunks: int) -> float:
        return bm25.weight(chunks, view.size)

    asked.sort(key=lambda word: frequency.get(word, 0))
    forms = {word: {word: weight(frequency[word])} for word in [one for one in asked if one in frequency][:MAX_WORDS]}
    for word in [word for word in asked if len(word) >= 3][:LOOSE_WORDS]:
        own = frequency.get(word, 0)
        for likeness, term, chunks in _variants(view, word, own):
            if term not in asked:
                frequency[term] = chunks
                forms.setdefault(word, {})[term] = VARIANT_WEIGHT * likeness * weight(max(own, chunks))
    return _Query(phrase, forms, frequency)


def _variants(view: View, word: str, frequency: int) -> list[tuple[float, str, int]]:
    """Terms that `word` may be a part or a misspelling of: how alike each is, and in how many chunks."""
    found = {}
    if not frequency or (len(word) > 3 and frequency <= MAX_HITS):
        for term, chunks in view.containing(word, VARIANTS + 1):
            found[term] = (1 + len(word) / len(term)) / 2, term, chunks
    # Two ids or numbers that differ in one character are not the same thing misspelled.
    if len(word) > 3 and frequency <= TYPO_FREQUENCY and word.isalpha():
        matcher = SequenceMatcher(b=word)
        for term, chunks in view.resembling(word, 10 * VARIANTS):
            matcher.set_seq1(term)
            if matcher.quick_ratio() >= TYPO_LIKENESS and (likeness := matcher.ratio()) >= TYPO_LIKENESS:
                found[term] = likeness, term, chunks
    found.pop(word, None)
    return heapq.nlargest(VARIANTS, found.values())


def _likeliest(view: View, query: _Query) -> list[int]:
    """The chunks with the greatest weight of terms, best first, as far as the budget of postings tells."""
    totals: defaultdict[int, float] = defaultdict(float)
    weights = query.weights
    budget = view.postings_budget if len(weights) > 1 else MAX_HITS
    for term, weight in reversed(weights.items()):
        if query.frequency[term] <= budget or len(totals) < CANDIDATES:
            holders = view.holding([term], max(budget, MAX_HITS))
            budget -= len(holders)
            for chunk in holders:
                totals[chunk] += weight
    return _heaviest(totals, MAX_HITS)


def _holding_all(view: View, query: _Query) -> list[int]:
    """The budget may have left out common words, and with them the one chunk among many that has the whole phrase."""
    known = [word for word in query.forms if word in query.frequency][:WORDS_TOGETHER]
    together = view.holding(known, CANDIDATES // 4) if len(known) > 1 else []
    if len(together) == CANDIDATES // 4:
        together += view.holding(query.phrase[: 2 * WORDS_TOGETHER], CANDIDATES // 4, "phrase")
    return together


def _likeliest_titles(view: View, query: _Query, least: float) -> list[int]:
    """Once the remaining words weigh less than `least`, no title that is still unseen can count."""
    totals: defaultdict[int, float] = defaultdict(float)
    remaining = query.whole_weight
    for forms in sorted(query.forms.values(), key=lambda forms: max(forms.values()), reverse=True):
        if remaining < least:
            break
        remaining -= max(forms.values())
        for term, weight in forms.items():
            for chunk in view.holding([term], TITLE_POSTINGS, titles=True):
                totals[chunk] += weight
    return _heaviest(totals, TITLE_CANDIDATES)


def _heaviest(totals: Mapping[int, float], limit: int) -> list[int]:
    """Among equals, the newest comes first."""
    return sorted(sorted(totals, reverse=True), key=totals.__getitem__, reverse=True)[:limit]


def _score(query: _Query, chunks: Iterable[Chunk], mean_length: float) -> Iterable[_Score]:
    weights = query.weights
    neighbours = {
        f" {one} {other} ": NEIGHBOUR_BONUS * min(weights[one], weights[other])
        for one, other in pairwise(term for term in query.phrase if term in weights)
    }
    needles = [(word, term, f" {term} ", w) for word, forms in query.forms.items() for term, w in forms.items()]
    for chunk in chunks:
        text = f" {chunk.terms} "
        length = (text.count(" ") - 1) / mean_length
        exact = 0.0
        best: dict[str, tuple[float, float]] = {}
        for word, term, needle, weight in needles:
            if count := text.count(needle):
                score = weight * bm25.gain(count, length)
                exact += score * (term == word)
                best[word] = max(best.get(word, (0, 0)), (score, weight))
        bonus = sum(weight for pair, weight in neighbours.items() if pair in text) if len(best) > 1 else 0
        loose, held = (sum(pair[place] for pair in best.values()) for place in (0, 1))
        yield _Score(exact + bonus, loose + bonus, held, chunk)
