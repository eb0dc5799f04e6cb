"""Date tokens: `${yyyy-mm-dd-1}` is the day before the run's logical date."""

import re
from datetime import datetime, timedelta

from nbflow.model.errors import NbflowError

_FIELDS = {"yyyy": "%Y", "yy": "%y", "mm": "%m", "dd": "%d", "hh": "%H", "mi": "%M", "ss": "%S"}
_FIELD = "|".join(_FIELDS)
_TOKEN = re.compile(rf"((?:{_FIELD})(?:[-/:._ T]?(?:{_FIELD}))*)(?:\s*([+-])\s*(\d{{1,6}}))?")
# Wider than a valid token, so that a typo is an error while `${HOME}` stays text.
_MEANT_AS_TOKEN = re.compile(r"yy|(?:mm|dd|hh|mi|ss)[ymdhis]*(?![a-z_])", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\$(\$?)\{([^{}]*)\}")
_AIRFLOW_MACRO = re.compile(
    r"\{\{\s*((?:(?:prev|next|yesterday|tomorrow)_)?(?:ds|ts)(?:_nodash)?|(?:execution|logical)_date"
    r"|data_interval_(?:start|end)|macros\.ds_\w+)\b[^{}]{0,200}\}\}"
)
_TOKEN_FOR_MACRO = {
    "ds_nodash": "${yyyymmdd}",
    "yesterday_ds": "${yyyy-mm-dd-1}",
    "tomorrow_ds": "${yyyy-mm-dd+1}",
    "ts": "${yyyy-mm-ddThh:mi:ss}",
    "ts_nodash": "${yyyymmddThhmiss}",
}


def refuse_airflow_macro(text: str, *, whole: bool) -> None:
    """Raises NbflowError for a date macro of Airflow's in the text, or with `whole`, if the text is just that."""
    if match := _AIRFLOW_MACRO.fullmatch(text) if whole else _AIRFLOW_MACRO.search(text):
        token = _TOKEN_FOR_MACRO.get(match[1], "${yyyy-mm-dd}")
        raise NbflowError(
            f"{match[0]} is an Airflow macro, which nbflow doesn't fill in. Use a date token, like {token}."
        )


def is_token(body: str) -> bool:
    """Whether the text between `${` and `}` is meant as a date token, valid or not."""
    return bool(_MEANT_AS_TOKEN.match(body) or _TOKEN.fullmatch(body))


def render(body: str, moment: datetime) -> str:
    """One token's text. An offset counts days, or months or years when the token shows nothing finer."""
    match = _TOKEN.fullmatch(body)
    if not match:
        raise NbflowError(
            f"${{{body}}} is not a date token. Combine {' '.join(_FIELDS)} with an optional offset,"
            " like ${yyyy-mm-dd-1}."
        )
    pattern, offset = match[1], int(match[2] + match[3]) if match[2] else 0
    fields = set(re.findall(_FIELD, pattern))
    try:
        if fields <= {"yyyy", "yy", "mm"}:
            year, month = divmod(moment.year * 12 + moment.month - 1 + offset * (1 if "mm" in fields else 12), 12)
            moment = datetime(year, month + 1, 1)
        else:
            moment += timedelta(days=offset)
    except (OverflowError, ValueError):
        raise NbflowError(f"${{{body}}} lies outside the calendar.") from None
    return re.sub(_FIELD, lambda field: moment.strftime(_FIELDS[field[0]]), pattern)


def tokens(text: str) -> list[str]:
    """The date tokens that `expand` would fill in."""
    return [match[0] for match in _PLACEHOLDER.finditer(text) if is_token(match[2]) and not match[1]]


def expand(text: str, moment: datetime) -> str:
    """Fill in the date tokens. `$${yyyy}` stands for the text `${yyyy}`; all else is left alone."""

    def fill(match: re.Match[str]) -> str:
        if not is_token(match[2]):
            return match[0]
        return match[0][1:] if match[1] else render(match[2], moment)

    return _PLACEHOLDER.sub(fill, text)
