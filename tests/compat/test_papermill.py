import json

IMPORT_ENGINE = "from nbflow.engine.local import import_notebook_engine; import_notebook_engine()"


def test_the_engine_is_imported_without_arrow_and_requests(work):
    check = "import sys; assert not {'pyarrow', 'requests'} & sys.modules.keys()"
    work.nbflow("-c", f"{IMPORT_ENGINE}; {check}", program="python")


def test_papermill_is_whole_for_others_in_a_process_that_runs_notebooks(work):
    work.notebook("a.ipynb", "print(x)", params="x = 0")
    run = "import papermill; papermill.execute_notebook('a.ipynb', 'out.ipynb', {'x': 7}, engine_name='nbflow')"
    work.nbflow("-c", f"{IMPORT_ENGINE}; {run}", program="python")
    [output] = json.loads((work / "out.ipynb").read_text())["cells"][-1]["outputs"]
    assert "".join(output["text"]) == "7\n"
