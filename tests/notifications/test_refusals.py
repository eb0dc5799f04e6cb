"""A run that is refused, or whose disk fills, tells the channels, as one that fails does."""

import resource

import pytest

WRONG_ARGUMENT = "import nbflow\n@nbflow.task\ndef one(n): pass\n@nbflow.flow\ndef main(): one(m=1)\n"


@pytest.mark.parametrize(
    ("arguments", "settings", "cause"),
    [
        (["a.ipynb", "-p", "dya", "1"], "", "has no parameter 'dya'"),
        (["gone.ipynb"], "", "There is no notebook"),
        (["a.ipynb", "--retrys", "2"], "", "--retrys"),
        ([], "", "Missing argument"),
        (["a.ipynb"], "wrokers = 2", "unknown key 'wrokers'"),
        (["flow.py"], "", "flow.py"),
    ],
)
def test_refused_run_sends_one_failure_message(work, hook, arguments, settings, cause):
    work.notebook("a.ipynb", "pass", params="day = 1")
    work.write("flow.py", WRONG_ARGUMENT)
    work.write("nbflow.toml", f'{settings}\n[notify]\nurls = ["{hook.url}"]\nrun = "failure"')
    work.nbflow("run", *arguments, status=2)
    (message,) = hook.received
    assert message["type"] == "failure"
    assert cause in message["message"]


def test_refusal_goes_to_the_command_lines_channel_without_secrets(work, hook):
    work.notebook("a.ipynb", "pass", params="day = 1\npassword = ''")
    given = ["-p", "password", "battery-staple", "-p", "day", "battery-staple", "--notify", hook.url]
    work.nbflow("run", "a.ipynb", *given, status=2)
    (body,) = hook.bodies("run")
    assert "[secret:password]" in body and "battery" not in body


def test_refusal_is_not_sent_when_runs_are_never_reported(work, hook):
    work.write("nbflow.toml", f'[notify]\nurls = ["{hook.url}"]\nrun = "never"')
    work.nbflow("run", "gone.ipynb", status=2)
    assert not hook.asked


def test_full_disk_gives_one_error_and_a_run_that_can_be_resumed(work, hook):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2_000_000, 2_000_000))

    work.write("nbflow.toml", f'[notify]\nurls = ["{hook.url}"]\nrun = "failure"')
    work.notebook("a.ipynb", "import nbflow; nbflow.output(n=len(nbflow.loop(lambda n: 'x' * 2000, range(3000))))")
    lines = work.nbflow("run", "a.ipynb", status=1, preexec_fn=small_disk).stderr.splitlines()
    assert len(lines) < 10, lines
    assert "disk full" in lines[-1] and "nbflow resume" in lines[-1]
    assert "disk full" in hook.bodies("run")[-1]
    assert work.resume()["outputs"] == {"n": 3000}
