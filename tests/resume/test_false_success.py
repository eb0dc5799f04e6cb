"""Work that would be lost, though every task succeeded, is done or refused."""

import pytest

from tests.resume.project import DAYS, loop
from tests.workspace import walk

SAVE_ACCOUNT = "nbflow.save(fetch(account), 'out/orders', partition={'date': DAYS[0]})"


def test_lambda_that_calls_an_async_function_is_run_or_refused(project):
    project.job(
        "async def load(day):\n    return len(fetch(day))",
        "nbflow.output(results=list(nbflow.loop(lambda day: load(day), DAYS)))",
    )
    result = project.nbflow("run", "job.ipynb", status=None)

    if result.returncode == 0:
        assert (project.fetched(), project.show()["outputs"]) == (DAYS, {"results": [3] * 6})
    else:
        assert "async" in project.show()["error"]


@pytest.mark.parametrize(
    "source",
    [
        "for account in 'abc':\n    nbflow.invoke('account.ipynb', account=account)",
        "nbflow.loop(nbflow.notebook('account.ipynb'), [{'account': account} for account in 'abc'])",
        "@nbflow.flow\ndef accounts():\n    nbflow.notebook('account.ipynb').map(account=list('abc'))\n\naccounts()",
        "from concurrent.futures import ThreadPoolExecutor\n"
        + loop(
            f"with ThreadPoolExecutor(3) as pool:\n    return list(pool.map(lambda account: {SAVE_ACCOUNT}, 'abc'))",
            items="DAYS[:1]",
        ),
    ],
    ids=["subtasks", "a loop of subtasks", "a map", "threads in a body"],
)
def test_two_that_replace_one_partition_are_refused(project, source):
    project.job(SAVE_ACCOUNT, name="account.ipynb", params="account = ''")
    project.job(source)
    run = project.run("job.ipynb", status=1)

    assert any(f"date={DAYS[0]}" in (task["error"] or "") for task in walk(run)), run["error"]
    assert project.saved() in [project.served([account]) for account in "abc"]


def test_saving_page_by_page_to_one_partition_is_refused(project):
    body = "for row in fetch(day):\n    nbflow.save([row], 'out/orders', partition={'date': day})"
    project.job(loop(body, items="DAYS[:1]"))

    assert "at once" in project.run("job.ipynb", status=1)["error"]


def test_item_that_is_retried_may_replace_its_own_partition(project):
    body = "nbflow.save(fetch(day), 'out/orders', partition={'date': day})\ncheck('saved')"
    project.job(loop(body, "retries=1, retry_delay=0"))
    project.fail_once("saved")

    assert project.run("job.ipynb")["rows"] == 18
    assert project.saved() == project.served()


def test_map_keeps_the_place_of_a_skipped_item(project):
    project.job(
        """
        @nbflow.task
        def double(number):
            if number == 2:
                nbflow.skip("nothing today")
            return number * 2

        @nbflow.task
        def pair(numbers, results):
            return [list(both) for both in zip(numbers, results)]

        @nbflow.flow
        def doubles():
            return pair([1, 2, 3], double.map([1, 2, 3]))

        nbflow.output(pairs=doubles())
        """
    )

    assert project.run("job.ipynb")["outputs"] == {"pairs": [[1, 2], [2, None], [3, 6]]}
