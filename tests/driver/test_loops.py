"""Loops, and what a resume of one runs again."""

import os

import pytest

from tests.workspace import of_kind

SETUP = """
import nbflow, os
def note(*words):
    with open("calls", "a") as calls:
        print("/".join(map(str, words)), file=calls)
def trip(condition=True):
    if condition and not os.path.exists("fixed"):
        raise ValueError("tripped")
"""


def resumed(work, *cells, status=1):
    """Run until it trips, fix that, and resume. Gives the final tree and the calls that the resume made."""
    work.notebook("a.ipynb", SETUP, *cells)
    work.run("a.ipynb", status=status)
    before = len(work.words("calls"))
    work.write("fixed", "")
    return work.resume(), work.words("calls")[before:]


def test_resume_runs_only_the_missing_items(work):
    tree, calls = resumed(
        work,
        """
        def square(n):
            note(n)
            trip(n in (3, 7))
            return (n, n * n)
        results = nbflow.loop(square, range(10), workers=4)
        assert results == [(n, n * n) for n in range(10)]
        """,
    )
    assert sorted(calls) == ["3", "7"]
    assert [item["name"] for item in of_kind(tree, "item")] == list("0123456789")


def test_resume_after_a_killed_kernel_keeps_every_ended_item(work):
    body = """
        def body(n):
            note(n)
            if n == 5 and not os.path.exists("fixed"):
                os.kill(os.getpid(), 9)
            return n
    """
    assert resumed(work, body, "nbflow.loop(body, range(8))")[1] == ["5", "6", "7"]


@pytest.mark.parametrize(
    ("mode", "status", "tried"), [("continue", 1, "0123"), ("stop", 1, "01"), ("ignore", 0, "0123")]
)
def test_error_modes(work, mode, status, tried):
    loop = f"results = nbflow.loop(lambda n: note(n) or trip(n == 1) or n, range(4), on_error={mode!r})"
    work.notebook("a.ipynb", SETUP, loop, "nbflow.output(results=results, failed=[f.item for f in results.failures])")
    tree = work.run("a.ipynb", status=status)
    assert work.words("calls") == list(tried)
    assert tree["outputs"] == ({"results": [0, None, 2, 3], "failed": [1]} if mode == "ignore" else {})
    work.write("fixed", "")
    assert work.resume()["outputs"] == {"results": [0, 1, 2, 3], "failed": []}
    assert sorted(work.words("calls")) == list("01123")


def test_items_retry_skip_and_keep_their_prints_apart(work):
    work.notebook(
        "a.ipynb",
        SETUP,
        """
        def body(word):
            print("start", word)
            trip(word == "b" and nbflow.context.attempt < 3)
            if word == "c":
                nbflow.skip("nothing today")
            print("end", nbflow.context.index)
            return word
        nbflow.output(results=nbflow.loop(body, ["a", "b", "c", "a"], workers=4, retries=2, retry_delay=0.01))
        """,
    )
    tree = work.run("a.ipynb")
    assert tree["outputs"]["results"] == ["a", "b", None, "a"]
    assert [(item["status"], item["attempt"], item["printed"]) for item in of_kind(tree, "item")] == [
        ("succeeded", 1, "start a\nend 0\n"),
        ("succeeded", 3, "start b\nend 1\n"),
        ("skipped", 1, "start c\n"),
        ("succeeded", 1, "start a\nend 3\n"),
    ]


@pytest.mark.parametrize(
    ("start", "effect", "total"),
    [
        ("seen = []", "seen.append(n)", "sum(seen)"),
        ("seen = {'all': []}\ndef keep(n): seen['all'].append(n)", "keep(n)", "sum(seen['all'])"),
        ("seen = 0", "global seen; seen += n", "seen"),
        ("class Box: n = 0\nseen = Box()", "seen.n += n", "seen.n"),
        ("import numpy; seen = numpy.zeros(5)", "seen[n] = n", "int(seen.sum())"),
        ("seen = [0] * 100_000", "seen[n] = n", "sum(seen)"),
    ],
)
def test_item_whose_effect_cannot_be_restored_runs_again(work, start, effect, total):
    body = f"def body(n):\n    {effect}\n    trip(n == 3)\n    return n"
    tree, _ = resumed(work, start, body, f"nbflow.loop(body, range(5)); nbflow.output(total={total})")
    assert tree["outputs"] == {"total": 10}


def test_item_that_returned_nothing_is_not_repeated(work):
    assert resumed(work, "nbflow.loop(lambda n: note(n) or trip(n == 1), range(3))")[1] == ["1"]


@pytest.mark.parametrize(
    ("account", "read", "again"),
    [("name", "account", ["b/2"]), ("logging.getLogger(name)", "account.name", ["b/2"])],
)
def test_reordered_accounts_get_their_own_results(work, account, read, again):
    tree, calls = resumed(
        work,
        f"""
        import logging
        def fetch(day):
            note({read}, day)
            trip({read} == "b" and day == 2)
            return {read} + str(day)
        got = {{}}
        for name in ["b", "a"] if os.path.exists("fixed") else ["a", "b"]:
            account = {account}
            got[name] = nbflow.loop(fetch, [1, 2])
        nbflow.output(**got)
        """,
    )
    assert tree["outputs"] == {"a": ["a1", "a2"], "b": ["b1", "b2"]}
    assert calls == again


