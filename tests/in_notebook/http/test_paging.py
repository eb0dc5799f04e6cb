import pytest

from nbflow import Cursor, LinkHeader, NbflowError, NextUrl, Offset, Pages
from nbflow.in_notebook.http import ApiError
from nbflow.in_notebook.outputs import TaskExit

ROWS = [{"id": number} for number in range(25)]
A, B, C = ROWS[:10], ROWS[10:20], ROWS[20:]


def fetch(server, paginate=None, **options):
    return list(server.api().rows("/orders", paginate=paginate, **{"select": "data", **options}))


def listing(call):
    """Speaks every kind of paging, in the query or the body, and never gives more than ten rows."""
    asked = call.json if call.body else call.query
    assert asked["date"] == "today"
    start = int(asked.get("offset") or asked.get("cursor") or (int(asked.get("page", 1)) - 1) * 10)
    end = start + 10 if start + 10 < len(ROWS) else None
    link = end and f"/orders?date=today&cursor={end}"
    document = {"data": ROWS[start : start + 10], "x": {"resume": end, "@link": link}}
    return 200, document, {"Link": f'<{link}>; rel="onward"', "Resume": end} if end else {}


PAGINATORS = [Pages(size=100), Offset(size=100), Cursor("x.resume"), Cursor("Resume", header=True)]


@pytest.mark.parametrize("paginator", [*PAGINATORS, NextUrl('x."@link"'), LinkHeader("onward")], ids=str)
def test_all_rows_arrive_though_the_server_caps_the_page_size(serve, paginator):
    assert fetch(serve(listing), paginator, params={"date": "today"}) == ROWS


@pytest.mark.parametrize("paginator", PAGINATORS, ids=str)
def test_a_post_pages_in_its_body_and_leaves_the_callers_alone(serve, paginator):
    body = {"date": "today"}
    assert fetch(serve(listing), paginator, method="POST", json=body) == ROWS
    assert body == {"date": "today"}


def test_graphql_pages_by_a_nested_variable(serve):
    def reply(rows, more):
        info = {"hasNextPage": more, "endCursor": str(rows[-1]["id"])}
        return {"data": {"orders": {"edges": [{"node": row} for row in rows], "pageInfo": info}}}

    server = serve(reply(A, True), reply(B, False))
    cursor = Cursor("data.orders.pageInfo.endCursor", "variables.after")
    assert fetch(server, cursor, select="data.orders.edges[].node", json={"variables": {"n": 10}}) == A + B
    assert server.calls[1].json == {"variables": {"n": 10, "after": "9"}}


def test_a_filter_in_select_does_not_disturb_the_count(serve):
    rows = fetch(serve(listing), Offset(), params={"date": "today"}, select="data[?id > `21`]")
    assert rows == ROWS[22:]


def pages(*rows, **fields):
    return [{"data": page, **fields} for page in rows]


def cursors(*steps):
    return [{"data": rows, "next": cursor} for rows, cursor in steps]


def backwards(rows, cursor, earlier, later):
    return {"data": rows, "pageInfo": {"startCursor": cursor, "hasPreviousPage": earlier, "hasNextPage": later}}


BEFORE = Cursor("pageInfo.startCursor", "before")
HEADER = Cursor("X-Resume", header=True)

