from hypothesis import given
from hypothesis import strategies as st

from nbflow.model.cell_outputs import Excerpt


@given(st.lists(st.sampled_from(["alpha ", "beta\n", "gamma-delta "]), max_size=30))
def test_excerpt_keeps_both_ends_and_only_whole_words(pieces):
    excerpt, whole = Excerpt(20, 30), "".join(pieces)
    for piece in pieces:
        excerpt.add(piece)
    head, cut, tail = str(excerpt).partition("\n[... too long to keep here: the log has everything ...]\n")
    assert bool(cut) == (len(whole) > 50)
    assert whole.startswith(head)
    assert whole.endswith(tail)
    assert {*head.split(), *tail.split()} <= set(whole.split())
