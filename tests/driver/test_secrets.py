from urllib.parse import quote, quote_plus

import pytest

from nbflow.model.errors import NbflowError
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.web.forms import PREFIX, Form, typed_for
from tests.workspace import wait_until

TOKEN = "s3cr3t/with spaces+&'\\=Zq9"

LEAKY = """
import nbflow, pandas, sys, time, urllib.parse as url
print(token, url.quote(token, safe=""), url.quote_plus(token), [token])
for part in (token[:9], token[9:]):
    print(part, end="", flush=True)
    time.sleep(0.6)
display(token, {"k": token})
nbflow.output(text=f"Bearer {token}", frame=pandas.DataFrame({"t": [token]}))
nbflow.notify(f"using {token}")
nbflow.loop(lambda item: print(item) or item, ["x" * 50 + token])
nbflow.loop(lambda n: open(f"/missing/{token}"), [1], notify="each")
"""


def assert_no_leak(work, *texts):
    written = [path.read_bytes() for path in (work / "nbflow-runs").rglob("*") if path.is_file()]
    for content in (*written, *(text.encode() for text in texts)):
        for form in (TOKEN, quote(TOKEN, safe=""), quote_plus(TOKEN), TOKEN[:6], TOKEN[-3:] + "'"):
            assert form.encode() not in content


@pytest.mark.parametrize(
    ("params", "first", "arguments"),
    [
        ("token = ''", "pass", ["-p", "token", TOKEN]),
        ("import nbflow\nkey: nbflow.Secret = ''", "token = key", ["-p", "key", TOKEN]),
        (None, "import nbflow; token = nbflow.secret('VENDOR')", []),
    ],
)
def test_secret_is_in_nothing_that_is_written(work, params, first, arguments):
    work.write(".env", f"VENDOR={TOKEN}\n" * (not arguments))
    work.notebook("a.ipynb", first, LEAKY, params=params)
    result = work.nbflow("run", "a.ipynb", *arguments, status=1)
    work.nbflow("report", "-o", "nbflow-runs/report.html")
    assert "No such file or directory" in result.stderr
    assert_no_leak(work, result.text, work.nbflow("show").text, work.nbflow("show", "--json").text)


def test_resume_gets_secrets_anew_and_keeps_finished_items(work):
    body = "lambda n: print(n, token, file=open('calls', 'a')) or n == 1 or open('fixed').read() or n"
    work.notebook("sub.ipynb", f"import nbflow; nbflow.loop({body}, [1, 2])", params="token = ''")
    work.notebook("a.ipynb", "import nbflow; nbflow.then('sub.ipynb', 'token')", params="token = ''")
    work.run("a.ipynb", "-p", "token", "first-one", status=1)
    work.write("fixed", "")
    assert "-p token VALUE" in work.nbflow("resume", status=2).stderr
    work.write(".env", "TOKEN=second-one")
    work.resume()
    assert work.words("calls") == ["1", "first-one", "2", "first-one", "2", "second-one"]


def test_task_whose_output_held_a_secret_runs_again(work):
    work.env = {"VENDOR": TOKEN}
    work.notebook("login.ipynb", "import nbflow; nbflow.output(header='Bearer ' + nbflow.secret('VENDOR'))")
    check = "assert nbflow.invoke('login.ipynb')['header'] == 'Bearer ' + os.environ['VENDOR']"
    work.notebook("a.ipynb", "import nbflow, os", check, "open('fixed')")
    work.run("a.ipynb", status=1)
    work.write("fixed", "")
    assert work.resume()["children"][0]["attempt"] == 2
    assert_no_leak(work)


def test_missing_secret_is_named(work):
    work.notebook("a.ipynb", "import nbflow; nbflow.secret('NOWHERE')")
    assert "The secret NOWHERE is not set" in work.run("a.ipynb", status=1)["error"]


