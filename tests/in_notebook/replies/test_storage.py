"""The files of recorded replies, and what is kept out of them."""

import html
import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow.driver.replies import secret_in
from nbflow.model.errors import NbflowError
from nbflow.model.masking import Secrets
from nbflow.model.replies import RecordedReply, TranscriptEnd, size_limit
from nbflow.store.replies import encode_entry, read_index, read_reply

FINISHED = TranscriptEnd(failed=False, whole=True)
PAGES = st.lists(st.tuples(st.sampled_from("abc"), st.binary(max_size=40)), min_size=1, max_size=6)


def transcript(pages):
    replies = [
        RecordedReply(request=key, method="GET", url="/", fetched=1, status=200, body=body) for key, body in pages
    ]
    return b"".join(map(encode_entry, [*replies, FINISHED]))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("replies") / "transcript"


@given(pages=PAGES)
def test_each_request_gets_its_replies_in_order(path, pages):
    path.write_bytes(transcript(pages))
    index = read_index(path)
    read = [(key, read_reply(path, offset).body) for key in sorted(index.offsets) for offset in index.offsets[key]]
    assert read == sorted(pages, key=lambda page: page[0])
    assert index.end == FINISHED


@given(pages=PAGES, cut=st.booleans(), data=st.data())
def test_no_damage_leaves_a_transcript_that_passes_for_whole(path, pages, cut, data):
    content = bytearray(transcript(pages))
    at = data.draw(st.integers(0, len(content) - 1))
    content[at] ^= data.draw(st.integers(1, 255))
    path.write_bytes(content[:at] if cut else content)
    index = read_index(path)
    assert index is None or index.end is None


@given(
    secret=st.text("abXY09/+=&é\"'-_", min_size=6, max_size=20),
    spell=st.sampled_from([str, json.dumps, html.escape, lambda text: quote(text, safe="")]),
)
def test_a_secret_is_found_in_any_usual_spelling(secret, spell):
    secrets = Secrets({secret: "KEY"})
    assert secret_in(f"[1, {spell(secret)}, 2]".encode(), secrets) == "KEY"
    assert secret_in(f"[1, {spell(secret[:3])}, 2]".encode(), secrets) is None


def test_the_limit_is_a_size_or_a_switch():
    settings = ["2GB", "1.5 mb", 4096, True, False, "off"]
    assert [size_limit(setting) for setting in settings] == [2 * 10**9, 1_500_000, 4096, 2 * 10**9, 0, 0]
    with pytest.raises(NbflowError, match="-1 is not a size"):
        size_limit(-1)