WHOLE = {
    "the last page repeats, and the server counts": (Pages(), pages(A, B, C, total=25)),
    "the last page repeats, as the caller says": (Pages(on_repeat="end"), pages(A, B, C)),
    "the last cursor repeats": (Cursor("next", on_repeat="end"), cursors((A, "b"), (B, "c"), (C, "c"))),
    "an offset past the end is clamped": (Offset(), pages(A, B, C, ROWS[15:], total=25)),
    "has_more is false beside a cursor": (Cursor("next"), [*pages(ROWS, next="b", has_more=False), (400, "")]),
    "the caller names the flag": (Cursor("next", more="go"), [*pages(ROWS, next="b", go=False), (500, "")]),
    "has_more is about something else": (Pages(), pages(A, B, C, [], has_more=False)),
    "a cursor for changes never runs out": (
        Cursor("next"),
        [{"data": rows, "next": str(n), "has_more": False} for n, rows in enumerate([ROWS, [], [], [], A])],
    ),
    "an unused cursor is null": (Offset(), pages(A, B, C, [], next_cursor=None)),
    "GraphQL goes backwards": (
        BEFORE,
        [backwards(A, "a", True, False), backwards(B + C, "b", False, True), backwards([], None, False, True)],
    ),
    "the cursor is the last row's id": (Cursor("data[-1].id"), pages(A, B, C, [])),
    "the last list is null": (Cursor("next"), cursors((ROWS, "b"), (None, None))),
    "the last list is absent": (Cursor("next"), [*cursors((ROWS, "b")), {}]),
    "a list in the middle is absent": (Cursor("next"), [*cursors((A, "b")), {"next": "c"}, *pages(B + C)]),
    "the last page has only a sync token": (Cursor("next"), [*cursors((ROWS, "b")), {"nextSyncToken": "CPDA"}]),
    "a field named result counts the page": (Pages(), [{"data": page, "result": len(page)} for page in (A, B, C, [])]),
    "the first list is absent": (Cursor("next"), [{"next": "c"}, *pages(ROWS)]),
    "a numbered page in the middle is null": (Pages(), pages(A, None, B + C, None)),
    "the cursor's header is the text null": (
        HEADER,
        [(200, {"data": A}, {"X-Resume": "b"}), (200, {"data": B + C}, {"X-Resume": "null"}), (500, "")],
    ),
    "paging.count is the page's size": (Offset(), pages(ROWS, [], paging={"count": 100})),
    "count is the size that was asked for": (Offset(size=100), pages(ROWS, [], count=100)),
    "a named total is a lower bound": (Offset(total="n"), pages(A, B, C, [], n={"value": 10, "relation": "gte"})),
    "the total beside a cursor is money": (Cursor("next", total=False), pages(ROWS, total=9000)),
    "a page in the middle is empty": (Cursor("next"), cursors((A, "b"), ([], "c"), (B + C, ""))),
    "an empty page has more": (Pages(), [*pages(A, [], has_more=True), *pages(B + C, has_more=False)]),
    "one cursor serves all pages": (Cursor("next"), cursors((A, "s"), (B, "s"), (C, "s"), ([], "s"))),
    "the cursor is 0": (Cursor("next"), cursors((A, 0), (B + C, None))),
    "the page after the last is a 404": (Pages(), [*pages(A, B, C, count=25), (404, "")]),
    "the page after the last is a 204": (Pages(), [*pages(A, B, C), (204, "")]),
    "the page after the last has null": (Pages(), pages(A, B, C, None, total=25)),
    "the caller names the status after the last": (Pages(end_on=404), [*pages(A, B, C), (404, "")]),
    "the page after the last is the first": (Pages(), pages(A, B, C, A, total=25)),
    "the total counts one page": (Pages(), [{"data": page, "total": len(page)} for page in (A, B, C, [])]),
    "a named total saves the last request": (Offset(total="n"), [*pages(A, B, C, n=25), (500, "")]),
    "the total is a sum of money": (Pages(total=False), pages(A, B, C, [], total=9000)),
    "a Link header needs no paginator": (None, [(200, {"data": A}, {"Link": "<?p=2>; rel=next"}), *pages(B + C)]),
    "a key holds a dot": (NextUrl("@odata.nextLink"), [{"data": A, "@odata.nextLink": "?p=2"}, *pages(B + C)]),
    "nothing is said of more": (None, pages(ROWS, next=None, total=25, offset=0, page=1, next_update="soon")),
    "the last page is counted and empty": (Pages(total=False), pages(ROWS, [], total_pages=2)),
    "an error object says ok": (None, pages(ROWS, error={"code": "ok", "message": "", "log_id": "7"})),
    "the caller wants one page": (False, pages(ROWS, next="b")),
}


