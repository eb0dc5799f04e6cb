"""What runs, and what the output notebook holds."""

import json
import sys
from pathlib import Path

import nbformat
import pytest
import scrapbook

from tests.workspace import of_kind


def printed(task):
    cells = nbformat.read(task["notebook"], as_version=4).cells
    return "".join(output.get("text", "") for cell in cells for output in cell.get("outputs", ()))


def test_output_notebook_is_an_ordinary_papermill_notebook(work):
    work.notebook("a.ipynb", "print(x + 1)", "import scrapbook as sb; sb.glue('y', x * 2); x", params="x = 1")
    task = work.run("a.ipynb", "-p", "x", "20")
    notebook = nbformat.read(task["notebook"], as_version=4)
    nbformat.validate(notebook)
    assert [cell.metadata.tags for cell in notebook.cells[:2]] == [["parameters"], ["injected-parameters"]]
    assert [cell.execution_count for cell in notebook.cells] == [1, 2, 3, 4]
    assert notebook.cells[3].outputs[-1].data["text/plain"] == "20"
    assert notebook.metadata.language_info.name == "python"
    assert printed(task) == "21\n"
    book = scrapbook.read_notebook(task["notebook"])
    assert (book.parameters, book.scraps.data_dict) == ({"x": 20}, {"y": 40})
    assert (task["params"], task["outputs"]) == ({"x": 20}, {"y": 40})


def test_failure_shows_notebook_cell_traceback_and_how_to_resume(work):
    work.notebook("a.ipynb", "def half(n):\n    return n / 0", "half(x)", "print('unreached')", params="x = 1")
    result = work.nbflow("run", "a.ipynb", "-p", "x", "2", status=1)
    task = work.show()
    assert "a.ipynb, cell 3" in result.stderr
    assert "return n / 0" in result.stderr
    assert f"nbflow resume {task['id']}" in result.stderr
    assert "site-packages" not in result.stderr
    notebook = nbformat.read(task["notebook"], as_version=4)
    nbformat.validate(notebook)
    assert "An Exception was encountered" in notebook.cells[0].source
    assert printed(task) == ""


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("%nosuchmagic", "nosuchmagic"),
        ("get_ipython().showtraceback = lambda *a, **k: None\nraise ValueError('quiet')", "quiet"),
        ("import sys; sys.exit(3)", "SystemExit: 3"),
        ("input('name?')", "asks for input"),
        ("import os; os.kill(os.getpid(), 9)", "signal 9"),
        ("import os; os._exit(0)", "exited with status 0"),
        ("import nbflow, socket; nbflow.output(link=socket.socket())", "'link' can't be stored: socket.socket"),
    ],
)
def test_failure_never_looks_like_success(work, cell, cause):
    work.notebook("a.ipynb", "pass", cell)
    result = work.nbflow("run", "a.ipynb", status=1)
    assert cause in result.stderr
    assert "cell 2" in result.stderr


def test_kernel_that_stops_answering_fails(work):
    work.patch = "from nbflow.engine import kernels; kernels.SILENCE = 2"
    work.notebook("a.ipynb", "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)")
    assert "no sign of life" in work.run("a.ipynb", status=1)["error"]


def test_tags_skip_a_cell_or_let_it_raise(work):
    work.notebook("a.ipynb", ("1 / 0", "skip-execution"), ("1 / 0", "raises-exception"), "print('end')")
    assert printed(work.run("a.ipynb")) == "end\n"


def test_flood_of_prints_keeps_the_scrap_and_a_small_notebook(work):
    work.notebook(
        "a.ipynb",
        """
        import scrapbook
        for n in range(8_000):
            print("line", n, "of a flood" * 12, flush=True)
        scrapbook.glue("last", n)
        """,
    )
    task = work.run("a.ipynb")
    path = Path(task["notebook"])
    assert task["outputs"] == scrapbook.read_notebook(str(path)).scraps.data_dict == {"last": 7_999}
    assert path.stat().st_size < 400_000
    assert printed(task).endswith(f"line 7999 {'of a flood' * 12}\n")
    assert path.with_suffix(".log").read_text() == "".join(f"line {n} {'of a flood' * 12}\n" for n in range(8_000))


