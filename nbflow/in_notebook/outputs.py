"""A task's outputs, and ending it early."""

from typing import Any, NoReturn

from nbflow.in_notebook import scope
from nbflow.in_notebook.jupyter import in_kernel, shell
from nbflow.in_notebook.runtime import InteractiveRuntime, runtime
from nbflow.model.cell_outputs import from_scrap, to_scrap
from nbflow.model.tasks import Status
from nbflow.model.values import encode_all


class TaskExit(BaseException):
    """Raised by `exit` and `skip`. Not an Exception, so that `except Exception` lets it through."""

    def __init__(self, status: Status, note: str = "", result: Any = None) -> None:
        self.status, self.note, self.result = status, note, result

    def __str__(self) -> str:
        return ""

    def _render_traceback_(self) -> list[str]:
        return [f"Skipped: {self.note}" if self.status == Status.SKIPPED else "Ended early by nbflow.exit()."]


TaskExit.__name__ = "SystemExit"  # the one error that papermill counts as success


def output(**values: Any) -> None:
    """Records outputs of this task, which `invoke` returns and `then` passes on. scrapbook reads them as scraps.

    A value may be JSON data, a date, time, decimal, path, tuple or set, a NumPy array, or a pandas or Arrow table.

        nbflow.output(days=days, rows=sum(counts))
    """
    encoded = encode_all(values, "output")
    runtime().outputs.update(encoded)
    scope.mark_incomplete("the body calls `output`")
    if in_kernel():
        for name, value in encoded.items():
            shell().display_pub.publish(*to_scrap(name, value))
    else:
        runtime().report_outputs(encoded)


def exit(**outputs: Any) -> NoReturn:
    """Ends this task now as succeeded, with these outputs. A `then` that was already called still runs.

    In a loop's body it ends only the item, whose result is then `outputs`.

        nbflow.exit(rows=0)
    """
    if not scope.item.get():
        output(**outputs)
    _stop(TaskExit(Status.SUCCEEDED, result=outputs or None))


def skip(reason: str = "") -> NoReturn:
    """Ends this task now as skipped, with a `reason` for people. No `then` runs, nor what follows it in a flow.

    In a loop's body it ends only the item, whose result is then None.

        nbflow.skip("The shop was closed.")
    """
    _stop(TaskExit(Status.SKIPPED, str(reason)))


def _stop(stop: TaskExit) -> NoReturn:
    if not scope.item.get():
        runtime().report_exit(stop.status, stop.note)
    raise stop


def watch_kernel() -> None:
    """By hand no engine reads the notebook, so this notices its parameters, and what scrapbook glues."""

    def notice(message: dict[str, Any]) -> dict[str, Any]:
        content = message["content"]
        if scrap := from_scrap(content.get("data", {}), content.get("metadata", {})):
            runtime().outputs.update([scrap])
        return message

    if in_kernel() and isinstance(interactive := runtime(), InteractiveRuntime):
        shell().display_pub.register_hook(notice)
        interactive.notebook.watch(shell())
