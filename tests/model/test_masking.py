import html
import json
import reprlib
import time
from hashlib import sha256
from urllib.parse import quote, quote_plus

import pandas
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from nbflow.model.masking import Secrets, is_secret_name

tokens = st.text(max_size=12).map(lambda middle: f"Zq{middle}9X")


@given(tokens, st.text(max_size=8), st.sampled_from([0, 150]))
def test_every_spelling_is_masked_and_masking_twice_changes_nothing(token, around, others):
    secrets = Secrets({f"other-{n}": "other" for n in range(others)} | {token: "T"})
    for form in (
        token,
        quote(token),
        quote_plus(token),
        json.dumps(token)[1:-1],
        repr(token)[1:-1],
        html.escape(repr(repr(token))),
    ):
        masked = secrets.text(around + form + around)
        assert "Zq" not in masked.removeprefix(around).removesuffix(around)
        assert secrets.text(masked) == masked


@given(tokens, st.data())
def test_start_of_a_secret_is_held_back(token, data):
    start = token[: data.draw(st.integers(1, len(token) - 1))]
    assert Secrets({token: "T"}).unfinished(f"printed {start}") >= len(start)


def test_secrets_are_found_in_urls_and_nested_values():
    secrets = Secrets()
    secrets.find("db", "postgresql://me:p%40ssword@host/db")
    secrets.find("options", {"headers": {"X-Api-Key": "abcdef"}, "host": "example"})
    assert secrets.text("p@ssword abcdef example me") == "[secret:db] [secret:X-Api-Key] example me"


@pytest.mark.parametrize(
    "name", ["token", "API_KEY", "dbPassword", "client_secret", "DB_PASS", "mysql_pwd", "aws_secret_access_key"]
)
def test_names_that_mean_a_secret(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name", ["max_tokens", "token_url", "page_token", "sort_key", "secretary", "first_pass", "PWD", "BYPASS"]
)
def test_names_that_do_not(name):
    assert not is_secret_name(name)


def test_secret_with_a_run_of_backslashes_is_masked_in_a_flood_of_them():
    secret, flood = "\\" * 6 + "xyz", "\\" * 10_000
    assert Secrets({secret: "key"}).text(f"{flood} {secret!r}") == f"{flood} '[secret:key]'"


def test_secrets_that_overlap_or_hold_one_another_are_all_masked():
    secrets = Secrets({"abcd1234": "A", "1234wxyz": "B", "abcd": "C", "secret": "D", "-+-+": "E"})
    masked = secrets.text("abcd1234wxyz abcd -+-+")
    assert masked == secrets.text(masked) == "[secret:A][secret:B] [secret:C] [secret:E]"


@pytest.mark.parametrize("before", ["", "Bearer ", "https://example.com/a/long/path?key="])
@pytest.mark.parametrize("start", ["Zq9x", "Zq9x<&'\n"])
def test_secret_that_a_display_cuts_short_is_masked(before, start):
    token = start + sha256(b"").hexdigest()
    frame, secrets = pandas.DataFrame({"t": [before + token]}), Secrets({token: "T"})
    for shown in (repr(frame), frame._repr_html_(), reprlib.repr(token), f"{token[:20]}…"):
        masked = secrets.text(shown)
        assert "[secret:T]..." in masked.replace("…", "...")
        assert "Zq9x" not in masked and token[-6:] not in masked


def test_other_text_before_an_ellipsis_stays():
    assert Secrets({"Zq9x-long-token": "T"}).text("Loading... Zq... done") == "Loading... Zq... done"


@pytest.mark.parametrize("shape", ["{hash}", "eyJhbGciOiJIUzI1NiJ9.{hash}", "tenant-{n}-access-token"])
def test_masking_takes_linear_time_in_the_number_of_tokens(shape):
    def seconds(count):
        secrets, start = Secrets(), time.process_time()
        for n in range(count):
            token = shape.format(n=n, hash=sha256(bytes(n)).hexdigest())
            secrets.add("token", token)
            assert secrets.text(f"tenant {n}: Bearer {token}") == f"tenant {n}: Bearer [secret:token]"
        return time.process_time() - start

    assert seconds(2400) < 30 * seconds(240)


@pytest.mark.parametrize("user", ["", "a", "ab", "abc"])
def test_a_secret_in_a_basic_authorization_header_is_masked(user):
    header = requests.Request("GET", "http://localhost", auth=(user, "hünter22")).prepare().headers["Authorization"]
    secrets = Secrets({"hünter22": "PW"})
    assert secrets.text(f"'{header}', Basic plan") == "'Basic [secret:PW]', Basic plan"