def test_forked_kernel_behaves_as_a_stock_one(work):
    work.write("sub/keep", "")
    cells = [
        "import asyncio, pandas\nawait asyncio.sleep(0.01)\npandas.DataFrame([range(40)])",
        "!echo from a shell",
        "%%capture held\nprint('hidden')",
        "held.stdout, len(In), _1.shape",
        "from IPython.display import clear_output\nprint('gone'); clear_output(); print('kept')",
        "handle = display('first', display_id=True)",
        "handle.update('second')",
        "%cd sub",
    ]
    work.notebook("a.ipynb", *cells)
    work.nbflow("a.ipynb", "stock.ipynb", program="papermill")
    stock, ours = (
        nbformat.read(path, as_version=4) for path in (work / "stock.ipynb", work.run("a.ipynb")["notebook"])
    )
    assert [cell.outputs for cell in ours.cells[:-1]] == [cell.outputs for cell in stock.cells[:-1]]
    assert ours.cells[-1].outputs[-1].text == f"{work / 'sub'}\n"


@pytest.mark.parametrize("env", [None, sys.executable], ids=["forked", "stock"])
def test_ipythons_exit_ends_the_notebook_as_sys_exit_does(work, env):
    work.notebook("sub.ipynb", "quit(code)\nprint('same cell')", "print('next cell')", params="code = 0")
    work.notebook("a.ipynb", f"import nbflow; sub = nbflow.notebook('sub.ipynb', env={env!r}); sub(); sub(code=3)")
    stopped, failed = work.run("a.ipynb", status=1)["children"]
    assert (stopped["status"], failed["error"]) == ("succeeded", "SystemExit: 3")
    assert "cell\n" not in printed(stopped) + printed(failed)


def test_a_display_that_no_notebook_file_can_hold_is_kept_as_text(work):
    odd = {
        "text/plain": 5,
        "application/x-chart": {"a": [1]},
        "text/html": ["a", "b"],
        "application/geo+json": {"a": 1},
    }
    work.notebook("a.ipynb", f"display({odd}, raw=True)", f"display('x', display_id=True).update({odd}, raw=True)")
    document = json.loads(Path(work.run("a.ipynb")["notebook"]).read_text())
    nbformat.validate(document)
    kept = odd | {"text/plain": "5", "application/x-chart": '{"a": [1]}'}
    assert [cell["outputs"][0]["data"] for cell in document["cells"]] == [kept, kept]


def test_an_error_whose_traceback_is_not_a_list_of_text_still_gives_a_valid_notebook(work):
    work.notebook("a.ipynb", "class Odd(Exception):\n    _render_traceback_ = lambda self: 'one line'\nraise Odd('no')")
    task = work.run("a.ipynb", status=1)
    assert "Odd: no" in str(task["error"])
    nbformat.validate(json.loads(Path(task["notebook"]).read_text()))


@pytest.mark.parametrize("autorestore", [False, True])
def test_ipython_profile_applies_to_each_kernel(work, autorestore):
    work.env["IPYTHONDIR"] = str(work / "ipython")
    work.write("ipython/profile_default/startup/own.py", "import os; started = os.getpid()")
    work.write("ipython/profile_default/ipython_config.py", "c.StoreMagics.autorestore = True" * autorestore)
    work.notebook("a.ipynb", "kept = 7", "%store kept", "import nbflow; nbflow.then('b.ipynb')")
    work.notebook("b.ipynb", "print(started == os.getpid(), 'kept' in dir())", "%store -r", "print(kept)")
    assert printed(work.run("a.ipynb")["children"][0]).split() == ["True", str(autorestore), "7"]


