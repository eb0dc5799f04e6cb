"""Which finished item stands for which, when a run is resumed."""

from tests.driver.test_loops import SETUP, resumed


def test_same_item_twice_runs_twice_even_across_a_resume(work):
    body = "def body(n):\n    trip(os.path.getsize('calls') == 2)\n    note(n)\n    return n"
    work.write("calls", "")
    tree, calls = resumed(work, body, "nbflow.output(got=nbflow.loop(body, [7, 7, 7], on_error='stop'))")
    assert (tree["outputs"], calls) == ({"got": [7, 7, 7]}, ["7", "7"])


def test_accounts_keep_their_own_results_when_their_secrets_change(work):
    work.notebook(
        "a.ipynb",
        SETUP,
        """
        def fetch(day):
            trip(token.startswith("bob") and day == 2)
            return token[0] + str(day)
        for name in ["BOB", "ANN"] if os.path.exists("fixed") else ["ANN", "BOB"]:
            token = nbflow.secret(name)
            nbflow.output(**{name: nbflow.loop(fetch, [1, 2])})
        """,
    )
    work.write(".env", "ANN=ann-old\nBOB=bob-old")
    work.run("a.ipynb", status=1)
    work.write("fixed", "")
    work.write(".env", "ANN=ann-new\nBOB=bob-new")
    assert work.resume()["outputs"] == {"ANN": ["a1", "a2"], "BOB": ["b1", "b2"]}


def test_accounts_whose_tokens_came_in_one_secret_parameter_never_swap_results(work):
    work.notebook(
        "a.ipynb",
        SETUP,
        """
        def fetch(day):
            trip(token.startswith("bob") and day == 2)
            return token[0] + str(day)
        for token in credentials:
            nbflow.output(**{token[0]: nbflow.loop(fetch, [1, 2])})
        """,
        params="credentials = ['']",
    )
    work.run("a.ipynb", "-p", "credentials", "ann-old,bob-old", status=1)
    work.write("fixed", "")
    assert work.resume("-p", "credentials", "bob-new,ann-new")["outputs"] == {"a": ["a1", "a2"], "b": ["b1", "b2"]}


def test_secret_does_not_inherit_from_the_loop_of_another_that_was_cut_short(work):
    work.notebook(
        "a.ipynb",
        SETUP,
        """
        for token in credentials:
            print(token)
            nbflow.output(**{token[0]: nbflow.loop(lambda day: trip(day == 2) or token[0], [1, 2])})
        """,
        params="credentials = ['']",
    )
    work.run("a.ipynb", "-p", "credentials", "ann-token,bob-token", status=1)
    work.write("fixed", "")
    assert work.resume("-p", "credentials", "bob-token,ann-token")["outputs"] == {"a": ["a", "a"], "b": ["b", "b"]}
    assert "ann-token" not in work.nbflow("logs").stdout


def test_clash_of_two_loops_says_what_tells_them_apart(work):
    save = "lambda day: nbflow.save([{'a': account}], 'out', partition={'day': day})"
    work.notebook("a.ipynb", "import nbflow", f"for account in 'xy': nbflow.loop({save}, [1])")
    assert "and loop (with its own `account`) > 1" in work.nbflow("run", "a.ipynb", status=1).stderr
