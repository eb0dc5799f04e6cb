"""Channel URLs as people write them: where they come from, and which parts are secret."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import unquote

from msgspec import Struct

from nbflow.model.masking import Secrets, is_secret_name
from nbflow.model.settings import Settings
from nbflow.project.folder import Project

COMMAND_LINE = "--notify"
REPORTS = "reports"

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_PARTS = re.compile(
    r"(?:(?P<scheme>[^:/]*)://)?(?:(?P<user>[^:/?]*)(?::(?P<password>[^/?]*))?@)?"
    r"(?P<host>[^/?]*)(?P<path>[^?]*)\??(?P<query>.*)",
    re.DOTALL,
)
_PASSWORD = re.compile(r":(?!//)[^/?]*(?=@)|(?<=[?&])pass(?:word)?=[^&]*")
_HAS_REAL_HOST = re.compile(r"(?:http|json|xml|form|mailto|workflow)s?", re.IGNORECASE)
_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{8,}|\S{20,}")
_KEYS = ("pass", "key", "sig", "signature", "auth", "authorization", "code")


class ChannelUrl(Struct, frozen=True):
    written: str
    origin: str  # where it was written
    report: str = ""  # the notebook that is mailed to it, if it belongs to a report

    @property
    def identity(self) -> str:
        """What stays the same when a password or a `${NAME}` changes, so that unsent messages follow the change."""
        return _PASSWORD.sub("", self.written.strip())

    def url(self, project: Project) -> str:
        return _VARIABLE.sub(lambda match: project.secret(match[1]).strip(), self.written).strip()


def channel_urls(settings: Settings, schedules: Iterable[str | None], given: Sequence[str] = ()) -> list[ChannelUrl]:
    """The URLs of the project, of these schedules, and those `given` on the command line."""
    found = [ChannelUrl(url, "notify.urls") for url in settings.notify.urls]
    for name in schedules:
        if name in settings.schedules:
            found += [ChannelUrl(url, f"schedules.{name}.notify") for url in settings.schedules[name].notify]
    return found + [ChannelUrl(url, COMMAND_LINE) for url in given]


def report_urls(settings: Settings, schedules: Iterable[str | None]) -> list[ChannelUrl]:
    """The URLs of the readers of the project's reports, and of these schedules'."""
    lists = {REPORTS: settings.reports}
    lists |= {
        f"schedules.{name}.reports": settings.schedules[name].reports
        for name in schedules
        if name in settings.schedules
    }
    return [
        ChannelUrl(url, origin, os.path.normpath(report.notebook))
        for origin, reports in lists.items()
        for report in reports
        for url in report.urls
    ]


def all_urls(settings: Settings, given: Sequence[str] = ()) -> list[ChannelUrl]:
    return channel_urls(settings, settings.schedules, given) + report_urls(settings, settings.schedules)


def conceal(found: Sequence[ChannelUrl], project: Project, secrets: Secrets) -> None:
    """Have the URLs masked, and also the tokens in them, which errors tend to show by themselves."""
    variables = project.variables() if found else {}
    for address in found:
        for name in _VARIABLE.findall(address.written):
            secrets.add(name, variables.get(name, ""))
        url = _VARIABLE.sub(lambda match: variables.get(match[1], ""), address.written).strip()
        secrets.add("notify", url)
        for token in tokens(url):
            secrets.add("notify", token)
            secrets.add("notify", unquote(token))


def tokens(url: str) -> Iterator[str]:
    """The URL's secret parts. Hosts, mail addresses and plain words are left out: results may well hold those."""
    parts = _PARTS.fullmatch(url)
    assert parts, "every part is optional"
    if parts["password"]:
        yield parts["password"]
    candidates = [parts["user"] or "", *parts["path"].split("/")]
    if not _HAS_REAL_HOST.fullmatch(parts["scheme"] or "") and "." not in parts["host"]:
        candidates.append(parts["host"])
    for name, _, value in (pair.partition("=") for pair in parts["query"].split("&")):
        name = unquote(name).strip("+-: ")
        if is_secret_name(name) or name.lower() in _KEYS:
            yield value
            yield from re.split(r"%20|[ +]", value)[1:]  # what follows "Bearer"
        else:
            candidates.append(value)
    yield from (text for text in candidates if _TOKEN.fullmatch(text) and "@" not in unquote(text))
