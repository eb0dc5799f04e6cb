"""Each notification links to its run, if the project has a public URL."""

from nbflow.notifications import batching
from nbflow.store.notifications import Notification

PAGE = "https://data.example.com/nbflow"


def test_a_run_from_the_command_line_links_to_the_page_without_a_token(work, hook):
    work.env["NBFLOW_TOKEN"] = "the owner's long token"
    work.notebook("job.ipynb", "import nbflow\nnbflow.notify('hello')\nnbflow.loop(str, [1], notify='each')")
    work.write("nbflow.toml", f'public_url = "{PAGE}/"\n[notify]\nurls = ["{hook.url}"]')
    run = work.run("job.ipynb")["id"]
    assert [message["message"].splitlines()[-1] for message in hook.received] == [f"{PAGE}/runs/{run}"] * 3
    work.write("nbflow.toml", f'public_url = "{PAGE}/?token=abc123"')
    refusal = work.nbflow("run", "job.ipynb", status=2).text
    assert "takes no token" in refusal and "abc123" not in refusal


def test_a_digest_links_to_each_of_its_runs_once_and_stays_within_its_size():
    waiting = [Notification(run, "", "item", "info", "x", "title", "x done", 0, id) for id, run in enumerate("aab" * 9)]
    (whole,) = batching.pack(waiting[:3], 1, 1000, len, public_url=PAGE)
    assert whole.body == f"Run a\n{PAGE}/runs/a\n- x done\n- x done\n\nRun b\n{PAGE}/runs/b\n- x done"
    for page in batching.pack(waiting, 1, 150, len, public_url=PAGE):
        assert len(page.body) <= 150 and PAGE in page.body
