def test_a_worker_reads_the_projects_own_data(remote):
    remote.notebook(
        "job.ipynb",
        """
        import datetime, os, nbflow
        days, found = nbflow.dates("2024-01-01", "2024-01-03"), []
        for to, place in [("data", {}), ("sqlite:///shop.db", {"table": "orders"})]:
            nbflow.save([], to, partition={"date": days[0]}, **place)
            nbflow.save([{"id": 2**60 + 1, "tags": [1]}, {"id": None}], to, partition={"date": days[1]}, **place)
            rows = nbflow.load(to, **place, date=days)
            assert rows.dropna().to_dict("records") == [{"id": 2**60 + 1, "tags": [1], "date": days[1]}]
            found.append([nbflow.missing(to, **place, date=days), nbflow.latest(to, "id", **place)])
        assert not os.path.exists("data")
        open("own.csv", "w").write("n\\n1\\n")
        nbflow.output(found=found, own=nbflow.latest("own.csv", "n"))
        nbflow.missing("/no/such/mount", date=days)
        """,
    )
    tree = remote.run("job.ipynb", status=1)
    assert "/no/such/mount is outside the project" in tree["error"]
    assert tree["outputs"] == {"found": [[["2024-01-03"], 2**60 + 1]] * 2, "own": 1}