@pytest.mark.parametrize(("paginator", "replies"), WHOLE.values(), ids=WHOLE)
def test_each_row_arrives_once_when(serve, paginator, replies):
    assert fetch(serve(*replies), paginator) == ROWS


def test_equal_pages_are_kept_on_the_callers_word(serve):
    assert fetch(serve(*pages(A, A, A[5:], [])), Pages(on_repeat="keep")) == A + A + A[5:]


def test_a_total_does_not_bind_a_caller_who_starts_at_a_cursor(serve):
    assert fetch(serve(*pages(C, total=25)), Cursor("next"), params={"cursor": "c"}) == C


BROKEN = {
    "cursors go in a circle": (Cursor("next"), cursors((A, "b"), (B, "a"), (A, "b")), "never end"),
    "the cursor is ignored": (Cursor("next", "wrong"), cursors((A, "b")), "never end"),
    "the page number is ignored": (Pages("wrong"), pages(A, total=25), "never end"),
    "the page number is ignored on a full page": (Pages("wrong", size=10), pages(A), "never end"),
    "an offset can't move on": (Offset(), pages(A, [], has_more=True), "says there is more"),
    "the field is mistyped": (Cursor("nxt"), cursors((A, "b")), "next is 'b'"),
    "has_more is true without a cursor": (Cursor("next"), cursors((A, "b")) + pages(B, has_more=True), "has_more"),
    "the server stops short of its total": (Offset(), pages(A, B, [], total=25), "20 of 25"),
    "a page in the middle is a 404": (Pages(), [*pages(A, total=25), (404, "")], "404"),
    "the offset is ignored": (Offset(), pages(A), "repeats rows"),
    "the offset is ignored beside a null cursor": (Offset(), pages(A, count=10, next_cursor=None), "repeats rows"),
    "the last page repeats": (Pages(), pages(A, B, C), "on_repeat='end'"),
    "pages 0 and 1 are the same": (Pages(start=0), pages(A, A, B, C, []), "repeats rows"),
    "two pages in the middle are equal": (Cursor("next"), cursors((A, "b"), (B, "c"), (B, "d"), (C, None)), "repeats"),
    "the last page equals the tail of the one before": (Offset(), pages(A, A[5:], []), "repeats rows"),
    "a repeat comes before the total": (Pages(on_repeat="end"), pages(A, B, total=25), "20 of 25"),
    "the field is mistyped beside a number": (Cursor("cursr"), pages(A, cursor=10), "cursor is 10"),
    "an unusual field is mistyped": (Cursor("x.resum"), pages(A, x={"resume": 10}), "resume is 10"),
    "the links stop short of the total": (
        None,
        [(200, {"data": A, "total_count": 25}, {"Link": "<?p=2>; rel=next"}), *pages(B, total_count=25)],
        "20 of 25",
    ),
    "the total is an object": (Offset(), pages(A, [], total={"value": 25}), "10 of 25"),
    "the links stop short of the page count": (NextUrl(), [*cursors((A, "?p=2")), *pages(B, total_pages=3)], "pages"),
    "the results are incomplete": (None, pages(A, incomplete_results=True), "incomplete_results is true"),
    "the search timed out": (None, pages(A, timed_out=True), "timed_out is true"),
    "backwards paging is refused": (BEFORE, [backwards(A, "a", True, False), (400, "")], "400"),
    "a 500 follows has_more false": (Cursor("next"), [*pages(A, next="b", has_more=False), (500, "")], "500"),
    "no page has the list": (Cursor("next"), [{"next": "b"}, {}], "no records"),
    "a message takes the place of a page": (Cursor("next"), [*cursors((A, "b")), {"Hint": "Wait a bit."}], "Hint"),
    "text takes the place of a page": (Cursor("next"), [*cursors((A, "b")), (200, '"busy"')], "no records"),
    "an error takes the place of the list": (Pages(), pages(A, {"error": "busy"}), "reports an error"),
    "the code changes": (Pages(), [*pages(A, code=0), *pages([], code=7)], "code is 7"),
    "the message changes": (Pages(), [*pages(A, msg="ok"), *pages(None, msg="Später")], "msg"),
    "a cursor is taken for a URL": (NextUrl("next"), cursors((A, "b")), "use Cursor"),
    "a promised page has no list": (Cursor("next"), [*pages(A, next="b", has_more=True), {}], "the page before"),
    "a promised page's parent is null": (Pages(more="go"), [*pages(A, go=True), {"data": None}], "the page before"),
    "pages are numbered from 0": (Pages(), pages(B, C, [], total_pages=3), "start=0"),
    "a page comes before page 1": (Pages(), pages(B, C, [], has_previous=True), "start=0"),
    "Algolia's pages are numbered from 0": (Pages(), pages(B, C, [], nbHits=25), "15 of 25"),
    "rows are numbered from 1": (Offset(), pages(A, ROWS[9:19], ROWS[19:], []), "start=1"),
    "an invoice has a total": (None, pages(A, total=1999), "total is 1999"),
    "a named total is missing": (Pages(total="n"), pages(A), "total='n'"),
}


