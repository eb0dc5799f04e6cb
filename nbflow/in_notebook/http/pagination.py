"""Decides when paging ends, and checks that it ended with every row, once."""

import re
from collections.abc import Callable
from typing import Any

from nbflow.in_notebook.http.errors import ApiError, reply_error
from nbflow.in_notebook.http.hints import Hint, HintRole, as_count, as_flag
from nbflow.in_notebook.http.page import Page
from nbflow.in_notebook.http.paginators import Counting, Cursor, LinkHeader, Offset, Pages, Paginator, Query
from nbflow.model.errors import closest

_NO_SUCH_PAGE = (400, 404, 410, 416, 422)
_EMPTY_PAGES_PAST_THE_END = 3

_numbered_from_one: set[tuple[str, str]] = set()
"""The URLs, without ids and dates in their paths, that this process found to have no page 0, with their parameter."""


class Pagination:
    """One pass over the pages of a query. `query` is the next request to send, or None at the end.

    The paginator alone decides whether there is a next request. A hint that the last page has come never holds that
    request back: it only explains an answer to it that has no new rows, which would otherwise be an error.
    """

    def __init__(self, paginator: Paginator | None, query: Query, max_pages: int) -> None:
        self._chosen = paginator is not None
        self._paginator = paginator or LinkHeader()
        self._max_pages = max_pages
        self._first = self._paginator.first(query)
        self.query: Query | None = self._first
        self._given = query
        self._first_page: Page | None = None  # kept only for `check_page_zero`
        self.pages = 0
        self.last_with_rows: Page | None = None
        self._rows = 0  # as the server counts them
        self._records = 0  # as `select` gives them
        self._empty_pages = 0  # since the last rows
        self._saw_list = False
        self._previous_text = b""
        self._seen: set[int] = set()
        self._total: int | None = None
        # A caller who starts in the middle, or distrusts the server's count, can't be held to that count.
        self._counts_apply = self._paginator.total is not False and self._paginator.starts_at_first_page(self._first)
        self._said_last = False  # the latest page said that it is the last
        self._said_more = False  # the latest flag, such as `has_more`, was true
        self._may_be_last = False  # the latest page seems the last, on evidence that is too weak to drop a repeat
        self._announced: set[HintRole] = set()  # hints that have foretold a page, and so are in use at this server
        self._flags_wrong = False  # rows came after a page whose flag said that there were no more

    def ends_at_status(self, status: int) -> bool:
        """Whether an error status is the server's answer to a request for the page after the last."""
        if not self.pages or self._rows_are_missing():
            return False
        return status == self._paginator.end_on or (status in _NO_SUCH_PAGE and self._may_be_last)

    def advice_on_status(self, status: int) -> str:
        if self._said_last:
            return " The page before said that it was the last. To end there, pass the paginator more= or total=."
        if isinstance(self._paginator, Counting) and status in _NO_SUCH_PAGE and not self._rows_are_missing():
            return f" If that is its answer to a page after the last, pass the paginator end_on={status}."
        return ""

    def take(self, page: Page) -> bool:
        """Moves on to the next request. Returns False if the page only repeats rows, and is to be dropped."""
        sent = self.query
        assert sent
        self.pages += 1
        if page.size and self._paginator.on_repeat != "keep" and self._repeats(page):
            if self._rows_are_missing() or not (self._said_last or self._paginator.on_repeat == "end"):
                raise self._repeat_error(page)
            self.query = None
            return False
        self._check_overlap(page)
        self._check_first_page(page)
        total_before, earlier = self._total, self.last_with_rows
        self._count(page)
        self._check_shift(page, earlier, total_before)
        self.query = self._next_query(sent, page)
        self._note_hints(page)
        if page.lacks_list and not self._saw_list and not self._may_lack_list(page):
            raise page.no_records_error()
        if self.query is None:
            self._check_end(page)
        elif self.pages >= self._max_pages and not (page.size and self._rows_are_missing()):
            raise reply_error(
                page.response, f"still has a next page after {self.pages:,}. If that is right, raise max_pages."
            )
        return True

    def _repeats(self, page: Page) -> bool:
        text, previous = page.rows_text(), self._previous_text
        self._previous_text = text
        if hash(text) in self._seen:
            return True
        self._seen.add(hash(text))
        # A server that clamps a position past the end sends the last rows again, cut at another place.
        may_clamp = isinstance(self._paginator, Counting) or self._said_last
        return may_clamp and (_ends_with_rows(text, previous) or _ends_with_rows(previous, text))

    def _check_overlap(self, page: Page) -> None:
        """Raises if the second page begins a row too early, as it does at a server that counts rows from 1."""
        paginator, earlier = self._paginator, self.last_with_rows
        if not isinstance(paginator, Offset) or paginator.on_repeat == "keep" or paginator.position(self._first):
            return
        if self.pages == 2 and earlier and page.size and page.overlaps(earlier):
            raise reply_error(
                page.response,
                "begins with the last row of the page before. If the API counts rows from 1, pass the paginator"
                " start=1. If its rows really can be equal, pass on_repeat='keep'.",
            )

    def _check_shift(self, page: Page, earlier: Page | None, total_before: int | None) -> None:
        """Raises if the total shows that rows have moved from one numbered page to another since the last request."""
        if not (isinstance(self._paginator, Counting) and earlier and total_before and self._total):
            return
        if self._rows - page.size < total_before > self._total > page.size:
            problem = "so a row may have been skipped"
        elif self._total > total_before and page.shares_rows(earlier) and self._paginator.on_repeat != "keep":
            problem = "and repeats a row of the page before"
        else:
            return
        raise reply_error(
            page.response,
            f"counts {self._total:,} rows after {total_before:,}, {problem}. Try again, or ask for rows that no longer"
            " change. To take the pages as they come, pass the paginator total=False.",
        )

    def _check_first_page(self, page: Page) -> None:
        if self.pages == 1 and isinstance(self._paginator, Pages):
            self._first_page = page
        is_page_one = isinstance(self._paginator, Pages) and self._paginator.position(self._first) == 1
        if is_page_one and self.pages == 1 and self._counts_apply and page.hint(HintRole.EARLIER) is True:
            raise reply_error(
                page.response,
                f"says that a page comes before it ({page.hints[HintRole.EARLIER]}). If the API numbers its pages"
                " from 0, pass the paginator start=0. If it doesn't, pass total=False.",
            )

    def _count(self, page: Page) -> None:
        self._saw_list |= not page.lacks_list
        self._rows += page.size
        self._records += len(page.records)
        if page.size:
            if self.last_with_rows and self._more(self.last_with_rows) is False:
                self._flags_wrong = True
            self.last_with_rows, self._empty_pages = page, 0
        else:
            self._empty_pages += 1
        if not page.size and self.pages > 1:
            return  # past the end, some servers count 0
        if field := self._paginator.total:
            total = as_count(page.find(field))
            if total is None and self._total is None and page.response.status_code != 204:
                raise reply_error(page.response, f"has no number of rows at total={field!r}.")
        else:
            total = self._hinted_total(page)
        if total is not None and self._counts_apply:
            self._total = total

    def _hinted_total(self, page: Page) -> int | None:
        count = page.hint(HintRole.COUNT)
        # A `count` that is the page's size, or the size that was asked for, says nothing about the whole.
        if count is None or count <= page.size or str(count) in self._first.values():
            return as_count(page.hint(HintRole.TOTAL))
        return int(max(count, page.hint(HintRole.TOTAL) or 0))

    def _next_query(self, sent: Query, page: Page) -> Query | None:
        paginator = self._paginator
        if paginator.more and as_flag(page.find(paginator.more)) is False:
            return None
        if (
            paginator.total
            and self._total is not None
            and self._rows >= self._total
            and not _is_lower_bound(page, paginator.total)
        ):
            return None
        query = paginator.after(sent, page)
        if page.size:
            return query
        if isinstance(paginator, Pages) and self._may_be_gap(page):
            return paginator.advance(sent, page)
        # A cursor for changes never runs out, and may be new each time.
        if query == sent or (self._said_last and self._empty_pages >= _EMPTY_PAGES_PAST_THE_END):
            return None
        return query

    def _may_be_gap(self, page: Page) -> bool:
        """Whether rows may follow a numbered page that has none."""
        if self._more(page) or (self._counts_apply and (page.hint(HintRole.PAGES) or 0) > self.pages):
            return True
        if self._empty_pages > _EMPTY_PAGES_PAST_THE_END or not self._rows:
            return False
        return self._rows_are_missing() or (page.lacks_list and not self._said_last)

    def _note_hints(self, page: Page) -> None:
        more, has_next = self._more(page), bool(page.hint(HintRole.NEXT))
        if more is not None:
            self._said_more = more
        if more:
            self._announced.add(HintRole.MORE)
        if has_next:
            self._announced.add(HintRole.NEXT)
        if more or self._rows_are_missing():
            self._said_last = self._may_be_last = False
            return
        # Beside `hasPreviousPage: true`, a flag that was never true may be about the other direction.
        by_flag = more is False and (HintRole.MORE in self._announced or not page.hint(HintRole.EARLIER))
        by_link = not has_next and HintRole.NEXT in self._announced and bool(page.size)
        # On a first page that leads on, a total that equals its size is the count of that page.
        by_total = self._rows == self._total and not (self.pages == 1 and has_next)
        by_pages = self._counts_apply and self._page_count(page) == self.pages
        self._said_last = by_flag or by_link or by_total or by_pages or (self._said_last and not page.size)
        by_count = page.hint(HintRole.COUNT) == self._rows and HintRole.NEXT in page.hints and not has_next
        self._may_be_last = self._said_last or by_count or (isinstance(self._paginator, Pages) and not page.size)

    def _more(self, page: Page) -> bool | None:
        """What a flag such as `has_more` says, if there is one to believe."""
        if self._paginator.more:
            return as_flag(page.find(self._paginator.more))
        hint = self._flag(page)
        if hint is None:
            return None
        return not hint.value if hint is page.hints.get(HintRole.LAST) else bool(hint.value)

    def _flag(self, page: Page) -> Hint | None:
        if self._flags_wrong:
            return None
        if self._paginator.backwards:
            return page.hints[HintRole.EARLIER] if isinstance(page.hint(HintRole.EARLIER), bool) else None
        return page.hints.get(HintRole.LAST) or page.hints.get(HintRole.MORE)

    def _page_count(self, page: Page) -> int:
        hint = page.hints.get(HintRole.PAGES)
        # `page_count` is also a name for the rows of one page.
        if hint is None or ("count" in hint.name.lower() and hint.value == page.size):
            return 0
        return int(hint.value)

    def _rows_are_missing(self) -> bool:
        return self._total is not None and max(self._rows, self._records) < self._total

    def _may_lack_list(self, page: Page) -> bool:
        """Whether a reply with no list, before any list has come, means no rows rather than a wrong `select`."""
        if _holds_rows(page.envelope):
            return False
        return self.query is not None or 0 in (page.hint(HintRole.TOTAL), page.hint(HintRole.COUNT), self._total)

    def _check_end(self, page: Page) -> None:
        sign = self._sign_of_more(page)
        if not self._chosen and self.pages == 1 and (sign or self._rows_are_missing()):
            sign = sign or page.hints.get(HintRole.TOTAL) or page.hints.get(HintRole.COUNT)
            raise reply_error(
                page.response,
                f"says there is more ({sign}). Pass paginate= with Cursor, NextUrl,"
                " Pages or Offset, or paginate=False to take this page alone.",
            )
        if sign:
            raise reply_error(page.response, f"says there is more ({sign}), but {self._paginator} finds no next page.")
        if self._rows_are_missing():
            raise reply_error(
                page.response,
                f"ended the paging after {self._rows:,} of {self._total:,} rows. Check {self._paginator} against the"
                " API, or ask for less at a time. If that number is not a count of rows, pass it total=False.",
            )
        if page.lacks_list and self._said_more:
            raise reply_error(page.response, "has no list of records, though the page before said that there is more.")
        if self._skipped_page_zero():
            raise reply_error(
                page.response,
                "ended the paging with rows from one page fewer than the API counts. If it numbers its pages from 0,"
                " pass the paginator start=0. If its last page can be empty, pass total=False.",
            )

    def _skipped_page_zero(self) -> bool:
        paginator, last = self._paginator, self.last_with_rows
        if not (isinstance(paginator, Pages) and last and self._counts_apply and self._total is None):
            return False
        return paginator.position(self._first) == 1 and self._page_count(last) == self.pages - self._empty_pages + 1

    def check_page_zero(self, probe: Callable[[Query], Page | None]) -> None:
        """Call at the end. Raises if `Pages` began at 1 only by default, and page 0 has rows that no other page had.

        A server that counts from 1 answers with an error, no rows, or its first page, its last page or all rows.
        """
        paginator, first, last = self._paginator, self._first_page, self.last_with_rows
        if not (isinstance(paginator, Pages) and first and self._counts_apply and paginator.start is None):
            return
        counted = self._rows == self._total or (last and self._page_count(last) == self.pages - self._empty_pages)
        endpoint = re.sub(r"(?<=/)[\d-]+(?=/|\.\w+$|$)", "", self._first.url.partition("?")[0]), paginator.param
        if counted or endpoint in _numbered_from_one or self._given.get(paginator.param, paginator.where) is not None:
            return
        zero = probe(self._first.set(paginator.param, 0, paginator.where))
        if zero and zero.size and not (zero.shares_rows(first) or (last and zero.shares_rows(last))):
            # Page 0 may be page 1 after all, if that differs each time.
            if (again := probe(self._first)) and again.rows_text() == first.rows_text():
                raise reply_error(
                    zero.response,
                    "has rows that the pages from 1 on don't. If the API numbers its pages from 0, pass the paginator"
                    " start=0. If it doesn't, pass start=1.",
                )
        elif first.size or zero is None:
            _numbered_from_one.add(endpoint)

    def _sign_of_more(self, page: Page) -> Hint | None:
        """Returns the field, if any, by which the final page says that more pages follow."""
        paginator, more = self._paginator, self._more(page)
        if more:
            return Hint(paginator.more, True) if paginator.more else self._flag(page)
        if more is False or isinstance(paginator, Counting):
            return None
        if page.hint(HintRole.TRUNCATED):
            return page.hints[HintRole.TRUNCATED]
        if self._counts_apply and page.size and self._page_count(page) > self.pages:
            return page.hints[HintRole.PAGES]
        # After the first page the paginator has proved itself, and other cursors are no sign of a mistake.
        if self.pages > 1 or paginator.backwards:
            return None
        if page.hint(HintRole.NEXT):
            return page.hints[HintRole.NEXT]
        if HintRole.NEXT in page.hints or not page.size or self._rows == self._total:
            return None
        return self._unused_cursor(page)

    def _unused_cursor(self, page: Page) -> Hint | None:
        if isinstance(self._paginator, Cursor):
            fields = self._paginator.neighbours(page)
            name = self._paginator.field.rpartition(".")[2]
            if name in fields:
                return None
            for other, value in fields.items():
                if value and isinstance(value, str | int) and closest(name, [other]):
                    return Hint(other, value)
        offset = page.hint(HintRole.OFFSET)
        for role in (
            (HintRole.CURSOR, HintRole.OFFSET) if isinstance(offset, str) or offset == page.size else (HintRole.CURSOR,)
        ):
            if (
                page.hint(role) not in (None, "", "0", 0, -1, {}, [])
                and str(page.hint(role)) not in self._first.values()
            ):
                return page.hints[role]
        return None

    def _repeat_error(self, page: Page) -> ApiError:
        if self._rows_are_missing():
            problem = f"repeats rows after {self._rows:,} of {self._total:,}, so paging may never end."
            advice = ""
        else:
            problem = "repeats rows of an earlier page, so paging may never end."
            advice = " If the server repeats its last page when it has no more, pass on_repeat='end'."
        return reply_error(
            page.response,
            f"{problem} Check the names and the start of {self._paginator} against the API.{advice}"
            " If its pages really can be equal, pass on_repeat='keep'.",
        )


def _ends_with_rows(text: bytes, tail: bytes) -> bool:
    if not tail or len(tail) >= len(text) or not text.endswith(tail):
        return False
    return re.match(rb"[,\s]", text[-len(tail) - 1 :]) is not None


def _is_lower_bound(page: Page, field: str) -> bool:
    """Whether the total is only a minimum, as in Elasticsearch's `{"value": 10000, "relation": "gte"}`."""
    return "gte" in (page.find(f"{field}.relation"), page.find(f"{field.removesuffix('.value')}.relation"))


def _holds_rows(value: Any) -> bool:
    if isinstance(value, dict):
        return any(_holds_rows(inner) for inner in value.values())
    return isinstance(value, list) and bool(value)