def test_files_left_open_and_exit_handlers_are_finished(work):
    work.notebook(
        "a.ipynb",
        """
        import atexit, gzip, pathlib
        plain, packed = open("plain", "w"), gzip.open("packed", "wt")
        plain.write("kept"), packed.write("kept")
        atexit.register(pathlib.Path("bye").touch)
        """,
    )
    work.run("a.ipynb")
    assert (
        (work / "plain").read_text() == __import__("gzip").decompress((work / "packed").read_bytes()).decode() == "kept"
    )
    assert (work / "bye").exists()


def test_each_notebook_gets_a_fresh_process_and_its_own_random_numbers(work):
    work.notebook(
        "draw.ipynb",
        """
        import nbflow, numpy, os, random
        assert not hasattr(numpy, "touched")
        numpy.touched = True
        nbflow.output(drawn=[os.getpid(), random.random(), numpy.random.random()])
        """,
    )
    work.notebook("a.ipynb", "import nbflow; nbflow.invoke('draw.ipynb'); nbflow.invoke('draw.ipynb')")
    first, second = (task["outputs"]["drawn"] for task in work.run("a.ipynb")["children"])
    assert all(one != other for one, other in zip(first, second, strict=True))


def test_notebook_that_prepares_its_imports_gets_a_bare_kernel(work):
    work.write("lib/requests.py", "mine = True")
    work.notebook(
        "b.ipynb",
        """
        import os, sys
        os.environ["OMP_NUM_THREADS"] = "1"
        sys.path.insert(0, "lib")
        assert "numpy" not in sys.modules
        import numpy, requests
        assert requests.mine
        """,
    )
    work.notebook("a.ipynb", "import nbflow, numpy, requests; nbflow.invoke('b.ipynb')")
    assert work.run("a.ipynb")["status"] == "succeeded"


def test_notebooks_read_their_own_folder_and_modules(work):
    for name in ("one", "two"):
        work.write(f"{name}/id.txt", name)
        work.write(f"{name}/mine.py", f"name = {name!r}")
        work.notebook(f"{name}/a.ipynb", "import mine, nbflow; nbflow.output(id=open('./id.txt').read() + mine.name)")
    work.notebook("a.ipynb", "import nbflow; nbflow.then('one/a.ipynb'); nbflow.then('two/a.ipynb')")
    assert [task["outputs"]["id"] for task in work.run("a.ipynb")["children"]] == ["oneone", "twotwo"]
    assert work.run("one/a.ipynb", "--cwd", "two")["outputs"]["id"] == "twotwo"


def test_long_path_with_spaces_accents_and_braces_under_the_c_locale(work):
    folder = work / ("données {x} " + "long " * 30)
    work.notebook(folder / "é {a}.ipynb", "import nbflow; print('é'); nbflow.output(text=text)", params="text = ''")
    work.env = {"LC_ALL": "C", "TMPDIR": str(folder)}
    result = work.nbflow("run", "é {a}.ipynb", "-p", "text", "ü", "--json", cwd=folder)
    assert json.loads(result.stdout)["outputs"] == {"text": "ü"}


def test_notebooks_as_people_save_them(work):
    clean = json.loads(work.notebook("clean.ipynb", "print(x)", params="x = 1").read_text())
    (work / "bom.ipynb").write_bytes(b"\xef\xbb\xbf" + json.dumps(clean, indent=1).replace("\n", "\r\n").encode())
    work.write("bare.ipynb", json.dumps(clean | {"metadata": {}}))
    work.write("old.ipynb", nbformat.writes(nbformat.from_dict(clean), version=3))
    work.write("percent.py", '# %% tags=["parameters"]\nx = 1\n\n# %%\nprint(x)\n')
    work.write("text.md", '# Title\n\n```python tags=["parameters"]\nx = 1\n```\n\n```python\nprint(x)\n```\n')
    names = ["bom.ipynb", "bare.ipynb", "old.ipynb", "percent.py", "text.md"]
    work.notebook("all.ipynb", f"import nbflow\nfor name in {names}: nbflow.invoke(name, x=7)")
    assert [printed(task) for task in work.run("all.ipynb")["children"]] == ["7\n"] * 5


