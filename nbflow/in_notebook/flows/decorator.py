"""`@flow`: a function whose calls of tasks make a graph."""

import functools
import inspect
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import CellType, FrameType, FunctionType
from typing import Any, Self

from nbflow.in_notebook.flows import source_lines
from nbflow.in_notebook.flows.functions import Decorated, Decorator, invoke
from nbflow.in_notebook.flows.graph import FlowGraph, InvalidFlow, fill
from nbflow.in_notebook.flows.results import NodeResult
from nbflow.in_notebook.flows.runner import FlowRunner, storable
from nbflow.in_notebook.jupyter import Panel, explain_stop, in_kernel, shell
from nbflow.in_notebook.outputs import TaskExit
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.in_notebook.tracking import effects
from nbflow.model.errors import NbflowError, TaskFailed, describe
from nbflow.model.protocol import BeginFlow, DescribeCell, EndFlow, FlowCall
from nbflow.model.tasks import ANY_FILE, Failure, Status

HOOK = "__nbflow_call__"
"""In a file that nbflow is loading, the name of a function that takes the file's own calls of flows."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Flow(Decorated):
    workers: int | None = None

    options = ("name", "trigger", "workers")

    def prepared(self) -> FlowCall:
        return self._call(
            FlowCall, self.function.__name__, docs=inspect.getdoc(self.function) or "", secret=self.secret
        )

    def held(self) -> Self:
        """A copy that keeps its enclosing variables as they are now, since an inner flow's body runs later."""
        return replace(self, function=_frozen(self.function, {}))

    def build(self, arguments: dict[str, Any], folder: Path | None) -> FlowGraph:
        code = inspect.unwrap(self.function).__code__
        graph = FlowGraph(folder, source_lines.label(code.co_filename, code.co_firstlineno))
        return graph.build(lambda: invoke(self.function, arguments))

    def run_now(self, arguments: dict[str, Any]) -> Any:
        """Runs the flow, unless its file is being imported or loaded: that only defines it."""
        module = _module_being_run()
        if hook := module.get(HOOK):
            return hook(self, arguments)
        imported = module.get("__name__", "__main__") != "__main__" and module.get("__spec__")
        return None if imported else self.run_inline(arguments)

    def run_inline(self, arguments: dict[str, Any]) -> Any:
        """Runs the flow as a child of the running task, in its process."""
        parent, docs = runtime().task_id(), self.prepared().docs
        arguments = runtime().expand_default(arguments)
        shown = storable(arguments)
        secret = {name: shown[name] for name in self.secret if name in shown}
        id = driver().ask(BeginFlow(parent, self.name, shown, docs=docs, secret=secret))
        effects.note_read(ANY_FILE)
        panel = runtime().cell_panel()
        outcome = NodeResult(id, Status.CANCELLED)
        try:
            # Under --cwd, only the driver knows the folder that notebooks' paths start from.
            graph = self.build(arguments, None if driver().task_context.run.cwd else Path.cwd())
            outcome = FlowRunner(_redrawing(panel, parent) if panel else None).run(id, graph, self.workers)
        except TaskExit as stop:
            outcome = NodeResult(id, stop.status, note=stop.note)
            raise
        except KeyboardInterrupt as interrupt:
            if panel:
                explain_stop(interrupt, f"Stopped {self.name}. Running the cell again starts over.")
            raise
        except Exception as error:
            outcome = NodeResult(id, Status.FAILED, error=Failure(describe(error)))
            if isinstance(error, InvalidFlow) and shell():  # the name that a notebook's engine knows as ours
                raise NbflowError(str(error)) from None
            raise
        finally:
            driver().ask(EndFlow(id, outcome.status, outcome.outputs, error=outcome.error, note=outcome.note))
            if panel:
                panel.finish(*driver().ask(DescribeCell(parent, once=not in_kernel())))
        if outcome.error:
            raise TaskFailed(outcome.error.passed_up(self.name))
        return outcome.value

    def __repr__(self) -> str:
        return f"<flow {self.name}>"


flow = Decorator(
    Flow,
    """Makes a function a flow: its calls of tasks build a graph, which runs once it has returned.

    Passing one task's result to another orders them, and so does `a >> b`. Call the flow to run it.

        @nbflow.flow(workers=4)
        def etl(day="${yyyy-mm-dd-1}"):
            load(transform.map(extract(day)))

    Options: `name`, `trigger` as for `nbflow.task`, and `workers`, the most tasks under way at once.
    """,
)


def _frozen(value: Any, cells: dict[int, CellType]) -> Any:
    """A function, or a task made of one, with its own copy of each variable that it takes from an enclosing one."""
    if isinstance(value, Decorated):
        return replace(value, function=_frozen(value.function, cells))
    if not (isinstance(value, FunctionType) and value.__closure__):
        return fill(value, lambda pending: pending)
    for cell in value.__closure__:
        if id(cell) not in cells:
            cells[id(cell)] = CellType()
            try:
                cells[id(cell)].cell_contents = _frozen(cell.cell_contents, cells)
            except ValueError:  # not bound yet
                cells[id(cell)] = cell
    closure = tuple(cells[id(cell)] for cell in value.__closure__)
    twin = FunctionType(value.__code__, value.__globals__, value.__name__, value.__defaults__, closure)
    for name in (*functools.WRAPPER_ASSIGNMENTS, "__kwdefaults__", "__dict__"):
        setattr(twin, name, getattr(value, name))
    return twin


def _module_being_run() -> dict[str, Any]:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame.f_globals if frame else {}


def _redrawing(panel: Panel, parent: str) -> Callable[[], None]:
    due = 0.0

    def redraw() -> None:
        nonlocal due
        if (start := time.monotonic()) > due:
            panel.update(*driver().ask(DescribeCell(parent)))
            due = start + max(0.3, 10 * (time.monotonic() - start))

    return redraw
