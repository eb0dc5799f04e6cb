"""Paging against a model server with generated quirks: every row arrives once, or there is an error."""

from dataclasses import dataclass

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nbflow import ApiError, Cursor, LinkHeader, NextUrl, Offset, Pages

PAGINATORS = {
    "page": Pages(),
    "offset": Offset(),
    "cursor": Cursor("resume"),
    "last id": Cursor("data[-1].position"),
    "header": Cursor("X-Resume", header=True),
    "url": NextUrl("onward"),
    "link": LinkHeader(),
}
ERRORS = [
    {"success": False, "data": []},
    {"errcode": 45009, "data": []},
    {"code": 50001, "msg": "system busy", "data": None},
    {"status": "error", "data": []},
    {"error": {"message": "later"}},
    {"message": "You have used up this minute"},
    {"data": [], "timed_out": True},
    (503, ""),
]
# Fields that look like paging or errors, and say nothing.
NOISE = [{"next_cursor": None}, {"has_more": False}, {"paging": {"count": 7}}, {"code": 0, "error": None}, {}]


@dataclass
class Server:
    style: str
    rows: list
    size: int
    total: str | None  # how it states the number of rows
    flag: bool  # it has a truthful has_more
    noise: dict
    empty: str  # how it writes a page with no rows
    past_end: str
    trailing_cursor: bool  # the last page has a cursor too
    ignores_position: bool
    stops_at: int | None  # it serves no row beyond this one
    errors: dict  # a request's number -> the error that answers it
    requests: int = 0

    @property
    def is_well_behaved(self):
        ends_clearly = self.past_end == "empty" or (
            self.style not in ("page", "offset", "last id") and not self.trailing_cursor
        )
        distinct = len({str(row) for row in self.rows}) == len(self.rows)
        starts_clearly = self.rows or self.empty == "list"
        return ends_clearly and distinct and starts_clearly and not self.ignores_position and self.stops_at is None

    def __call__(self, call):
        self.requests += 1
        if self.requests in self.errors:
            return self.errors[self.requests]
        start = 0 if self.ignores_position else self._start(call.query)
        served = self.rows[: self.stops_at]
        if start >= len(served) and start:
            if self.past_end == "404":
                return 404, ""
            last_page = max(0, len(served) - 1) // self.size * self.size
            start = {"empty": start, "first": 0, "last": last_page, "clamp": max(0, len(served) - self.size)}[
                self.past_end
            ]
        return self._page(served[start : start + self.size], start, len(served))

    def _start(self, query):
        if self.style == "page":
            return (int(query["page"]) - 1) * self.size
        return int(query.get("offset") or query.get("cursor") or 0)

    def _page(self, rows, start, served):
        end = start + len(rows)
        document, headers = dict(self.noise), {}
        if rows or self.empty != "absent":
            document["data"] = rows or {"list": [], "null": None}[self.empty]
        cursor = end if end < served or (rows and self.trailing_cursor) else None
        link = cursor and f"/?cursor={cursor}"
        if self.style == "cursor":
            document["resume"] = cursor
        elif self.style == "url":
            document["onward"] = link
        elif self.style == "header":
            headers["X-Resume"] = cursor or "null"
        elif self.style == "link" and link:
            headers["Link"] = f'<{link}>; rel="next"'
        if self.flag:
            document["has_more"] = min(end, served) < len(self.rows)
        if self.total == "header":
            headers["X-Total-Count"] = len(self.rows)
        elif self.total:
            document["total"] = {"value": len(self.rows)} if self.total == "object" else len(self.rows)
        return 200, document, headers


@st.composite
def servers(draw):
    def rarely(strategy, usually):
        return draw(strategy) if draw(st.integers(0, 4)) == 4 else usually

    style = draw(st.sampled_from(list(PAGINATORS)))
    count = draw(st.integers(0, 12))
    rows = [{"position": number + 1} for number in range(count)]
    if style != "last id":
        rows = rarely(st.lists(st.sampled_from([{"n": 1}, {"n": 21}]), max_size=12), rows)
    total = draw(st.sampled_from([None, "number", "object", "header"]))
    flag = draw(st.booleans())
    ignores_position = rarely(st.just(True), False)
    noise = draw(st.sampled_from(NOISE))
    if "has_more" in noise and (ignores_position or {"n": 1} in rows or {"n": 21} in rows):
        noise = {}  # a server that denies having more, and then repeats itself, looks like one that has no more
    return Server(
        style=style,
        rows=rows,
        size=draw(st.integers(1, 5)),
        total=total,
        flag=flag,
        noise=noise,
        empty=draw(st.sampled_from(["list", "null", "absent"])),
        past_end=draw(st.sampled_from(["empty", "empty", "404", "first", "last", "clamp"])),
        trailing_cursor=draw(st.booleans()),
        ignores_position=ignores_position,
        stops_at=rarely(st.integers(1, 12), None) if total or flag else None,  # otherwise nobody could tell
        errors=draw(st.dictionaries(st.integers(2, 8), st.sampled_from(ERRORS), max_size=2)),
    )


def as_dicts(rows):
    return list(rows)


def as_json_pages(rows):
    return [msgspec.json.decode(msgspec.json.encode(record)) for page in rows.json_pages() for record in page]


@pytest.mark.parametrize("read", [as_dicts, as_json_pages])
def test_every_row_arrives_once_or_there_is_an_error(serve, read):
    http = serve([])

    @settings(max_examples=400, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
    @given(servers())
    def check(server):
        http.script = server
        try:
            with http.api(retry_delay=0) as api:
                rows = read(api.rows("/", select="data", paginate=PAGINATORS[server.style], max_pages=50))
        except ApiError:
            assert not server.is_well_behaved
        else:
            assert rows == server.rows

    check()
