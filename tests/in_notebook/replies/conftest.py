import pytest

from nbflow.model.replies import decompress
from nbflow.store.replies import read_entries
from tests.in_notebook.http.conftest import fresh_secrets, serve  # noqa: F401


class Orders:
    """An API with two pages a day. Each row has the number of the request that fetched it."""

    def __init__(self, serve):  # noqa: F811
        self.broken = {}  # (day, page) -> the reply to give instead
        self.server = serve(self.answer)
        self.url = self.server.url

    def answer(self, call):
        day, page = call.query["day"], int(call.query.get("cursor", 1))
        rows = [{"day": day, "page": page, "request": call.number}]
        return self.broken.get((day, page), {"data": rows, "next": "2" if page == 1 else None})

    def take_days(self):
        """The days that were asked for since the last look."""
        days = sorted(call.query["day"] for call in self.server.calls[getattr(self, "_seen", 0) :])
        self._seen = len(self.server.calls)
        return days


@pytest.fixture
def orders(serve):  # noqa: F811
    return Orders(serve)


def stored_text(folder):
    """All that the files in a folder hold, with their replies decompressed."""
    parts = []
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        parts.append(path.read_bytes())
        entries = (entry for _, entry in read_entries(path))
        parts += [decompress(entry.body) for entry in entries if getattr(entry, "body", None)]
    return b"\n".join(parts).decode(errors="replace")
