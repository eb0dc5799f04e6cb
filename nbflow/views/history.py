"""Past runs, as a DataFrame."""

from html import escape
from pathlib import Path

import pandas

from nbflow.in_notebook.connection import ProjectCopy
from nbflow.in_notebook.runtime import InteractiveRuntime, runtime
from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Failure, Run
from nbflow.model.values import brief, encode
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.views.cell import failed_notebooks, notebook_link
from nbflow.views.run_json import summary
from nbflow.views.text import gist

COLUMNS = (
    "id name source status logical_date started seconds rows schedule by_hand params outputs notebook error failed_in"
)

_SHOWN = "notebook status error failed_in logical_date rows seconds schedule by_hand id params"
"""What Jupyter shows of the whole frame, which is too wide to read. The links come first, so they are in view."""


class RunsFrame(pandas.DataFrame):  # type: ignore[misc]
    """A DataFrame that shows its `notebook` column as links, also after filtering or sorting."""

    @property
    def _constructor(self) -> type["RunsFrame"]:
        return RunsFrame

    def _repr_html_(self) -> str:
        if "notebook" not in self.columns:
            return str(super()._repr_html_())
        most = pandas.get_option("display.max_rows") or len(self)
        shown = pandas.DataFrame(self).head(most)
        if list(shown.columns) == COLUMNS.split():
            shown = shown.assign(notebook=shown.notebook.fillna(shown.name))[_SHOWN.split()]
        head = "".join(f"<th>{escape(str(name))}</th>" for name in ("", *shown.columns))
        rows = (
            f"<tr><th>{escape(str(index))}</th>{''.join(map(_cell, shown.columns, values))}</tr>"
            for index, *values in shown.itertuples()
        )
        more = f"<p>and {len(self) - most:,} more</p>" if len(self) > most else ""
        return f'<table class="dataframe"><thead><tr>{head}</tr></thead><tbody>{"".join(rows)}</tbody></table>{more}'


def runs(
    notebook: str | Path | None = None,
    *,
    status: str | None = None,
    schedule: str | None = None,
    limit: int | None = 1000,
) -> RunsFrame:
    """Returns the project's runs as a DataFrame, newest first, which in Jupyter links to their output notebooks.

        nbflow.runs("parent.ipynb", status="failed")

    Args:
        notebook: Only the runs of this file, as a path from here.
        status: Only those that are "running", "succeeded", "failed", "skipped" or "cancelled".
        schedule: Only those of this schedule.
        limit: How many to load. None loads them all.
    """
    if ProjectCopy.find():
        raise NbflowError("runs() reads the project's store, which a task on another machine can't reach.")
    if limit is not None and (not isinstance(limit, int) or limit < 0):
        raise NbflowError(f"limit={limit!r} is not a number of runs. Use None for all of them.")
    project = Project.find(Path(notebook) if notebook else None)
    with Store(project) as store:
        found = store.runs.newest(
            source=project.relative(Path(notebook)) if notebook else None,
            status=status,
            schedule=schedule or None,
            limit=-1 if limit is None else limit,
        )
        frame = RunsFrame([_row(store, run) for run in found], columns=COLUMNS.split())
    # One column holds one zone. A logical date keeps its own wall-clock time, so that it stays the same day.
    frame["logical_date"] = pandas.to_datetime([run.moment.replace(tzinfo=None) for run in found])
    frame["started"] = pandas.to_datetime(frame["started"], utc=True)
    return RunsFrame(frame.astype({"seconds": "float64", "rows": "Int64", "by_hand": "bool"}))


def _row(store: Store, run: Run) -> dict[str, object]:
    root = store.runs.root(run)
    failed = failed_notebooks(store, root) if root.error else []
    # A run by hand has every try of its cells, of which the last counts.
    cause = max(failed, key=lambda task: task.ended or 0, default=None)
    return summary(store, run, root) | {"failed_in": cause and str(store.notebook(cause))}


def _cell(column: object, value: object) -> str:
    if pandas.api.types.is_scalar(value) and pandas.isna(value):
        return "<td></td>"
    if column in ("notebook", "failed_in") and Path(str(value)).is_absolute():
        # Jupyter resolves a link from the notebook's folder, wherever the kernel has gone.
        folder = current.notebook.path().parent if isinstance(current := runtime(), InteractiveRuntime) else Path.cwd()
        return f"<td>{notebook_link(Path(str(value)), folder)}</td>"
    if column == "error":
        return f'<td style="text-align: left; min-width: 24em">{escape(gist(Failure(str(value))))}</td>'
    if isinstance(value, pandas.Timestamp):
        value = f"{value:%Y-%m-%d %H:%M:%S %Z}"
    elif isinstance(value, float):
        value = round(value, 2)
    text = brief(encode(value if isinstance(value, dict) else str(value)), 80)
    return f'<td style="white-space: nowrap">{escape(text)}</td>'
