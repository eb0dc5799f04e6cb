def test_an_unusual_day_is_a_warning_even_if_only_failures_are_asked_for(work, hook):
    work.write("nbflow.toml", '[notify]\nrun = "failure"')
    load = """
        import nbflow
        days = nbflow.dates("2024-01-01", "2024-01-31")
        rows = [{"date": day, "id": id} for day in days for id in range(50 if str(day) == halved else 100)]
        nbflow.save(rows, "data", partition=["date"], replace=True)
    """
    work.notebook("job.ipynb", load, params='halved = ""')
    work.run("job.ipynb", "--notify", hook.url)
    assert hook.received == []

    work.run("job.ipynb", "-p", "halved", "2024-01-17", "--notify", hook.url)
    [message] = hook.received
    assert message["type"] == "warning"
    assert "succeeded with unusual data" in message["title"]
    assert "data date=2024-01-17: 50 rows, where a Wednesday usually has 100." in message["message"]

    # The mark outlasts a refetch of the same rows.
    work.nbflow("data", "data", "--fine", "2024-01-17")
    assert work.run("job.ipynb", "-p", "halved", "2024-01-17", "--notify", hook.url)["warnings"] == []
    assert len(hook.received) == 1
