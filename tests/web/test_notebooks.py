"""Output notebooks in a real browser: on the page, in a run's report, and in a report for readers."""

import base64
import json
import socket
from contextlib import suppress

import pytest
from playwright.sync_api import expect

from tests.web.serving import Site
from tests.workspace import Workspace, wait_until

PIXEL = b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"

CHARTS = """
import altair as alt, pandas as pd, plotly.graph_objects as go
from IPython.display import HTML, JSON, Javascript, Latex, Markdown, display

frame = pd.DataFrame({"day": ["Mon", "Tue", "</script>"], "sales": [3, 5, 4]})
figure = go.Figure(go.Bar(x=frame.day, y=frame.sales), {"height": 260})
figure.show()
figure.show(renderer="notebook_connected")
go.Figure(go.Scattergl(x=[1, 2], y=[3, 4]), {"height": 260}).show()
chart = alt.Chart(frame, height=90).mark_bar().encode(x="sales", y="day")
display(chart)
with alt.renderers.enable("mimetype"):
    display(chart)
display({"application/vnd.vega.v5+json": {"width": 99, "height": 20, "marks": [
    {"type": "text", "encode": {"enter": {"y": {"value": 15}, "text": {"signal": "'plain ' + 'Vega'"}}}}]}}, raw=True)
"""
TEXT = r"""
import sys, tqdm, tqdm.notebook
display(Latex(r"$$\int_0^1 x^2\,dx = \frac{1}{3}$$"), Markdown("**bold** output"), JSON({"a": {"deep": [1, None]}}))
display(frame.style.set_properties(color="rgb(1, 2, 3)"))
print("\x1b[31mred\x1b[0m words")
for _ in tqdm.tqdm(range(3), mininterval=0):
    sys.stderr.flush()
for _ in tqdm.notebook.tqdm(range(2), desc="widget"):
    pass
"""
# Every way out that a notebook's author might take, each aimed at the test's own listener.
ESCAPES = """
url = "http://127.0.0.1:PORT/leak"
display(HTML(f'''<p id="plain">static</p><script>plain.textContent = "ran"; fetch("{url}");
  top.location = "{url}"</script>
  <script src="{url}"></script><img src="{url}" onerror="open('{url}')"><iframe src="{url}"></iframe>
  <meta http-equiv="refresh" content="0;url={url}"><link rel="preconnect" href="{url}"><base href="{url}">
  <form action="{url}"><button>Send</button></form><a href="javascript:open('{url}')">script link</a>
  <style>@import "{url}"; #plain {{ background: url({url}) }}</style><video src="{url}" poster="{url}"></video>
  <svg><image href="{url}"/><use href="{url}#a"/></svg><object data="{url}"></object><p id="exports"></p>'''))
display(Javascript(f'new RTCPeerConnection({{iceServers: [{{urls: "turn:127.0.0.1:PORT?transport=tcp"}}]}})'))
display(alt.Chart(url).mark_bar().encode(x="a:Q"))
display(alt.Chart(pd.DataFrame({"image": [url]})).mark_image().encode(url="image"))
go.Figure(layout={"height": 99, "images": [{"source": url, "sizex": 1, "sizey": 1}]}).show()
"""


def add_markdown(path, position, source, **fields):
    document = json.loads(path.read_text())
    cell = {"cell_type": "markdown", "id": f"m{len(document['cells'])}", "metadata": {}, "source": source}
    document["cells"].insert(position, cell | fields)
    path.write_text(json.dumps(document))


