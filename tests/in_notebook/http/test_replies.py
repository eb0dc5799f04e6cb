import csv
import io
import json
import pickle
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbflow import Cursor, Pages
from nbflow.in_notebook.http import ApiError
from nbflow.in_notebook.http.formats import read_csv
from nbflow.model.exactjson import LongFloat, loads

ROWS = [{"id": "007", "city": "Zürich", "amount": "1,5"}, {"id": "8", "city": 'a;"b"\nc', "amount": ""}]
COMMAS = 'id,city,amount\n007,Zürich,"1,5"\n8,"a;""b""\nc",\n'
SEMICOLONS = 'id;city;amount\r\n007;Zürich;1,5\r\n8;"a;""b""\nc";\r\n'
CSV = {"Content-Type": "text/csv"}


@pytest.mark.parametrize(
    ("body", "content_type", "options"),
    [
        (COMMAS, "text/csv", {}),
        (SEMICOLONS.replace(";", "; ").replace("a; ", "a;"), "text/csv", {}),
        ("\ufeff" + SEMICOLONS, "text/csv; charset=UTF-8", {}),
        ("sep=;\r\n" + SEMICOLONS + ";;\r\n\r\n", "application/csv", {}),
        (SEMICOLONS.replace("\r\n", ";\r\n"), "text/csv", {}),
        (SEMICOLONS.encode("cp1252"), 'text/csv; charset="windows-1252"', {}),
        (SEMICOLONS.encode("utf-16"), "text/csv", {"encoding": "utf-16"}),
        ('id\tcity\tamount\n007\tZürich\t1,5\n8\t"a;""b""\nc"\t', "text/tab-separated-values", {}),
        (COMMAS, "application/octet-stream", {"path": "/day.csv"}),
        (COMMAS, "text/plain", {"format": "csv"}),
    ],
)
def test_csv_is_read_as_servers_send_it(serve, body, content_type, options):
    assert list(serve((200, body, {"Content-Type": content_type})).api().rows(**options)) == ROWS


@given(
    st.lists(st.tuples(*[st.text(st.sampled_from('ab1 ,;\t|"\r\né'))] * 3).filter(lambda row: "".join(row).strip())),
    st.sampled_from(",;\t|"),
)
def test_any_table_survives_csv(table, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("a", "b", "c"), *table])
    assert read_csv(text.getvalue()) == [dict(zip("abc", row, strict=True)) for row in table]


def test_csv_pages_until_only_the_header_is_left(serve):
    server = serve((200, "id\n1\n2\n", CSV), (200, "id\n3\n", CSV), (200, "id\n", CSV))
    assert [row["id"] for row in server.api().rows(paginate=Pages())] == ["1", "2", "3"]


def test_json_numbers_and_text_arrive_whole(serve):
    body = '\ufeff[{"id": 123456789012345678901234567890, "amount": 19.99, "code": "007", "city": "Zürich"}]'
    rows = list(serve((200, body, {"Content-Type": "text/plain"})).api().rows())
    assert rows == [{"id": 123456789012345678901234567890, "amount": 19.99, "code": "007", "city": "Zürich"}]


@pytest.mark.parametrize(
    ("reply", "select", "rows"),
    [
        ({"data": []}, "data", []),
        ((204, ""), "data", []),
        ({"totalItems": 0}, "items", []),
        ({"results": ROWS}, None, ROWS),
        ({"a": {"b": ROWS}}, "a.b", ROWS),
        ({"order-lines": ROWS}, "order-lines", ROWS),
        ({"day": [{"lines": ROWS}, {"lines": []}]}, "day[].lines[]", ROWS),
        ({"day": [{"lines": []}]}, "day[].lines[]", []),
        ({"count": 5, "next": "x"}, "@", [{"count": 5, "next": "x"}]),
        (
            (200, '{"a": "\u2028"}\r\n{"a": 2}\n', {"Content-Type": "application/x-ndjson"}),
            None,
            [{"a": "\u2028"}, {"a": 2}],
        ),
    ],
)
def test_select_finds_the_records(serve, reply, select, rows):
    assert list(serve(reply).api().rows(select=select)) == rows


LOGIN = "<!doctype html><title>Please sign in</title>"


