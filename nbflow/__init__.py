"""Run Jupyter notebooks as fast, resumable data pipelines.

Names load on first use, so that `import nbflow` costs a notebook nothing.
"""

import importlib
import os
import sys

_HOMES = {
    "model.errors": "NbflowError TaskFailed",
    "model.masking": "Secret",
    "client.outputs": "output exit skip",
    "client.subtasks": "then invoke notebook preview",
    "client.loops": "loop repeat",
    "client.runtime": "context notify secret",
    "http": "Api ApiError Pages Offset Cursor NextUrl LinkHeader Bearer ApiKey Basic OAuth2",
    "saving": "save",
    "sparkclient": "sql spark dates",
    "flows": "flow task sensor shell push pull file_sensor url_sensor run_sensor",
    "cluster.pod": "Pod",
    "history": "runs",
    "views.replies": "replies",
}
_HOME = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = list(_HOME)


def __getattr__(name: str) -> object:
    if name not in _HOME:
        raise AttributeError(f"module 'nbflow' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"nbflow.{_HOME[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__


if "ipykernel" in sys.modules and "NBFLOW_DRIVER" not in os.environ:
    importlib.import_module("nbflow.client.outputs").watch_scraps()
