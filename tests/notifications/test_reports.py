"""Reports for readers, through a real SMTP server."""

import json

import pytest

from nbflow.notifications import reports
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.notifications import Outbox
from tests.workspace import wait_until

SALES = """
import sys, traceback, nbflow
print("Total:", 6 * 7, "with", api_token)
print("a " + "warning", file=sys.stderr)
try:
    raise ValueError("first line\\nthe " + "reply said no")
except ValueError:
    traceback.print_exc(file=sys.stdout)
nbflow.output(internal="an " + "output")
assert not fail
"""


def configure(work, mailbox, table="reports", notebook="café.ipynb"):
    readers = mailbox.url.replace("team@example.com", "board@example.com,sales@example.com")
    work.write(
        "nbflow.toml",
        f"""
        [notify]
        urls = ["{mailbox.url}"]
        run = "failure"

        [schedules.daily]
        run = "café.ipynb"
        cron = "0 0 * * *"

        [[{table}]]
        notebook = "{notebook}"
        urls = ["{readers}"]
        """,
    )


def recipients(mailbox):
    return sorted(mail["To"].partition("@")[0] for mail in mailbox.received)


def test_readers_get_one_report_after_success_and_no_alert(work, mailbox):
    configure(work, mailbox)
    work.notebook(
        "café.ipynb",
        SALES,
        ("raise KeyError('expected' + ' error')", "raises-exception"),
        ("print('for the ' + 'author')", "remove-cell"),
        "def fetch(n):\n    raise ValueError('the ' + 'reply said no')\nnbflow.loop(fetch, [1], on_error='ignore')",
        params='api_token = ""\nfail = False\nregion = ""\nprint("printed by " + "parameters")',
    )
    work.run("café.ipynb", "-p", "fail", "true", status=1)
    assert recipients(mailbox) == ["team"]
    mailbox.received.clear()
    work.run("café.ipynb", "-p", "api_token", "hunter22", "-p", "region", "Atlantis", "--date", "2024-01-05")
    work.nbflow("outbox")
    assert recipients(mailbox) == ["board", "sales", "team"]
    mail = next(mail for mail in mailbox.received if mail["To"].startswith("board"))
    assert mail["Subject"] == "[nbflow report] café for 2024-01-05"
    (attachment,) = mail.iter_attachments()
    html = attachment.get_payload(decode=True).decode()
    assert attachment.get_filename() == "café-2024-01-05.html"
    assert "Total: 42 with [secret:api_token]" in html and "figures may be incomplete" in html
    hidden = "hunter|Atlantis|6 * 7|a warning|most recent|reply said|an output|expected error|the author|by parameters"
    assert not [words for words in [*hidden.split("|"), "<script"] if words in html]
    assert (work / work.nbflow("report", "--no-code").stdout.strip()).read_text() == html
    assert "Did you mean 'café.ipynb'" in work.nbflow("report", "--notebook", "cafe.ipynb", status=2).stderr


def test_a_report_survives_a_kill_and_the_cleaning_of_its_run(work, mailbox):
    configure(work, mailbox)
    work.notebook("café.ipynb", "print(6 * 7)")
    work.notebook("first.ipynb", "1")
    mailbox.refusing = True
    work.notebook("parent.ipynb", "import nbflow\nnbflow.then('café.ipynb')")
    driver = work.start("run", "parent.ipynb")
    wait_until(lambda: mailbox.refused)
    driver.kill()
    driver.wait()
    mailbox.refusing = False
    work.nbflow("clean", "--older-than", "0s")
    assert not list(work.folder.glob("nbflow-runs/*/*.ipynb"))
    work.run("first.ipynb")  # it has no report of its own, and sends what waits
    work.nbflow("outbox")
    assert recipients(mailbox) == ["board", "sales"]
    assert b">42<" in next(mailbox.received[0].iter_attachments()).get_payload(decode=True)
    with Store(Project(work.folder)) as store:
        assert not any(Outbox(store.database).attachment(id) for id in range(5))


def test_a_schedule_mails_its_slots_but_not_a_backfill(work, mailbox):
    configure(work, mailbox, "schedules.daily.reports")
    work.write("nbflow.toml", (work / "nbflow.toml").read_text().replace("0 0 * * *", "* * * * * *"))
    work.notebook("café.ipynb", "1")
    work.nbflow("backfill", "daily", "--from", "2024-01-01T00:00:00", "--to", "2024-01-01T00:00:01")
    assert mailbox.received == []
    work.start("serve", "--port", 0)
    wait_until(lambda: {"board", "sales"} <= set(recipients(mailbox)))


@pytest.mark.parametrize(
    ("size", "told"), [(reports.LARGEST, ["team"]), (reports.LARGEST // 4, ["board", "sales"])], ids=["text", "html"]
)
def test_a_report_over_the_limit_is_not_attached_and_says_so(work, mailbox, size, told):
    configure(work, mailbox)
    path = work.notebook("café.ipynb", "1")
    document = json.loads(path.read_text())
    source = f"<pre>{'>' * size}</pre>"  # four times as long in HTML
    document["cells"].append({"cell_type": "markdown", "id": "m", "metadata": {}, "source": source})
    path.write_text(json.dumps(document))
    assert "a mailed one may have 10" in work.nbflow("run", "café.ipynb").stderr
    assert recipients(mailbox) == told
    assert "--notebook café.ipynb" in mailbox.received[0].get_content()


def test_a_faulty_report_is_refused_before_anything_runs(work, mailbox):
    work.notebook("café.ipynb", "1")
    configure(work, mailbox, notebook="typo.ipynb")
    assert "there is no notebook typo.ipynb" in work.nbflow("run", "café.ipynb", status=2).stderr
    work.write("nbflow.toml", '[[reports]]\nnotebook = "café.ipynb"\nurls = ["http://127.0.0.1:1/hook"]')
    assert "goes only by mail" in work.nbflow("run", "café.ipynb", status=2).stderr