@pytest.mark.parametrize(
    ("reply", "select", "message"),
    [
        ((200, LOGIN, {"Content-Type": "text/html"}), "data", "HTML.*Please sign in"),
        ((200, LOGIN, CSV), None, "HTML.*Please sign in"),
        ({"data": [{"id": 1}]}, "dta", "Did you mean 'data'.*\"id\": 1"),
        ({"data": None}, "data", "no records.*null"),
        ({"data": "none"}, "data", "no records"),
        ([{"id": 1}], "data", "no records"),
        ({"edges": [{"node": {}}]}, "edges[].nod", "no records"),
        ({"hits": {"hits": [{"_source": {}}]}}, "hits.hits[*].source", "no records"),
        ({"days": [{"lines": [1]}]}, "days[].lnes[]", "no records"),
        ({"data": [1]}, "data[", "no records"),
        ({"orders": [1], "users": [2]}, None, "select='orders'"),
        ({"data": [], "error": "quota used up"}, "data", "reports an error.*quota"),
        ({"data": [1], "errors": [{"message": "shard down"}]}, "data", "reports an error.*shard"),
        ((200, ""), "data", "was empty"),
        ((200, "[" * 100_000), None, "valid JSON"),
        ((202, []), None, "202"),
        ((401, "who?"), None, "401.*auth.*who"),
        ((200, "a,b\n1,2,3\n", CSV), None, "line 2 has 3 values"),
        ((200, 'a,b\n1,"2', CSV), None, "unexpected end"),
        ((200, "Daily report\na;b\n1;2\n", CSV), None, "line 2 has 2 values"),
        ((200, "Daily report;;\na;b;c\n1;2;3\n", CSV), None, "line 2 has 3 values"),
        ((200, "a,a\n1,2\n", CSV), None, "'a' twice"),
        ((200, "Quota used up", CSV), None, "Quota used up"),
        ((200, "a\nZürich".encode("cp1252"), CSV), None, "encoding="),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_reply_without_records_is_an_error_that_shows_it(serve, reply, select, message):
    with pytest.raises(ApiError, match=f"(?s){message}"):
        list(serve(reply).api().rows(select=select))


GOOD = {"data": [{"id": 1}], "next": "b"}
LAST = {"data": [{"id": 2}]}


@pytest.mark.parametrize(
    "error",
    [
        {"success": False, "data": []},
        {"success": "false", "data": [{"id": 9}]},
        {"success": 0, "data": []},
        {"ok": False, "error": "ratelimited"},
        {"errcode": 45009, "data": []},
        {"error_code": "E_QUOTA", "data": []},
        {"code": 40001, "data": []},
        {"code": 1, "msg": "请求太频繁", "data": None},
        {"status": 500, "data": []},
        {"code": 500, "msg": "partial failure", "data": [{"id": 9}]},
        {"error": "no more quota", "data": []},
        {"status": "fail", "data": []},
        {"status": "ERROR", "data": [{"id": 9}]},
        {"status": "OVER_QUERY_LIMIT", "data": []},
        {"status": False, "data": []},
        {"status": {"error_code": 1008}, "data": []},
        {"meta": {"code": 429}, "data": []},
        {"error": True, "data": []},
        {"message": "Rate limit exceeded", "data": []},
        {"_shards": {"failed": 1}, "data": [{"id": 9}]},
    ],
    ids=str,
)
def test_an_error_inside_a_200_is_retried_and_then_raised(serve, error):
    assert list(serve(GOOD, error, LAST).api().rows(paginate=Cursor("next"))) == [{"id": 1}, {"id": 2}]
    server = serve(error)
    with pytest.raises(ApiError, match="Gave up after attempt 3"):
        list(server.api(retries=2).rows(select="data"))
    assert len(server.calls) == 3


@pytest.mark.parametrize("rows", [[], ROWS], ids=["no rows", "rows"])
@pytest.mark.parametrize(
    ("fields", "key"),
    [
        ({"success": True, "error": None, "errors": []}, "data"),
        ({"errcode": 0, "errmsg": "ok"}, "data"),
        ({"code": 200, "message": "Fetched the error log"}, "data"),
        ({"code": 20000, "message": "success"}, "data"),
        ({"code": 1}, "data"),
        ({"code": "000000", "msg": "成功"}, "data"),
        ({"error": {"code": 0, "message": "fine"}}, "data"),
        ({"error": "", "timed_out": False}, "data"),
        ({"status": "ZERO_RESULTS"}, "results"),
        ({"status": "failed"}, "jobs"),  # the filter that was sent
        ({"code": "US"}, "cities"),
        ({"code": "75001", "status": 3}, "items"),
        ({"message": "No failed payments found."}, "data"),
        ({"code": 44, "name": "Britain"}, "cities"),
        ({"id": 7, "success": False, "status": "error", "timed_out": True}, "tests"),
        ({"success": 3, "errors": 0}, "data"),
    ],
    ids=str,
)
def test_ordinary_data_is_not_taken_for_an_error(serve, fields, key, rows):
    server = serve({**fields, key: rows})
    assert list(server.api().rows(params={"status": "failed"}, select=key)) == rows


def test_a_record_that_holds_the_list_reports_an_error_by_changing(serve):
    server = serve({"id": 7, "success": True, "lines": ROWS}, {"id": 7, "success": False, "lines": []})
    with pytest.raises(ApiError, match="success is false"):
        list(server.api().rows(select="lines", paginate=Pages()))


def test_records_may_hold_errors_as_data(serve):
    failure = {"success": False, "error": "boom", "errcode": 5}
    assert list(serve({"data": [failure]}).api().rows()) == [failure]
    assert list(serve(failure).api().rows(select="@")) == [failure]


def test_ok_rejects_replies_of_other_forms(serve):
    server = serve({"state": "busy", "data": []}, {}, {"state": "ready", **LAST}, {"state": "busy", "data": []})
    api = server.api(ok=lambda reply: reply["state"] == "ready")
    assert list(api.rows()) == LAST["data"]
    with pytest.raises(ApiError, match="ok= rejects"):
        list(api.rows())
    assert list(api.rows(ok=lambda reply: reply["data"] == [])) == []


def test_ok_takes_the_place_of_the_default_check(serve):
    assert list(serve({"errors": ["a warning"], **LAST}).api().rows(select="data", ok=lambda _: True)) == LAST["data"]


def test_a_post_whose_reply_reports_an_error_is_sent_again_unless_that_is_unsafe(serve):
    error = {"errcode": -1, "data": []}
    with pytest.raises(ApiError, match="idempotent=True"):
        list(serve(error, LAST).api().rows(json={}, idempotent=False))
    assert list(serve(error, LAST).api().rows(json={})) == LAST["data"]


@pytest.mark.parametrize(
    ("top", "skip_lines"), [("Daily report\n\n", 2), ('# made "today, at 9\n\n# by us\n', "#"), ("# a, b, c\n", 1)]
)
def test_lines_above_a_csv_header_need_the_option_that_the_error_names(serve, top, skip_lines):
    api = serve((200, top + COMMAS, CSV)).api()
    with pytest.raises(ApiError, match="skip_lines="):
        list(api.rows())
    assert list(api.rows(skip_lines=skip_lines)) == ROWS


@pytest.mark.parametrize(
    ("body", "content_type", "select"),
    [
        ('[{"a": 1.10}, {"a": 2}]', "application/json", None),
        ('{"n": 2, "data": [{"a": 1.10},\n {"a": 2}]}', "application/json", None),
        ('{"x": {"y": [{"a": 1.10}, {"a": 2}]}}', "application/json", "x.y"),
        ('{"a": 1.10}\n{"a": 2}\n', "application/x-ndjson", None),
    ],
)
def test_json_pages_offers_each_record_as_it_was_sent(serve, body, content_type, select):
    rows = serve((200, body, {"Content-Type": content_type})).api().rows(select=select)
    assert [[bytes(record) for record in page] for page in rows.json_pages()] == [[b'{"a": 1.10}', b'{"a": 2}']]
    assert rows.json_pages() is None


def test_json_pages_offers_parsed_records_where_a_reply_needs_a_full_parse(serve):
    assert list(serve((200, COMMAS, CSV)).api().rows().json_pages()) == [ROWS]
    assert list(serve({"edges": [{"node": ROWS[0]}]}).api().rows(select="edges[].node").json_pages()) == [ROWS[:1]]


def test_json_pages_is_refused_once_iteration_has_begun(serve):
    rows = serve(ROWS).api().rows()
    assert (next(rows), rows.json_pages(), list(rows)) == (ROWS[0], None, ROWS[1:])


@given(st.from_regex(r"-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,25})?(e[+-]?[0-9]{1,3})?", fullmatch=True))
def test_a_number_keeps_every_digit(text):
    for document in (f"[{text}]", f"[{text}, NaN]"):
        number = pickle.loads(pickle.dumps(loads(document.encode())[0]))
        assert number == json.loads(text)
        assert Decimal(number.text if isinstance(number, LongFloat) else repr(number)) == Decimal(text)


def test_an_indented_json_message_is_not_taken_for_csv(serve):
    with pytest.raises(ApiError, match="looks like JSON"):
        list(serve((200, '{\n  "Information": "Come back tomorrow."\n}')).api().rows(format="csv"))


def test_an_empty_value_in_a_csv_of_one_column_is_a_record():
    assert read_csv('note\na\n""\n\nb\n \n') == [{"note": "a"}, {"note": ""}, {"note": "b"}]
