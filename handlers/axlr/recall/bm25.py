"""The BM25 formula. A document's score is the sum of `gain` times `weight` over the terms that it holds."""

import math

SATURATION, LENGTH_BIAS = 1.2, 0.75


def weight(holders: int, documents: int) -> float:
    """Of a term that so many of the documents hold."""
    return math.log(1 + (documents - holders + 0.5) / (holders + 0.5))


def gain(count: int, relative_length: float) -> float:
    """For holding a term `count` times, in a document that is so many times as long as the mean."""
    return count * (SATURATION + 1) / (count + SATURATION * (1 - LENGTH_BIAS + LENGTH_BIAS * relative_length))