@pytest.mark.parametrize(("paginator", "replies", "message"), BROKEN.values(), ids=BROKEN)
def test_paging_fails_rather_than_lose_rows_when(serve, paginator, replies, message):
    with pytest.raises(ApiError, match=message):
        fetch(serve(*replies), paginator)


@pytest.mark.parametrize("rows", [lambda number: [{"id": number}], lambda number: []], ids=["new rows", "no rows"])
def test_endless_paging_is_an_error(serve, rows):
    server = serve(lambda call: {"data": rows(call.number), "next": call.number})
    with pytest.raises(ApiError, match="raise max_pages"):
        fetch(server, Cursor("next"), max_pages=20)
    assert len(server.calls) == 20


@pytest.mark.parametrize(
    ("fields", "headers"),
    [
        ({"next": "b"}, {}),
        ({"has_more": True}, {}),
        ({"nextPageToken": "b"}, {}),
        ({"@odata.nextLink": "/orders?skip=10"}, {}),
        ({"links": {"next": {"href": "/orders?page=2"}}}, {}),
        ({"paging": {"cursors": {"after": "b"}}}, {}),
        ({"meta": {"pagination": {"total_pages": 3}}}, {}),
        ({"response_metadata": {"next_cursor": "b"}}, {}),
        ({"count": 10, "total": 25}, {}),
        ({"last": False}, {}),
        ({"done": False, "nextRecordsUrl": "/query/2"}, {}),
        ({"LastEvaluatedKey": {"id": 9}}, {}),
        ({"offset": "itrA/recB"}, {}),
        ({"truncated": True}, {}),
        ({}, {"X-Total-Count": 25}),
        ({}, {"X-Next-Page": 2}),
        ({"result_info": {"count": 10, "total_count": 25}}, {}),
        ({}, {"Sforce-Locator": "MTAw"}),
        ({}, {"x-ms-continuation": "b"}),
        ({}, {"Content-Range": "0-9/25"}),
    ],
    ids=str,
)
def test_a_first_page_is_never_taken_for_the_whole(serve, fields, headers):
    rows = serve((200, {"data": A, **fields}, headers)).api().rows("/orders", select="data")
    with pytest.raises(ApiError, match="Pass paginate="):
        next(rows)


@pytest.mark.parametrize(("path", "params"), [("/orders", {"page": 2}), ("/orders?page=2", {})])
def test_paging_starts_where_the_caller_says(serve, path, params):
    server = serve(*pages(B, C, [], total=25))
    assert list(server.api().rows(path, params, paginate=Pages())) == B + C
    assert [call.target for call in server.calls] == [f"/orders?page={page}" for page in (2, 3, 4)]


def test_a_repeat_is_noticed_though_the_caller_changes_the_rows(serve):
    rows = serve(*pages(A, B, C)).api().rows("/orders", paginate=Pages(on_repeat="end"))
    assert [row.pop("id") for row in rows] == list(range(25))


