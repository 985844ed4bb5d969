import numpy as np

from axlr.recall.index.matrices import BLOCK_ROWS, EXACT_NUMBERS, Matrix


def test_the_shortlist_of_a_large_scope_keeps_close_vectors_old_and_new():
    chance, dimensions = np.random.default_rng(0), 400
    vectors = chance.standard_normal((EXACT_NUMBERS // dimensions + 5000, dimensions), np.float32) + 1
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    matrix = Matrix()
    for start in range(0, len(vectors), BLOCK_ROWS):
        block = vectors[start : start + BLOCK_ROWS]
        matrix.extend(tuple(range(start + 1, start + 1 + len(block))), block)
    rows = [0, BLOCK_ROWS, 3 * BLOCK_ROWS - 1, len(vectors) - 1]
    query, allowed = vectors[rows].mean(axis=0), np.ones(len(vectors), bool)
    assert sorted(matrix.nearest(query, allowed, 4)) == [row + 1 for row in rows]
    allowed[0] = False
    assert sorted(matrix.nearest(query, allowed, 3)) == [row + 1 for row in rows[1:]]