@pytest.fixture(scope="module")
def listener():
    """A port that nothing may connect to. The system queues each connection, even one that sends no request."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server


def connections(listener):
    count = 0
    with suppress(BlockingIOError):
        while True:
            listener.accept()[0].close()
            count += 1
    return count


@pytest.fixture(scope="module")
def gallery(tmp_path_factory, listener):
    work, port = Workspace(tmp_path_factory.mktemp("gallery")), listener.getsockname()[1]
    work.write("nbflow.toml", "")
    work.notebook("steps/next.ipynb", "print('the next step')")
    (work / "a dot.gif").write_bytes(PIXEL)
    cells = CHARTS, TEXT, ESCAPES.replace("PORT", str(port)), "import nbflow\nnbflow.then('steps/next.ipynb');"
    path = work.notebook("sales.ipynb", *cells)
    add_markdown(
        path,
        0,
        "# Sales\nFrom $5 to $10.\n\nHere $e^{i\\pi} < 0$."
        "\n\n$$\\begin{aligned}a &= b + c\\\\ dd &= \\sqrt{e}\\end{aligned}$$"
        f"\n\n[down](#The-end) [next](steps/next.ipynb) [away](http://127.0.0.1:{port}/away) [file](nbflow.toml)"
        "\n\n![pasted](attachment:dot.gif) ![beside](a%20dot.gif)\n\n<table><tr><td>never closed",
        attachments={"dot.gif": {"image/gif": base64.b64encode(PIXEL).decode()}},
    )
    add_markdown(path, 1, "<!-- never closed")
    add_markdown(path, 99, "## The end")
    run = work.run("sales.ipynb")["id"]
    work.nbflow("report", "-o", "run.html")
    work.nbflow("report", "--no-code", "-o", "readers.html")
    site = Site(work)
    files = {name: (work / f"{name}.html").as_uri() for name in ("run", "readers")}
    yield files | {"page": f"{site.base}/runs/{run}?token={site.token}"}
    site.stop()
    work.close()


@pytest.mark.parametrize("place", ["page", "run", "readers"])
def test_a_notebook_looks_as_in_jupyter_and_reaches_nothing(gallery, listener, tab, place):
    connections(listener)
    tab.goto(gallery[place])
    address = tab.url
    tab.locator(".frame, iframe").first.scroll_into_view_if_needed()
    frame = tab.frame_locator("iframe").first
    expect(frame.locator(".chart.drawn")).to_have_count(9)
    expect(frame.locator(".plotly .bars .point")).to_have_count(6)
    expect(frame.locator(".vega .mark-rect path")).to_have_count(6)
    expect(frame.locator(".vega svg", has_text="plain Vega")).to_have_count(1)
    expect(frame.locator(".chart > .note")).to_contain_text(["its data is at http://127.0.0.1"])

    expect(frame.locator("math")).to_have_count(3)
    expect(frame.locator("math mtr")).to_have_count(2)
    expect(frame.get_by_text("From $5 to $10")).to_be_visible()
    expect(frame.locator("strong")).to_have_text("bold")
    frame.locator(".json summary", has_text="a {1}").click()
    expect(frame.locator(".json summary", has_text="deep [2]")).to_be_visible()
    expect(frame.get_by_role("cell", name="Mon")).to_have_css("color", "rgb(1, 2, 3)")
    expect(frame.locator(".ansi-red-fg")).to_have_text("red")
    for name in ("pasted", "beside"):
        expect(frame.get_by_alt_text(name)).to_have_js_property("naturalWidth", 1)
    if place != "readers":
        bar = frame.locator(".stderr").inner_text()
        assert bar.startswith("100%") and bar.count("/3") == 1
        expect(frame.locator(".hbox")).to_contain_text("widget: 100%")

    frame.get_by_role("link", name="down").click()
    expect(frame.get_by_role("heading", name="The end")).to_be_in_viewport()
    expect(frame.locator("#plain")).to_have_text("static")
    for text in ("Send", "script link", "file"):
        frame.locator(".output, .source").get_by_text(text).first.click()
    inside = frame.locator("body")
    assert inside.evaluate("origin") == "null"
    assert inside.evaluate("() => { try { return parent.document.title } catch { return 'refused' } }") == "refused"
    # Even a fault in a chart library could fetch nothing.
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    assert inside.evaluate("(_, url) => fetch(url).catch(() => 'refused')", url) == "refused"
    assert connections(listener) == 0 and tab.url == address and len(tab.context.pages) == 1

    if place == "page":
        with tab.context.expect_page() as opened:
            frame.get_by_role("link", name="next").click()
        expect(opened.value.get_by_role("heading", level=1)).to_contain_text("next")
    elif place == "run":
        frame.get_by_role("link", name="next").click()
        expect(tab.locator("article").last.get_by_role("heading", level=1)).to_be_in_viewport()
    frame.get_by_role("link", name="away").click(no_wait_after=True)
    wait_until(lambda: connections(listener))
    assert tab.url == address


def test_a_report_for_readers_is_readable_without_scripts(gallery, browser):
    with browser.new_context(java_script_enabled=False) as context:
        tab = context.new_page()
        tab.goto(gallery["readers"])
        expect(tab.get_by_role("heading", name="Sales")).to_be_visible()
        expect(tab.locator(".vega img")).to_have_count(3)
        expect(tab.locator(".plotly").first).to_contain_text("Open this file in a browser")
        expect(tab.locator("math")).to_have_count(3)
        assert "altair as alt" not in tab.content()


def test_a_running_notebook_updates_and_the_reader_keeps_their_place(work, site, tab):
    wait = "while not pathlib.Path({!r}).exists(): time.sleep(0.02)\n".format
    work.notebook(
        "slow.ipynb",
        "import pathlib, time\nfrom IPython.display import JSON\ntop = display('short', display_id=True)",
        "JSON({'outer': {'inner': 1}})",
        "# padding\n" * 80 + wait("grow") + "top.update({'text/plain': 'tall\\n' * 9}, raw=True)\n" + wait("fail"),
        "raise ValueError('at last')",
    )
    work.start("run", "slow.ipynb")
    run = wait_until(lambda: next((work / "nbflow-runs").glob("*/slow.ipynb"), None)).parent.name
    wait_until(lambda: run in site.get("/").text)
    tab.goto(f"{site.base}/runs/{run}?token={site.token}")
    frame = tab.frame_locator("iframe")
    frame.locator("summary", has_text="outer").click()
    reading = frame.locator("[data-key='3']")
    reading.evaluate("cell => scrollBy(0, cell.getBoundingClientRect().top + 100)")
    for step, shown in (("grow", "tall\ntall"), ("fail", "ValueError: at last")):
        work.write(step, "")
        expect(frame.locator("main")).to_contain_text(shown)
        assert reading.evaluate("cell => cell.getBoundingClientRect().top") == pytest.approx(-100, abs=2)
    expect(frame.locator("main")).to_have_attribute("data-watch", "")
    expect(tab.locator(".heading .badge")).to_contain_text("failed")
    expect(frame.locator("details[open]")).to_have_count(2)
