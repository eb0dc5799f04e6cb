"""Recognises the common ways in which a reply with status 200 reports an error."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from nbflow.in_notebook.http.hints import as_flag, is_section, plain_name
from nbflow.in_notebook.http.page import Page

_WRAPPER_KEYS = ("data", "results", "result", "items", "records", "rows", "value", "list", "hits", "response")
_IDENTITY_KEYS = {"id", "uuid", "name", "title", "slug"}
_STATUS_SECTIONS = ("meta", "metadata", "status", "header", "head", "responseheader", "baseresp", "shards")

_SUCCESS_FLAGS = ("success", "ok", "succeeded", "successful", "issuccess")
_INCOMPLETE_FLAGS = ("incompleteresults", "timedout", "partialresults", "ispartial", "incompletesearch")
_ERRORS = ("error", "err", "errors", "haserror", "haserrors", "iserror", "exception", "fault")
_ERROR_CODES = ("errcode", "errorcode", "errno", "errorno")
_STATUSES = ("code", "status", "statuscode", "stat", "ret", "retcode", "returncode", "resultcode", "result")
_MESSAGES = (
    *("message", "msg", "errmsg", "errormsg", "errormessage", "errordescription", "retmsg", "statusmsg"),
    *("statusmessage", "detail", "reason", "note", "information"),
)

_NO_ERROR = re.compile(r"\W*(0*|ok|none|null|false|done|fine|good|no[ _]?errors?|no .* found)\W*", re.IGNORECASE)
# Text that reports success, or that there are no rows, which is no error either.
_REASSURING = re.compile(
    r"(?<!un)(?<!not )succe(ss|ed)|\b(no|zero)[ _](more|data|result|record|rows|items|content|match)"
    r"|成功|无数据|没有数据|暂无|没有更多",
    re.IGNORECASE,
)
_ALARMING = re.compile(
    r"^error|error$|error occurred|fail|exceed|denied|invalid|unauthori|forbidden|expired|time[d ]*out|try again|retry"
    r"|busy|unavailable|too many|rate.?limit|over.query.limit|quota|throttl|maintenance|^(nok|ko)$"
    r"|失败|错误|异常|频繁|繁忙|超限",
    re.IGNORECASE,
)
_SUCCESS_CODES = (1, 100, 1000, 2000, 10000, 20000, 100000, 200000)  # beside 0 and HTTP's own


def incomplete(page: Page) -> str | None:
    """Returns the field by which the server admits that it left rows out."""
    for name, value in _status_fields(page).items():
        if plain_name(name) in _INCOMPLETE_FLAGS and value is True:
            return f"{name} is true"
    shards = page.envelope.get("_shards")
    if isinstance(shards, dict) and shards.get("failed"):
        return f"_shards.failed is {shards['failed']!r}"
    return None


def reported_error(page: Page, previous: Page | None, params: Mapping[str, Any]) -> str | None:
    """Returns the field that reports an error. `previous` is the last page with rows, and `params` were sent."""
    fields = _status_fields(page)
    earlier = _status_fields(previous, of_records=True) if previous else {}
    if not page.size:
        # A record that holds the list says nothing about the request, unless it names an error or has just changed.
        for name, value in _status_fields(page, of_records=True).items():
            if value != earlier.get(name) and (previous or plain_name(name) in (*_ERRORS, *_ERROR_CODES)):
                fields[name] = value
    elif previous and page.is_one_object and not previous.is_one_object:
        fields |= page.records[0]  # it stands where a list stood
    texts = [value for name, value in fields.items() if plain_name(name) in _MESSAGES and isinstance(value, str)]
    message = next(filter(None, texts), "")
    for name, value in fields.items():
        if name in params and str(params[name]).lower() == str(value).lower():
            continue  # the server repeats a filter, such as status=failed
        if _is_error(plain_name(name), value):
            return _describe(name, value)
        if value == earlier.get(name) or (message and _is_harmless(message)):
            continue
        if plain_name(name) in _STATUSES and _is_bad_status(value, earlier.get(name), message, page.size > 0):
            return _describe(name, value)
        if not page.size and _explains_no_rows(plain_name(name), value):
            return _describe(name, value)
    if page.lacks_list and previous:
        return _new_text(page, previous)
    return None


def _is_error(name: str, value: Any) -> bool:
    """Whether a field reports an error even beside rows."""
    if name in _SUCCESS_FLAGS:
        return isinstance(value, bool | str) and as_flag(value) is False
    if name in _ERRORS:
        return _holds_error(value)
    if name in _ERROR_CODES:
        code = _as_code(value)
        return _holds_error(value) if code is None else code != 0 and not 200 <= code < 300
    return name in _STATUSES and isinstance(value, str) and value.lower() in ("error", "err", "notok")


def _holds_error(value: Any) -> bool:
    if isinstance(value, str):
        return not _is_harmless(value)
    if isinstance(value, dict):
        codes = [inner for name, inner in value.items() if plain_name(name) in (*_STATUSES, *_ERROR_CODES)]
        fine = codes and all(_as_code(code) in (0, 200) or str(code).lower() in ("ok", "success") for code in codes)
        return any(value.values()) and not fine
    return value is True or (isinstance(value, list) and bool(value))


def _is_bad_status(value: Any, earlier: Any, message: str, has_rows: bool) -> bool:
    """Whether a field like `code` or `status`, which may also be ordinary data, is better read as a failure."""
    code = _as_code(value)
    if code is None:
        failed = value is False or (isinstance(value, str) and _is_alarming(value))
        return failed and (not has_rows or earlier is not None or _is_alarming(message))
    if 200 <= code < 300:
        return False
    if _as_code(earlier) in (0, 200):
        return True
    if _is_alarming(message):
        return code != 0
    if has_rows or code == 0:
        return not has_rows and _as_code(earlier) == 1
    if message or _as_code(earlier) in _SUCCESS_CODES:
        return True
    return isinstance(value, int) and (code < 0 or code >= 400) and code not in _SUCCESS_CODES


def _explains_no_rows(name: str, value: Any) -> bool:
    """Whether a field that would be harmless beside rows gives an error as the reason for an empty page."""
    if name in _SUCCESS_FLAGS:
        return _as_code(value) == 0
    if name in _ERRORS:
        return bool(_as_code(value))
    return name in _MESSAGES and isinstance(value, str) and _is_alarming(value)


def _is_alarming(text: str) -> bool:
    return bool(_ALARMING.search(text)) and not _NO_ERROR.fullmatch(text)


def _is_harmless(text: str) -> bool:
    return bool(_NO_ERROR.fullmatch(text) or _REASSURING.search(text)) and not _is_alarming(text)


def _new_text(page: Page, previous: Page) -> str | None:
    """Finds the error in a reply with no list of records: a message that the pages with rows lack."""
    for name, value in page.envelope.items():
        if value == previous.envelope.get(name) or not _holds_error(value):
            continue
        is_new = name not in previous.envelope
        if isinstance(value, str):
            if plain_name(name) in _MESSAGES or (is_new and (" " in value or _is_alarming(value))):
                return _describe(name, value)
        elif is_new and isinstance(value, dict | list) and not is_section(name):
            return _describe(name, value)
    return None


def _status_fields(page: Page, of_records: bool = False) -> dict[str, Any]:
    """Returns the fields about the request. `of_records` adds those of a record that happens to hold the list."""
    fields: dict[str, Any] = {}
    for level, key in _levels(page):
        is_record = not page.lacks_list and key not in _WRAPPER_KEYS and _IDENTITY_KEYS & level.keys()
        if is_record and not of_records:
            continue
        for name, value in level.items():
            if isinstance(value, dict) and name != key and plain_name(name) in _STATUS_SECTIONS:
                fields = value | fields
            elif name != key:
                fields.setdefault(name, value)
    return fields


def _levels(page: Page) -> Iterator[tuple[dict[str, Any], str]]:
    """Yields each object on the way to the records, with the key that leads on."""
    level: Any = page.envelope
    for key in page.path:
        if not isinstance(level, dict):
            return
        yield level, key
        level = level.get(key)


def _as_code(value: Any) -> int | None:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value):
        return int(value)
    return value if type(value) is int else None


def _describe(name: str, value: Any) -> str:
    # Text is left to the excerpt of the reply, which is masked.
    return f"{name} is {str(value).lower()}" if isinstance(value, int) else f"see {name!r}"