def test_running_and_killed_notebook_shows_no_part_of_a_secret(work):
    work.env = {"VENDOR": TOKEN + "x" * 60}
    widgets = """
        import ipywidgets, nbflow, pandas
        token = nbflow.secret("VENDOR")
        display(ipywidgets.Text(token), ipywidgets.Image(value=token.encode()), pandas.DataFrame({"t": [token]}))
        with ipywidgets.Output():
            print(token)
        """
    work.notebook("a.ipynb", widgets, "import time; print('half:', token[:9], end='', flush=True); time.sleep(60)")
    process = work.start("run", "a.ipynb")

    def half_printed():
        assert process.poll() is None, process.stderr.read()
        texts = [path.read_text() for path in work.folder.glob("nbflow-runs/*/a.ipynb")]
        return next((text for text in texts if '"half: ' in text), None)

    saved = wait_until(half_printed)
    process.kill()
    assert '"value": "[secret:VENDOR]"' in saved
    assert "czNjcjN0" not in saved  # the start of the secret in base64
    assert_no_leak(work, saved)


def fail_once(work, params, *arguments):
    """Runs a notebook that fails, and that writes its parameters to the file `seen` when it is resumed."""
    names = ", ".join(line.split()[0] for line in params.splitlines())
    work.notebook("a.ipynb", "open('fixed')", f"print({names}, file=open('seen', 'w'))", params=params)
    work.run("a.ipynb", *arguments, status=1)
    work.write("fixed", "")


def test_parameter_that_equals_a_secret_resumes_with_its_own_value(work):
    work.env = {"USER": "someone", "DSN": "another"}
    given = ["-p", "user", "postgres", "-p", "password", "postgres", "-p", "dsn", "dbname=postgres"]
    fail_once(work, "user = ''\npassword = ''\ndsn = ''", *given)
    assert "-p dsn VALUE" in work.nbflow("resume", "-p", "password", "rotated", status=2).stderr
    assert "-p user VALUE" in work.nbflow("resume", "-p", "password", "new!", "-p", "dsn", "x", status=2).stderr
    work.resume("-p", "password", "postgres")
    assert work.words("seen") == ["postgres", "postgres", "dbname=postgres"]


def test_url_with_a_password_resumes_from_a_variable_only_if_the_rest_is_the_same(work):
    fail_once(work, "url = ''", "-p", "url", "postgresql://etl:first-one@db/x")
    work.env = {"URL": "postgresql://etl:first-one@elsewhere/x"}
    assert "postgresql://etl:[secret:url]@db/x" in work.nbflow("resume", status=2).stderr
    work.env = {"URL": "postgresql://etl:second-one@db/x"}
    work.resume()
    assert work.words("seen") == [work.env["URL"]]


def test_secret_parameter_is_not_read_from_a_variable_that_the_system_sets(work):
    work.env = {"PWD": str(work.folder)}
    work.notebook("a.ipynb", "1 / 0", params="import nbflow\npwd: nbflow.Secret = ''")
    work.run("a.ipynb", "-p", "pwd", "first-one", status=1)
    assert "-p pwd VALUE" in work.nbflow("resume", status=2).stderr


def test_output_notebook_does_not_run_again_on_its_masks(work):
    work.notebook("a.ipynb", "assert token.startswith('first')", params="token = ''")
    output = work.run("a.ipynb", "-p", "token", "first-one")["notebook"]
    assert "-p token VALUE" in work.run(output, status=1)["error"]
    work.run(output, "-p", "token", "first-two")


def test_task_that_runs_alone_cannot_pull_a_mask(work):
    work.env = {"VENDOR": TOKEN}
    flow = """
        import nbflow

        @nbflow.task
        def login(): return nbflow.secret("VENDOR")

        @nbflow.task
        def use(): assert nbflow.pull("login") == nbflow.secret("VENDOR")

        @nbflow.flow
        def main(): login() >> use()
        """
    work.run(work.write("flow.py", flow))
    assert "held a secret" in work.nbflow("run", "flow.py", "--only", "use", status=1).stderr


def test_form_for_a_run_like_an_earlier_one_asks_for_its_masked_values(work):
    work.notebook("a.ipynb", "pass", params="url = 'sqlite://'")
    work.run("a.ipynb", "-p", "url", "postgresql://etl:first-one@db/x")
    with Store(project := Project(work.folder)) as store:
        typed = typed_for(store.runs.find())
    assert typed == {"url": "postgresql://etl:[secret:url]@db/x"}
    with pytest.raises(NbflowError, match="url was not stored whole"):
        Form(project, "a.ipynb").run({PREFIX + "url": typed["url"]})