@pytest.mark.parametrize(("text", "cause"), [("{\n<<<<<<< HEAD\n", "conflict markers"), ("", "not a notebook")])
def test_broken_notebook_is_refused(work, text, cause):
    work.write("a.ipynb", text)
    assert cause in work.nbflow("run", "a.ipynb", status=2).stderr
    assert not (work / "nbflow-runs").exists()


def test_other_kernels_start_from_their_kernelspec(work):
    start = "from ipykernel.kernelapp import launch_new_instance as go; go()"
    spec = {"argv": [sys.executable, "-c", start, "-f", "{connection_file}"], "env": {"WHO": "other"}}
    work.write("jupyter/kernels/other/kernel.json", json.dumps(spec | {"display_name": "o", "language": "python"}))
    work.env = {"JUPYTER_PATH": str(work / "jupyter")}
    work.notebook("a.ipynb", "import nbflow, os; nbflow.output(who=os.environ['WHO'])", kernel="other")
    assert work.run("a.ipynb")["outputs"] == {"who": "other"}
    work.notebook("b.ipynb", "pass", kernel="othre")
    assert "Did you mean 'other'" in work.nbflow("run", "b.ipynb", status=None).stderr


def test_thirty_two_kernels_start_at_once(work):
    work.write("nbflow.toml", "workers = 32")
    work.notebook(
        "meet.ipynb",
        """
        import os, time
        open(f"here/{n}", "w").close()
        while len(os.listdir("here")) < 32:
            time.sleep(0.05)
        """,
        params="n = 0",
    )
    (work / "here").mkdir()
    work.notebook("a.ipynb", "import nbflow; nbflow.loop(lambda n: nbflow.invoke('meet.ipynb', n=n), range(32), 32)")
    assert len(of_kind(work.run("a.ipynb", "--timeout", "2m"), "notebook")) == 33


def test_papermill_can_use_the_engine(work):
    work.notebook("a.ipynb", "import scrapbook as sb; sb.glue('y', x + 1); print(x)", "assert x < 5", params="x = 1")
    work.nbflow("--engine", "nbflow", "a.ipynb", "out.ipynb", "-p", "x", "2", program="papermill")
    assert scrapbook.read_notebook(str(work / "out.ipynb")).scraps.data_dict == {"y": 3}
    failed = work.nbflow("--engine", "nbflow", "a.ipynb", "bad.ipynb", "-p", "x", "9", program="papermill", status=1)
    assert "AssertionError" in failed.stderr
    assert "An Exception was encountered" in (work / "bad.ipynb").read_text()


def test_last_good_notebook_survives_a_save_that_fails(work):
    work.notebook(
        "a.ipynb",
        """
        import glob, time
        print("first")
        while not glob.glob("nbflow-runs/*/a.ipynb"):
            time.sleep(0.05)
        """,
        "from IPython.display import HTML; HTML('x' * 50_000_000)",
    )

    def small_disk():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, 10_000_000))

    result = work.nbflow("run", "a.ipynb", status=1, preexec_fn=small_disk)
    assert "File too large" in result.stderr
    assert printed(work.show()) == "first\n"
    assert not list(work.folder.glob("nbflow-runs/*/.*partial"))


def test_tracebacks_number_cells_as_the_source_notebook_does(work):
    body = "def fail(item):\n    raise ValueError(item)"
    work.notebook("job.ipynb", body, "", "", "import nbflow\nnbflow.loop(fail, [n])", params="n = 1")
    printed = work.nbflow("run", "job.ipynb", "-p", "n", "2", status=1).text
    assert "failed in cell 5" in printed and 'File "Cell 2", line 2' in printed
    log = work.nbflow("logs").stdout
    assert 'File "Cell 5", line 2' in log and "In[" not in printed + log
