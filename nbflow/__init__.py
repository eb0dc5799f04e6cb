"""Run Jupyter notebooks as fast, resumable data pipelines.

    api = nbflow.Api("demo", rate="100/s")

    def fetch(day):
        rows = api.rows("/orders", params={"date": day}, select="data", paginate=nbflow.Cursor("next"))
        return nbflow.save(rows, "data/demo/orders", partition={"date": day})

    nbflow.loop(fetch, nbflow.dates("2024-01-01", "2024-01-31"), workers=8)

Run such a notebook with `nbflow run FILE -p NAME VALUE`, which sets the variables of its cell tagged "parameters".
After a failure, `nbflow resume` does what is left. `nbflow.*?` lists the names, and each has help with an example.
"""

import importlib
import os
import sys

# Names load on first use, so that `import nbflow` costs a notebook nothing.
_EXPORTS = {
    "model.errors": "NbflowError TaskFailed",
    "model.masking": "Secret",
    "in_notebook.outputs": "output exit skip",
    "in_notebook.subtasks": "then invoke notebook preview",
    "in_notebook.loops.loop": "loop repeat",
    "in_notebook.dates": "dates",
    "in_notebook.context": "context notify secret",
    "in_notebook.http": "Api ApiError Pages Offset Cursor NextUrl LinkHeader Bearer ApiKey Basic OAuth2",
    "in_notebook.saving.saver": "save",
    "in_notebook.saving.expect": "Expect",
    "in_notebook.reading.missing": "missing",
    "in_notebook.reading.latest": "latest",
    "in_notebook.reading.load": "load",
    "in_notebook.spark": "sql spark",
    "in_notebook.flows": "flow task sensor shell push pull file_sensor url_sensor run_sensor",
    "in_notebook.pod": "Pod",
    "python_api": "run",
    "views.history": "runs",
    "views.replies": "replies",
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'nbflow' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"nbflow.{_MODULE_OF[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__


if "ipykernel" in sys.modules and "NBFLOW_DRIVER" not in os.environ:
    importlib.import_module("nbflow.in_notebook.outputs").watch_kernel()