def test_opaque_account_does_not_inherit_from_a_loop_that_was_cut_short(work):
    tree, _ = resumed(
        work,
        """
        import logging
        for name in ["b", "a"] if os.path.exists("fixed") else ["a", "b"]:
            account = logging.getLogger(name)
            nbflow.output(**{name: nbflow.loop(lambda day: trip(day == 2) or account.name, [1, 2])})
        """,
    )
    assert tree["outputs"] == {"a": ["a", "a"], "b": ["b", "b"]}


def test_key_lets_loops_that_look_alike_be_reused(work):
    loops = """
        for name in "ab":
            os.environ["AT"] = name
            nbflow.loop(lambda n: note(n) or trip(n == 2 and os.environ["AT"] == "b") or n, [1, 2], key=name)
    """
    assert resumed(work, loops)[1] == ["2"]


def test_nested_loops_that_invoke_subtasks_resume_at_the_leaf(work):
    work.notebook(
        "page.ipynb", SETUP, "note(a, d); trip((a, d) == ('y', 2)); nbflow.output(v=f'{a}{d}')", params="a = d = None"
    )
    tree, calls = resumed(
        work,
        """
        def account(a):
            return nbflow.loop(lambda d: nbflow.invoke("page.ipynb", a=a, d=d)["v"], [1, 2], workers=2)
        nbflow.output(got=nbflow.loop(account, ["x", "y"], workers=2))
        """,
    )
    assert (tree["outputs"], calls) == ({"got": [["x1", "x2"], ["y1", "y2"]]}, ["y/2"])


def test_items_follow_their_value_when_the_list_changes(work):
    items = "[4, 3, 1] if os.path.exists('fixed') else [1, 2, 3]"
    tree, calls = resumed(work, f"nbflow.output(got=nbflow.loop(lambda n: note(n) or trip(n == 3) or -n, {items}))")
    assert (tree["outputs"], calls) == ({"got": [-4, -3, -1]}, ["4", "3"])
    assert sorted(item["name"] for item in of_kind(tree, "item")) == ["1", "3", "4"]


def test_repeat_goes_on_from_the_last_finished_round(work):
    tree, calls = resumed(
        work,
        """
        def page(previous):
            note(previous)
            trip(previous == 2)
            return (previous or 0) + 1
        nbflow.output(got=nbflow.repeat(page, until=lambda n: n == 4, limit=10))
        """,
    )
    assert (tree["outputs"], calls) == ({"got": [1, 2, 3, 4]}, ["2", "3"])
    work.notebook("b.ipynb", "import nbflow; nbflow.repeat(lambda: 0, until=bool, limit=3)")
    assert "after 3 rounds" in work.run("b.ipynb", status=1)["error"]


def test_rows_of_a_dataframe_are_items(work):
    rows = "pandas.DataFrame({'a': [1, 2], 'day': pandas.to_datetime(['2024-01-01', '2024-01-02'])})"
    work.notebook(
        "a.ipynb", f"import nbflow, pandas; nbflow.output(got=nbflow.loop(lambda r: r.a + r['day'].day, {rows}))"
    )
    assert work.run("a.ipynb")["outputs"] == {"got": [2, 4]}


def test_empty_loop_says_so(work):
    work.notebook("a.ipynb", "import nbflow; nbflow.loop(print, [])")
    assert "no items" in work.nbflow("run", "a.ipynb").stdout


def test_report_of_a_long_loop_is_short_and_keeps_what_matters(work):
    work.notebook(
        "a.ipynb",
        """
        import nbflow
        def fetch(n):
            assert n != 450, "it began here " + "and went on " * 30 + "to the cause"
            return nbflow.save([{"n": n}] * 3, "data") if n == 0 else n
        nbflow.loop(fetch, range(500), on_error="stop")
        """,
    )
    lines = work.nbflow("run", "a.ipynb", status=1).stdout.splitlines()
    assert len(lines) < 25
    assert any("450 succeeded, 1 failed, 49 left" in line for line in lines)
    assert any("✗ 450" in line and "it began here" in line and line.endswith("to the cause") for line in lines)
    assert lines[-1] == "Saved 3 rows."


def test_live_tree_shows_failures_while_the_loop_goes_on(work):
    work.notebook("a.ipynb", "import nbflow, time; nbflow.loop(lambda n: time.sleep(300 / n), [0, 1])")
    work.env |= {"TERM": "xterm", "COLUMNS": "100"}
    screen, terminal = os.openpty()
    work.start("run", "a.ipynb", stderr=terminal)
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as stream:
        shown = b""
        while b"1 of 2, 1 failed" not in shown or b"0  failed: ZeroDivisionError" not in shown:
            shown += stream.read(4096)


def test_second_of_two_equal_loops_is_not_taken_for_an_item_of_the_first(work):
    work.notebook("a.ipynb", "import nbflow; nbflow.loop(abs, [1, 2]); nbflow.loop(abs, [3])")
    loops = work.run("a.ipynb")["children"]
    assert [[item["name"] for item in loop["children"]] for loop in loops] == [["1", "2"], ["3"]]
