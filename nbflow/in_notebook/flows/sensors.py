"""Ready-made sensors. Each call takes the options of `@sensor`."""

import glob
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nbflow.in_notebook.context import context
from nbflow.in_notebook.flows.functions import Sensor
from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Status
from nbflow.project.folder import Project


def file_sensor(path: Any, **options: Any) -> Any:
    """Wait for a file, or for one that matches a pattern. Gives the `path`. Date tokens are filled in.

    Options: `every` (60 seconds), `timeout` (a day), and the others of `nbflow.sensor`.

        path = nbflow.file_sensor("inbox/${yyyymmdd}-*.csv", every="5m", timeout="6h")
    """
    return _sensor(_file, "file_sensor", options, stays=True)(path)


def url_sensor(url: Any, **options: Any) -> Any:
    """Wait until a GET of the URL succeeds. Gives the URL. Date tokens are filled in.

    Options: `every` (60 seconds), `timeout` (a day), and the others of `nbflow.sensor`.

        nbflow.url_sensor("https://example.com/exports/${yyyy-mm-dd}.csv", every="5m")
    """
    return _sensor(_url, "url_sensor", options)(url)


def run_sensor(source: Any, day: Any = None, **options: Any) -> Any:
    """Wait until a run of this notebook or flow file has succeeded for `day`, by default this run's. Gives its id.

    Options: `every` (60 seconds), `timeout` (a day), and the others of `nbflow.sensor`.

        nbflow.run_sensor(source="orders.ipynb", day="${yyyy-mm-dd-1}")
    """
    return _sensor(_run, "run_sensor", options, stays=True)(source, day)


def _sensor(poll: Callable[..., Any], name: str, options: dict[str, Any], stays: bool = False) -> Any:
    return Sensor(name=name, function=poll, stays=stays).override(**options)


def _file(path: str | Path) -> str | None:
    """Wait for a file."""
    pattern = context.format(str(path))
    return pattern if Path(pattern).exists() else min(glob.glob(pattern, recursive=True), default=None)  # noqa: PTH207


def _url(url: str) -> str | None:
    """Wait until a URL answers."""
    import requests

    url = context.format(url)
    try:
        with requests.get(url, timeout=30, stream=True) as reply:
            print(f"{url} answered {reply.status_code}.")
            return url if reply.ok else None
    except (requests.ConnectionError, requests.Timeout) as error:
        print(f"{url} did not answer: {error}")
        return None


def _run(source: str | Path, day: Any) -> str | None:
    """Wait for another run to succeed."""
    from nbflow.model.times import parse_moment
    from nbflow.store import Store

    path = Path(source)
    if not path.is_file():
        raise NbflowError(f"There is no notebook or flow file {path.absolute()} to wait for.")
    project, wanted = Project.find(path), parse_moment(context.format(str(day or context.ds))).date()
    with Store(project) as store:
        runs = store.runs.newest(source=project.relative(path), status=Status.SUCCEEDED, by_hand=False)
    return next((run.id for run in runs if run.moment.date() == wanted and not run.only), None)