def test_a_named_status_skips_the_task(serve):
    with pytest.raises(TaskExit) as stop:
        fetch(serve((404, "")), skip_on=404)
    assert (stop.value.status, stop.value.note) == ("skipped", "/orders answered 404 Not Found")


@pytest.mark.parametrize("replies", [[(500, "")], [(410, "")], [*cursors((A, "b")), (404, "")]])
def test_other_statuses_and_later_pages_still_fail(serve, replies):
    with pytest.raises(ApiError, match="answered"):
        fetch(serve(*replies), Cursor("next"), skip_on=[404])


@pytest.mark.parametrize("options", [{"paginate": "next"}, {"skip_on": "404"}, {"format": "xml"}], ids=str)
def test_a_wrong_option_is_named_before_anything_is_sent(serve, options):
    server = serve([])
    with pytest.raises(NbflowError, match=next(iter(options))):
        fetch(server, **options)
    assert not server.calls


def test_a_filter_below_a_dotted_path_does_not_disturb_the_count(serve):
    server = serve(lambda call: {"hits": {"hits": ROWS[int(call.query["offset"]) :][:10]}})
    assert fetch(server, Offset(), select="hits.hits[?id > `21`]") == ROWS[22:]


def test_a_null_node_is_left_out_only_by_a_filter(serve):
    server = serve({"edges": [{"node": A[0]}, {"node": None}, {"node": A[1]}]})
    with pytest.raises(ApiError, match="in 1 of its entries"):
        fetch(server, select="edges[].node")
    assert fetch(server, select="edges[?node].node") == A[:2]


def numbered(*rows, first=1, zero=None):
    """A server that gives no counts. `zero` is its reply for page 0."""

    def script(call):
        number = int(call.query["page"])
        return {"data": dict(enumerate(rows, first)).get(number, [])} if number or zero is None else zero

    return script


@pytest.mark.parametrize("rows", [(A, B, C), (A,)])
def test_pages_numbered_from_zero_are_noticed_without_any_count(serve, rows):
    server = serve(numbered(*rows, first=0))
    with pytest.raises(ApiError, match="start=0"):
        fetch(server, Pages())
    assert fetch(server, Pages(start=0)) == ROWS[: sum(map(len, rows))]
    assert fetch(server, Pages(start=1)) == ROWS[10 : sum(map(len, rows))]


@pytest.mark.parametrize("zero", [*pages([], A, C, ROWS), (400, "no"), (500, "no"), (200, "<html>"), b""])
def test_a_server_that_counts_from_one_is_asked_for_page_zero_in_one_query_only(serve, zero):
    server = serve(numbered(A, B, C, zero=zero))
    assert fetch(server, Pages()) == ROWS
    server.calls.clear()
    assert fetch(server, Pages()) == ROWS
    assert [call.query["page"] for call in server.calls] == ["1", "2", "3", "4"]


def test_a_first_page_that_differs_each_time_is_not_taken_for_page_zero(serve):
    server = serve(lambda call: {"data": [{"now": call.number}] if int(call.query["page"]) < 2 else []})
    assert fetch(server, Pages()) == [{"now": 1}]


@pytest.mark.parametrize("paginator", [Pages, Offset])
@pytest.mark.parametrize(("later", "message"), [(ROWS[1:], "skipped"), ([{"id": -1}, *ROWS], "repeats|last row")])
def test_rows_that_shift_between_pages_are_an_error(serve, paginator, later, message):
    def script(call):
        rows, start = later if call.number > 1 else ROWS, (call.number - 1) * 10
        return {"data": rows[start : start + 10], "total": len(rows)}

    with pytest.raises(ApiError, match=message):
        fetch(serve(script), paginator())


def test_rows_added_at_the_end_while_paging_are_fine(serve):
    assert fetch(serve(*pages(A, total=20), *pages(B, C, [], total=25)), Pages()) == ROWS
