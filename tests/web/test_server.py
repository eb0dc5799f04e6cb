import signal

import pytest

from tests.web.serving import Site
from tests.workspace import wait_until


def test_only_the_token_on_this_host_and_origin_gets_in(work):
    work.env["NBFLOW_TOKEN"] = "fixed token"
    work.notebook("job.ipynb", "import os\nassert 'NBFLOW_TOKEN' not in os.environ")
    site, start = Site(work), {"notebook": "job.ipynb"}
    assert site.url.startswith("http://127.0.0.1:") and site.token == "fixed%20token"
    site.get("/", 403, headers={})
    site.get("/?token=wrong", 403, headers={})
    site.get("/", 403, headers={"Authorization": "token é"})
    site.get("/", headers={"Authorization": "Bearer fixed token"})
    cookie = site.get("/?token=fixed%20token", headers={}).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite" in cookie and "fixed" not in cookie
    known = {"Cookie": cookie.partition(";")[0]}
    site.get("/", headers=known)
    site.get("/?token=fixed%20token", 403, headers={"Host": "localhost.example"})
    for origin in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        site.post("/start", start, 403, headers=known | origin)
    assert "No runs yet" in work.nbflow("runs").stdout
    site.post("/start", start, 303, headers=known | {"Origin": site.base}, allow_redirects=False)
    wait_until(lambda: work.show()["status"] in ("succeeded", "failed"))
    assert work.show()["status"] == "succeeded"
    site.stop()


def test_bad_requests_say_what_is_wrong(work, site, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "other.ipynb"
    outside.write_text(work.notebook("job.ipynb", "1", params='url = ""\nlimit = 1').read_text())
    (work / "link.ipynb").symlink_to(outside)
    work.write(".env", "KEY=value")
    for source in (outside, f"../{outside.parent.name}/other.ipynb", "link.ipynb"):
        assert "outside the project" in site.post("/start", {"notebook": str(source)}, 400).text
    assert "not a notebook" in site.get("/start?notebook=.env", 400).text
    assert "Did you mean" in site.get("/start?notebook=jbo.ipynb", 400).text
    assert "Did you mean" in site.post("/start", {"notebook": "job.ipynb", "p.limt": "2"}, 400).text
    again = site.post("/start", {"notebook": "job.ipynb", "p.limit": "x", "p.url": "db://me:hunter22@db"}, 400)
    assert again.text.count("hunter22") == 1 and 'value="db://me:hunter22@db"' in again.text
    site.post("/start", {"notebook": "x" * 5_000_000}, 413)
    site.post("/start", status=415, json={"notebook": "job.ipynb"})
    assert "no schedule" in site.post("/schedules", {"name": "nightly"}, 400).text
    for path in ("/runs/nothing", "/tasks/nothing/log", "/calendar?of=notebook:nothing", "/nothing"):
        site.get(path, 404)
    run = work.run("job.ipynb")["id"]
    for path in ("/?status=odd", "/?until=01/02/2024", "/?until=9999-12-31", f"/runs/{run}?after=x"):
        site.get(path, 400)
    site.get("/start?notebook=" + "x" * 5000 + ".ipynb", 400)
    other = work.run("job.ipynb", "-p", "limit", "7", "-p", "url", "db://me:hunter22@db")["id"]
    like = site.get(f"/start?notebook=job.ipynb&like={other}").text
    assert 'value="7"' in like and "db://me:[secret:url]@db" in like
    assert "nothing to resume" in site.post(f"/tasks/{run}/resume", status=400).text
    assert "no task or item" in site.post(f"/tasks/{run}/resume", {"redo": "2024-01-01"}, 400).text
    (work / f"nbflow-runs/{run}/job.ipynb").write_text("{")
    assert "not a notebook that can be read" in site.get(f"/tasks/{run}/frame").text
    port = site.base.rpartition(":")[2]
    assert "--port 0" in work.nbflow("serve", "--port", port, status=2).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_server_and_cancels_its_runs(work, site, number):
    work.notebook(
        "slow.ipynb", "import time\ntry:\n  open('up', 'w')\n  time.sleep(600)\nfinally:\n  open('down', 'w')"
    )
    site.post("/start", {"notebook": "slow.ipynb"})
    wait_until((work / "up").exists)
    site.process.send_signal(number)
    _, errors = site.process.communicate(timeout=60)
    assert site.process.returncode == 128 + number and "Traceback" not in errors
    assert work.show()["status"] == "cancelled" and (work / "down").exists()
