from tests.web.serving import write_days


def test_failed_missing_and_empty_days_show_across_runs_and_the_latest_wins(work, site):
    write_days(work)
    work.notebook("parent.ipynb", "import nbflow\nnbflow.invoke('days.ipynb', days='2024-01-02,2024-01-07')")
    first = work.run(
        "days.ipynb", "-p", "days", "2024-01-01,2024-01-02,2024-01-03,2024-01-04,2024-01-05",
        "-p", "broken", "2024-01-02,2024-01-03", "-p", "empty", "2024-01-04", "-p", "closed", "2024-01-05", status=1,
    )  # fmt: skip
    work.run("parent.ipynb")
    assert site.calendar("notebook:days.ipynb") == {
        "2024-01-01": "succeeded, 2 rows",
        "2024-01-02": "succeeded, 2 rows",
        "2024-01-03": "failed",
        "2024-01-04": "empty, 0 rows",
        "2024-01-05": "empty",
        "2024-01-06": "missing",
        "2024-01-07": "succeeded, 2 rows",
    }
    assert "fetch 2024-01-03 failed" in site.get(f"/tasks/{first['children'][0]['id']}").text
    assert ">ValueError: no answer for 2024-01-02<" in site.get("/").text
    work.resume(first["id"], status=1)
    assert site.calendar("notebook:days.ipynb")["2024-01-02"] == "failed"
    work.write("mended", "")
    work.resume(first["id"])
    assert site.calendar("notebook:days.ipynb")["2024-01-03"] == "succeeded, 2 rows"


def test_a_day_of_several_accounts_is_as_bad_as_its_worst_and_rows_count_once(work, site):
    work.notebook(
        "accounts.ipynb",
        """
        import nbflow

        def account(item):
            assert item != {"day": "2024-01-02", "account": "a"}
            return nbflow.save([{"n": 1}], "data", partition=item)

        def day(day):
            nbflow.loop(account, [{"day": day, "account": name} for name in "abc"])

        nbflow.loop(day, ["2024-01-01"])
        nbflow.loop(account, [{"day": "2024-01-02", "account": name} for name in "abc"])
        """,
    )
    work.run("accounts.ipynb", status=1)
    assert site.calendar("notebook:accounts.ipynb") == {
        "2024-01-01": "succeeded, 3 rows",
        "2024-01-02": "failed, 2 rows",
    }


def test_a_schedule_misses_only_days_that_were_due_and_no_slot_hides_another(work, site):
    work.notebook(
        "job.ipynb",
        "import nbflow, os\nassert os.path.exists('mended') or f'{nbflow.context.logical_date:%d %H}' != '05 06'",
    )
    work.write("nbflow.toml", '[schedules.twice]\nrun = "job.ipynb"\ncron = "0 6,18 * 1 mon-fri"\npaused = true')
    work.nbflow("backfill", "twice", "--from", "2024-01-05", "--to", "2024-01-05", status=1)
    work.nbflow("backfill", "twice", "--from", "2024-01-09", "--to", "2024-01-09")
    assert site.calendar("schedule:twice") == {
        "2024-01-05": "failed",
        "2024-01-08": "missing",
        "2024-01-09": "succeeded",
    }
    work.write("mended", "")
    work.nbflow("backfill", "twice", "--from", "2024-01-05", "--to", "2024-01-05")
    assert site.calendar("schedule:twice")["2024-01-05"] == "succeeded"


def test_weekly_dates_and_backfills_by_day(work, site):
    weeks = "['2024-01-01', '2024-01-08', '2024-01-22', '2024-01-29']"
    work.notebook("weeks.ipynb", f"import nbflow\nnbflow.loop(str, {weeks})")
    work.nbflow("backfill", "weeks.ipynb", "--from", "2024-03-01", "--to", "2024-03-02")
    assert [day for day, state in site.calendar("notebook:weeks.ipynb").items() if state == "missing"] == ["2024-01-15"]
    assert "weeks.ipynb by day" in site.get("/calendar").text
