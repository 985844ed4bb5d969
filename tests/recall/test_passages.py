from hypothesis import given
from hypothesis import strategies as st

from axlr.recall import passages, words

texts = st.lists(st.sampled_from(["\n", "\n\n", "\n\n    ", " ", "word", "x" * 700, "长" * 90]), max_size=60).map(
    "".join
)


@given(texts)
def test_passages_are_bounded_lose_nothing_and_lie_on_their_lines(text):
    found, lines = list(passages.split(text)), text.split("\n")
    assert "".join("".join(passage.text for passage in found).split()) == "".join(text.split())
    for first, last, body in found:
        assert len(body) <= passages.MAX_CHARACTERS
        assert body in "\n".join(lines[first - 1 : last])


@given(st.text())
def test_a_term_holds_nothing_that_a_database_could_take_for_syntax(text):
    for term in words.terms(text):
        assert len(term) <= words.MAX_TERM_CHARACTERS
        assert all(character.isalnum() or not character.isascii() for character in term)
