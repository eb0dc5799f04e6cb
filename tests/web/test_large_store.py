import re
import sqlite3
from html import unescape

import pytest
from starlette.testclient import TestClient

from benchmarks.review_store import BIG_LOOP, BIG_RUN, PAGES, fill
from nbflow.project.folder import Project
from nbflow.web.access import Access, Role
from nbflow.web.app import PAGES as MODULES
from nbflow.web.app import application


def client(folder, runs, items):
    fill(project := Project(folder), runs, items)
    return TestClient(
        application(project, None, Access({Role.OWNER: "t"})), "http://localhost", headers={"Authorization": "token t"}
    )


@pytest.fixture(scope="module")
def medium(tmp_path_factory):
    return client(tmp_path_factory.mktemp("medium"), 400, 1000)


def test_no_page_asks_more_of_a_store_as_it_grows(medium, tmp_path, monkeypatch):
    large, steps, connect = client(tmp_path, 2000, 5000), [], sqlite3.connect

    def counting(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    def work(site, path):
        steps.clear()
        assert site.get(path).status_code == 200
        return len(steps)

    monkeypatch.setattr(sqlite3, "connect", counting)
    for path in PAGES:
        assert 0 < work(large, path) < 1.2 * work(medium, path), path


def test_the_benchmark_has_every_page():
    paths = [path.partition("?")[0] for path in PAGES]
    for route in (route for module in MODULES for route in module.ROUTES if "GET" in route.methods):
        assert route.path.startswith(("/login", "/static/")) or any(map(route.path_regex.match, paths)), route.path


def pages(site, path, rel="next"):
    while path:
        yield (text := site.get(path).text)
        link = re.search(f'rel="{rel}" href="([^"]+)"', text)
        path = link and (path.partition("?")[0] * link[1].startswith("?") + unescape(link[1]))


@pytest.mark.parametrize(
    ("path", "row", "count"),
    [
        ("/", r'href="/runs/([\w-]+)"', 400),
        ("/?of=schedule:daily&status=failed", r'href="/runs/([\w-]+)"', 57),
        ("/?until=2001-01-01", r'href="/runs/([\w-]+)"', 0),
        (f"/tasks/{BIG_LOOP}", r'</i><a href="/tasks/([\w-]+)"', 1000),
        (f"/tasks/{BIG_LOOP}?trouble=1", r'</i><a href="/tasks/([\w-]+)"', 142),
        (f"/runs/{BIG_RUN}/notifications", r'href="/tasks/([\w-]+)"', 1000),
    ],
)
def test_paging_lists_everything_once(medium, path, row, count):
    found = [id for text in pages(medium, path) for id in re.findall(row, text)]
    assert len(found) == len(set(found)) == count


def test_paging_goes_back_too(medium):
    earlier = pages(medium, f"/tasks/{BIG_LOOP}?after=959", "prev")
    assert sum(text.count('</i><a href="/tasks/') for text in earlier) == 1000
    months = pages(medium, "/calendar?of=notebook:subtask.ipynb", "prev")
    assert sum(len(re.findall(r'title="\d{4}-', text)) for text in months) == 1000
