import pytest

SCHEDULE = '[schedules.job]\nrun = "typed.ipynb"\ncron = "0 6 * * *"\n'
PARAMS = 'params = { code = "007", version = "1.10", dry = false, day = "2024/01/03" }'
OPTIONS = ["-p", "code", "007", "-p", "version", "1.10", "-p", "dry", "false", "-p", "day", "20240103"]


@pytest.mark.parametrize(("name", "params", "options"), [("job", PARAMS, []), ("typed.ipynb", "", OPTIONS)])
def test_parameters_keep_their_type_through_a_slot_and_its_resume(work, backfill, name, params, options):
    work.write("nbflow.toml", SCHEDULE + params)
    work.notebook(
        "typed.ipynb",
        "print(repr((code, version, dry, day)), file=open('log', 'a')); open('go')",
        params="from datetime import date\ncode, version, dry = '', '', True\nday: date = None",
    )
    backfill(name, "2024-01-01", "2024-01-01", *options, status=1)
    work.write("go", "")
    work.resume()
    assert (work / "log").read_text() == "('007', '1.10', False, datetime.date(2024, 1, 3))\n" * 2
