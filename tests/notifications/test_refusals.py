"""A run that is refused tells the channels, as one that fails does."""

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
