"""The page for a team: tokens, hosts and origins, and a real nginx in front."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
import trustme
from playwright.sync_api import expect
from starlette.testclient import TestClient

from benchmarks.review_store import PAGES, fill
from nbflow.model.errors import NbflowError
from nbflow.model.public_url import normalize
from nbflow.project.folder import Project
from nbflow.web import app
from nbflow.web.access import Access, Role
from tests.web.serving import Site, write_days
from tests.workspace import wait_until

OWNER, VIEWER = "the-owners-token-1", "the-viewers-token-1"
TOKENS = {"NBFLOW_TOKEN": OWNER, "NBFLOW_VIEWER_TOKEN": VIEWER}
PUBLIC = "https://data.example.com/team/nb"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    fill(project := Project(tmp_path_factory.mktemp("team")), 10, 30)
    (project.folder / "nbflow.toml").write_text('[schedules.daily]\nrun = "parent.ipynb"\ncron = "0 6 * * *"')
    return project


def client(project, token=None, host="127.0.0.1"):
    """A client that calls the application in this process."""
    site = app.application(project, None, Access.configure(TOKENS, host=host, public_url=PUBLIC))
    headers = {"Authorization": f"token {token}"} if token else {}
    return TestClient(site, "https://data.example.com", headers=headers, follow_redirects=False)


@pytest.mark.parametrize(
    ("owner", "viewer", "options", "problem"),
    [
        (OWNER, f" {OWNER}\n", {}, "equals"),
        (OWNER, "short", {}, "NBFLOW_VIEWER_TOKEN has 5 characters"),
        ("short", VIEWER, {}, "NBFLOW_TOKEN has 5 characters"),
        ("short", "", {"host": "0.0.0.0"}, "needs 16"),
        ("short", "", {"public_url": PUBLIC}, "needs 16"),
    ],
)
def test_a_shared_page_refuses_weak_tokens(owner, viewer, options, problem):
    variables = {"NBFLOW_TOKEN": owner, "NBFLOW_VIEWER_TOKEN": viewer}
    with pytest.raises(NbflowError, match=problem):
        Access.configure(variables, **{"host": "127.0.0.1", "public_url": ""} | options)


@pytest.mark.parametrize("blank", ["", "  "])
def test_a_blank_token_lets_nobody_in(blank):
    access = Access.configure(dict.fromkeys(TOKENS, blank), host="0.0.0.0", public_url="")
    assert list(access.tokens) == [Role.OWNER] and len(access.tokens[Role.OWNER]) == 48
    assert not access.role_of_token(blank) and not access.role_of_cookie(blank)


def test_a_public_url_is_spelled_as_a_browser_spells_it():
    assert normalize(" HTTPS://Data.Example.com:443/nb/ ") == "https://data.example.com/nb"
    assert normalize("http://[::1]:8080/") == "http://[::1]:8080"
    for bad in ("example.com", "ftp://a", "http://", "http://a:x", "http://u:p@a", "http://a/?token=1", "http://a/b;c"):
        with pytest.raises(NbflowError, match="public URL"):
            normalize(bad)
    with pytest.raises(NbflowError, match="own paths"):
        app.application(None, None, Access({}, public_url="https://example.com/runs"))


def test_every_route_needs_a_token_and_a_viewer_changes_nothing(project):
    nobody, viewer = client(project), client(project, VIEWER)
    routes = [
        route for module in app.PAGES for route in module.ROUTES if not route.path.startswith(("/login", "/static/"))
    ]
    for route in routes:
        path = re.sub(r"{[^}]+}", "big-run", route.path)
        if "POST" in route.methods:
            assert nobody.post(path).status_code == viewer.post(path).status_code == 403, path
        else:
            assert nobody.get(path).status_code == 403, path
    assert viewer.get("/start").status_code == 403
    assert nobody.get("/healthz", headers={"Host": "probe"}).text == "ok\n"


def test_every_link_stays_under_the_path_and_a_viewer_sees_no_button(project):
    owner, viewer = client(project, OWNER), client(project, VIEWER)
    for path in PAGES:
        page = owner.get(f"/team/nb{path}")
        assert page.status_code == owner.get(path).status_code == 200, path
        assert not re.findall(r'(?:href|action|src)="/(?!team/nb/)[^"]*', page.text), path
        seen = viewer.get(path)
        assert seen.status_code == (403 if "/start" in path or "/replies" in path else 200), path
        assert not re.findall(r'href="/team/nb/start|/replies', seen.text), path
        assert "<button" not in "".join(re.findall(r'method="post".*?</form>', seen.text, re.DOTALL)), path


def test_hosts_origins_and_the_cookie(project):
    site = client(project)
    signed_in = site.post("/team/nb/login?next=//other.example", data={"token": f"{PUBLIC}/?token={OWNER} "})
    assert signed_in.headers["Location"] == "/team/nb/"
    assert signed_in.headers["Set-Cookie"].endswith("; HttpOnly; SameSite=Lax; Path=/team/nb; Secure")
    for origin, status in [("https://data.example.com", 303), ("http://data.example.com", 403), ("null", 403)]:
        assert site.post("/team/nb/tasks/big-run/cancel", headers={"Origin": origin}).status_code == status
    for listening, host, status in [
        ("127.0.0.1", "localhost:9", 200),
        ("127.0.0.1", "192.0.2.1:8765", 403),
        ("0.0.0.0", "192.0.2.1:8765", 200),
        ("0.0.0.0", "data.example.com.other.example", 403),
    ]:
        assert client(project, OWNER, listening).get("/", headers={"Host": host}).status_code == status


def test_the_public_url_is_a_setting_that_holds_in_a_broken_file(work):
    work.write("nbflow.toml", f'public_url = "{PUBLIC}"\n[schedules')
    work.env["NBFLOW_TOKEN"] = OWNER
    site = Site(work, "--host", "localhost")
    assert site.url == f"{PUBLIC}/"  # a log must not get the token
    site.base = site.process.stdout.readline().split()[-1].removesuffix("/")
    assert site.base.startswith("http://localhost:")
    assert (
        "nbflow.toml"
        in site.get("/", headers={"Host": "data.example.com", "Authorization": f"token {site.token}"}).text
    )
    site.stop()
    assert "--host is empty" in work.nbflow("serve", "--host", "", status=2).stderr


@contextmanager
def nginx(folder, port, location, *, tls):
    folder.mkdir()
    trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
    spools = "".join(f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid pid; events {{}}
        http {{ access_log access.log; {spools}
          server {{ listen 127.0.0.1:{port} {"ssl" if tls else ""};
            ssl_certificate tls.pem; ssl_certificate_key tls.pem; {location} }} }}"""
    )
    command = [shutil.which("nginx") or "/usr/sbin/nginx", "-p", folder, "-c", folder / "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(command) as process:
        try:
            wait_until(lambda: (folder / "pid").exists() or process.poll() is not None)
            yield
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("scheme", "rule"),
    [("https", "proxy_pass {}; proxy_set_header Host $host;"), ("http", "proxy_pass {}/;")],
    ids=["path and host passed on", "path stripped"],
)
def test_an_owner_and_a_viewer_behind_nginx(work, browser, port, scheme, rule):
    public = f"{scheme}://localhost:{port}/team/nb"
    write_days(work)
    work.write(".env", f"NBFLOW_VIEWER_TOKEN={VIEWER}")
    site = Site(work, "--public-url", public)
    upstream = re.search(r"http://127\.0\.0\.1:\d+", site.process.stdout.readline())[0]
    location = f"location /team/nb/ {{ {rule.format(upstream)} }}"
    with (
        nginx(work / "proxy", port, location, tls=scheme == "https"),
        browser.new_context(ignore_https_errors=True) as context,
    ):
        context.set_default_timeout(60_000)
        tab, failed = context.new_page(), []
        tab.on("response", lambda response: response.status >= 400 and failed.append(response.url))
        assert tab.goto(f"{public}/healthz").text() == "ok\n"
        tab.goto(site.url)
        tab.get_by_role("link", name="Start a run").click()
        tab.get_by_role("link", name="days.ipynb").click()
        tab.get_by_label("days", exact=True).fill("2024-01-01,2024-01-02")
        tab.get_by_label("broken").fill("2024-01-02")
        tab.get_by_role("button", name="Start").click()
        expect(tab.get_by_role("button", name="Resume run")).to_be_visible()
        expect(tab.frame_locator("iframe").first.locator("body")).to_contain_text("def fetch")
        assert not [url for url in failed if "favicon" not in url]
        assert [(each["path"], each["secure"]) for each in context.cookies()] == [("/team/nb", scheme == "https")]
        tab.close()  # without its cookie, the page would reload itself
        context.clear_cookies()
        tab = context.new_page()
        tab.goto(link := f"{public}/runs/{work.show()['id']}")
        tab.get_by_label("Token").fill(f"{VIEWER} ")
        tab.keyboard.press("Enter")
        expect(tab.locator(".heading .badge")).to_contain_text("failed")
        assert tab.url == link and tab.locator("button, .button").count() == 0
    site.stop()
    assert VIEWER not in (work / "proxy/access.log").read_text()
