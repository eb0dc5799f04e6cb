"""A task's outputs, and ending it early."""

from typing import Any, NoReturn

from nbflow.in_notebook import scope
from nbflow.in_notebook.jupyter import in_kernel, shell
from nbflow.in_notebook.runtime import runtime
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
    """Record outputs of this task. In a notebook they are scraps, which scrapbook reads too."""
    encoded = encode_all(values, "output")
    runtime().outputs.update(encoded)
    scope.mark_incomplete("the body calls `output`")
    if in_kernel():
        for name, value in encoded.items():
            shell().display_pub.publish(*to_scrap(name, value))
    else:
        runtime().report_outputs(encoded)


def exit(**outputs: Any) -> NoReturn:
    """End this task now, as succeeded. In a loop's body it ends the item, whose result is then `outputs`."""
    if not scope.item.get():
        output(**outputs)
    _stop(TaskExit(Status.SUCCEEDED, result=outputs or None))


def skip(reason: str = "") -> NoReturn:
    """End this task or item now, as skipped: it had nothing to do."""
    _stop(TaskExit(Status.SKIPPED, str(reason)))


def _stop(stop: TaskExit) -> NoReturn:
    if not scope.item.get():
        runtime().report_exit(stop.status, stop.note)
    raise stop


def watch_scraps() -> None:
    """By hand no engine reads the notebook, so notice what scrapbook glues as it leaves the kernel."""

    def notice(message: dict[str, Any]) -> dict[str, Any]:
        content = message["content"]
        if scrap := from_scrap(content.get("data", {}), content.get("metadata", {})):
            runtime().outputs.update([scrap])
        return message

    if in_kernel():
        shell().display_pub.register_hook(notice)
