"""Api inside real notebooks, run by the command."""

import threading
import time
from datetime import date

import pandas as pd

from tests.workspace import of_kind


def test_saved_weather_equals_the_source(work, weather):
    work.notebook(
        "weather.ipynb",
        """
        import nbflow

        api = nbflow.Api(f"{url}/seattle")

        def fetch(month):
            params = {"date__startswith": month, "_shape": "objects", "_size": 12}
            rows = api.rows("/weather.json", params, select="rows", paginate=nbflow.Cursor("next", param="_next"))
            return nbflow.save(rows, "weather", partition={"month": month})

        nbflow.loop(fetch, [f"{year}-{month:02}" for year in range(2012, 2016) for month in range(1, 13)], workers=8)
        """,
        params='url = ""',
    )
    work.run("weather.ipynb", "-p", "url", weather.url)
    saved = pd.read_parquet(work / "weather").drop(columns="month").sort_values("date")
    assert len(saved) == 1461
    assert saved.to_dict("records") == weather.rows


def run_two_notebooks(work, url, code):
    """Both at once, as "first" and "second"."""
    work.notebook("child.ipynb", "import nbflow, requests", code, params='url = ""\nname = ""')
    work.notebook(
        "parent.ipynb",
        f"""
        import nbflow
        nbflow.loop(lambda name: nbflow.invoke("child.ipynb", url={url!r}, name=name), ["first", "second"], workers=2)
        """,
    )
    work.run("parent.ipynb")


def test_two_notebooks_share_one_budget(work, serve):
    released = []
    together = threading.Barrier(2, lambda: released.append(time.monotonic()), timeout=100)

    def script(call):
        if call.path == "/ready":
            together.wait()
        return []

    server = serve(script)
    code = """
        api = nbflow.Api(url, rate="40/s")
        requests.get(f"{url}/ready")
        nbflow.loop(lambda number: api.get("/orders").status_code, range(30), workers=8)
    """
    run_two_notebooks(work, server.url, code)
    arrivals = sorted(call.arrived - released[0] for call in server.calls if call.path == "/orders")
    assert len(arrivals) == 60
    assert all(arrival >= (number - 1) / 40 for number, arrival in enumerate(arrivals))


def test_two_runs_and_a_script_by_hand_share_one_budget(work, serve):
    together = threading.Barrier(3, timeout=100)

    def script(call):
        if call.path == "/ready":
            together.wait()
        return []

    server = serve(script)
    work.write("nbflow.toml", "")
    code = f"""
        import nbflow, requests
        from concurrent.futures import ThreadPoolExecutor

        api = nbflow.Api({server.url!r}, rate="50/s")
        requests.get("{server.url}/ready")
        list(ThreadPoolExecutor(8).map(api.get, ["/orders"] * 40))
    """
    for name in ("one.py", "two.py", "script.py"):
        work.write(name, code)
    started = [work.start("run", "one.py"), work.start("run", "two.py"), work.start("script.py", program="python")]
    assert [process.wait(100) for process in started] == [0, 0, 0]
    arrivals = sorted(call.arrived for call in server.calls if call.path == "/orders")
    ready = max(call.arrived for call in server.calls if call.path == "/ready")
    assert len(arrivals) == 120
    assert all(arrival - ready >= (number - 1) / 50 for number, arrival in enumerate(arrivals))


def test_a_loop_stops_when_its_api_is_down_and_a_resume_finishes_it(work, serve):
    down = True
    server = serve(lambda call: (503, "") if down else [{"id": call.query["day"]}])
    work.notebook(
        "days.ipynb",
        f"""
        import nbflow

        api = nbflow.Api({server.url!r}, retry_delay=0, retries=1)
        nbflow.loop(lambda day: len(list(api.rows("/", {{"day": day}}))), range(200), workers=4)
        """,
    )
    assert "seems to be down" in work.nbflow("run", "days.ipynb", status=1).text
    assert len({call.query["day"] for call in server.calls}) < 60
    down = False
    assert [item["status"] for item in of_kind(work.resume(), "item")] == ["succeeded"] * 200


def test_a_429_in_one_notebook_holds_up_the_other(work, serve):
    together = threading.Barrier(2, timeout=100)

    def script(call):
        if call.path == "/ready":
            together.wait()
        return (429, "", {"Retry-After": 1}) if call.path == "/first" else []

    server = serve(script)
    code = """
        api = nbflow.Api(url, retries=0)
        for turn in ("first", "second"):
            requests.get(f"{url}/ready")
            if turn == name:
                api.get(name)
    """
    run_two_notebooks(work, server.url, code)
    arrived = {call.path: call.arrived for call in server.calls}
    assert arrived["/second"] >= arrived["/first"] + 1


def test_weekends_are_skipped_while_a_500_or_a_cut_body_fails_until_resumed(work, serve):
    broken = {"2024-01-08": (500, "oops"), "2024-01-09": b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n[{}]      "}

    def script(call):
        day = call.query["date"]
        return (404, "") if date.fromisoformat(day).weekday() > 4 else broken.get(day, [{"id": day}])

    server = serve(script)
    work.notebook(
        "days.ipynb",
        f"""
        import nbflow

        api = nbflow.Api({server.url!r}, retry_delay=0)

        def fetch(day):
            return nbflow.save(api.rows("/orders", {{"date": day}}, skip_on=404), "orders", partition={{"day": day}})

        nbflow.loop(fetch, [f"2024-01-0{{day}}" for day in range(5, 10)], workers=4)
        """,
    )
    items = of_kind(work.run("days.ipynb", status=1), "item")
    assert [item["status"] for item in items] == ["succeeded", "skipped", "skipped", "failed", "failed"]
    assert list(pd.read_parquet(work / "orders")["id"]) == ["2024-01-05"]

    broken.clear()
    server.calls.clear()
    work.resume()
    assert "2024-01-05" not in {call.query["date"] for call in server.calls}
    assert sorted(pd.read_parquet(work / "orders")["id"]) == ["2024-01-05", "2024-01-08", "2024-01-09"]


def test_an_issued_token_is_in_nothing_that_the_run_writes(work, serve):
    server = serve({"access_token": "issued-in-confidence"}, (400, "bad token issued-in-confidence"))
    work.notebook(
        "leak.ipynb",
        f"import nbflow\napi = nbflow.Api({server.url!r}, auth=nbflow.OAuth2({server.url!r}, 'ann', 'open-sesame'))",
        "response = api.get('/')\nprint(response.request.headers)\nraise ValueError(response.text)",
    )
    result = work.nbflow("run", "leak.ipynb", status=1)
    assert "bad token [secret:access_token]" in result.text
    written = [path.read_bytes() for path in (work / "nbflow-runs").rglob("*") if path.is_file()]
    assert not [content for content in (*written, result.text.encode()) if b"in-confidence" in content]
