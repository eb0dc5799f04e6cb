"""Runs a notebook's cells through papermill's client."""

import asyncio
import json
import re
from collections.abc import Callable
from typing import Any

from nbclient.exceptions import CellExecutionError
from nbformat import NotebookNode, from_dict
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import NotebookExecutionManager

from nbflow.compat.nbclient import NonPollingClient
from nbflow.engine.kernels import Kernel, KernelDied
from nbflow.model.cell_outputs import Excerpt, from_scrap
from nbflow.model.tasks import Failure, Values
from nbflow.model.values import brief

HEAD, TAIL, MOST_OUTPUTS = 200_000, 20_000, 1_000
"""Of what one cell prints, the notebook keeps the start and the end, in characters. The log has it all."""

MOST_WARNINGS = 3
"""The most warnings that one cell can give."""

_ANSI = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_JSON_KIND = re.compile(r"application/(.*\+)?json")
_OWN_ERRORS = ("NbflowError", "ExpectationFailed", "TaskFailed", "Unstorable")


class CellRunner(NonPollingClient, PapermillNotebookClient):  # type: ignore[misc]
    def __init__(
        self, manager: NotebookExecutionManager, kernel: Kernel, log_text: Callable[[str], None] | None, **options: Any
    ) -> None:
        """`log_text` is called with all that is printed. Without it, the notebook keeps all of that."""
        super().__init__(manager, iopub_timeout=3600, on_cell_executed=self._check_reply, **options)
        self.kc = kernel.client  # type: ignore[assignment]
        self.outputs: Values = {}
        self.current: int | None = None  # index of the cell that is running, or that ended the notebook
        self.warnings: list[tuple[int, str]] = []  # a cell's index, and what went wrong in it without failing it
        self._errors: list[dict[str, Any]] = []  # that the running cell has shown, in its outputs or in a widget
        self._kernel = kernel
        self._log_text = log_text
        self._reply: dict[str, Any] = {}
        self._room = HEAD
        self._overflow: tuple[NotebookNode, Excerpt] | None = None  # one output for all that exceeds `_room`

    async def run(self, sources: dict[int, str]) -> Failure | None:
        """Runs the cells, and returns the first error. `sources` is the real code of cells that are shown masked."""
        self.nb.metadata["language_info"] = from_dict(self._kernel.language_info)
        for index, cell in enumerate(self.nb.cells):
            self.current = index
            self.nb_man.cell_start(cell, index)
            self._room, self._overflow, self._errors = HEAD, None, []
            try:
                await self._kernel.watch(self._execute(cell, index, sources.get(index)))
            except CellExecutionError:
                if self._reply["ename"] == "SystemExit" and self._reply["evalue"] in ("", "0", "None"):
                    self._warn_of_exit(index)
                    break
                self.nb_man.cell_exception(cell, index)
                return self._failure()
            except (KernelDied, asyncio.CancelledError):
                self.nb_man.cell_exception(cell, index)
                raise
            finally:
                self.nb_man.cell_complete(cell, index)
                self.set_widgets_metadata()
        else:
            self.current = None
        return None

    async def _execute(self, cell: NotebookNode, index: int, source: str | None) -> None:
        running = cell if source is None else NotebookNode(cell, source=source)
        try:
            await self.async_execute_cell(running, index)
        finally:
            if source is not None:
                self.nb.cells[index] = cell
                cell.execution_count = running.execution_count

    def _check_reply(self, cell: NotebookNode, cell_index: int, execute_reply: dict[str, Any]) -> None:
        self._reply = execute_reply["content"]
        if "raises-exception" in cell.metadata.get("tags", ()):
            return
        shown = next((output for output in cell.outputs if output["output_type"] == "error"), None)
        if shown and self._reply["status"] == "ok":  # `%run` shows its script's error, and goes on
            self._reply = {**self._reply, **shown, "status": "error"}
        self._warn_of_hidden_failures(cell_index)
        if self._reply["status"] == "error":
            raise CellExecutionError.from_cell_and_msg(cell, self._reply)

    def _warn_of_hidden_failures(self, index: int) -> None:
        sentences = [
            f"The command `{brief(payload['command'])}` exited with status {payload['status']}."
            for payload in self._reply.get("payload", ())
            if payload["source"] == "nbflow.command"
        ]
        if self._reply["status"] == "ok":
            sentences += [
                f"An error was shown in a widget or cleared, and the cell went on: {error['ename']}: "
                + brief(error["evalue"], 200)
                for error in self._errors
            ]
        sentences = list(dict.fromkeys(sentences))
        if len(sentences) > MOST_WARNINGS:
            sentences[MOST_WARNINGS:] = [f"{len(sentences) - MOST_WARNINGS:,} more commands or errors like these."]
        self.warnings += [(index, sentence) for sentence in sentences]

    def _warn_of_exit(self, index: int) -> None:
        on_purpose = "SystemExit" not in self.traceback()  # `nbflow.exit` and `skip` show a sentence of their own
        left = [cell for cell in self.nb.cells[index + 1 :] if cell.cell_type == "code" and cell.source.strip()]
        if left and not on_purpose:
            sentence = "sys.exit() ended the notebook before its last cell. To stop on purpose, call nbflow.exit()."
            self.warnings.append((index, sentence))

    def left_kernel_idle(self) -> bool:
        """Whether the kernel said, after the last cell that ran, that it has no pools or threads of the user's."""
        return {"source": "nbflow.idle"} in self._reply.get("payload", ())

    def traceback(self) -> str:
        """Returns the traceback of the last cell that answered, as plain text."""
        lines = _ANSI.sub("", "\n".join(self._reply.get("traceback") or ())).splitlines()
        return "\n".join(line for line in lines if line.strip("- "))

    def _failure(self) -> Failure:
        name, value = self._reply["ename"], self._reply["evalue"]
        message = value if name in _OWN_ERRORS else f"{name}: {value}".removesuffix(": ")
        if name == "StdinNotImplementedError":
            message = "The cell asks for input, and nobody is there to answer. Make that value a parameter."
        traceback = self.traceback()
        if self._log_text:
            self._log_text(f"{traceback or message}\n")
        return Failure(message, traceback, final=name == "ExpectationFailed")

    def process_message(self, msg: dict[str, Any], cell: NotebookNode, cell_index: int) -> Any:
        """Mends what a kernel may send but the notebook schema forbids."""
        content = msg["content"]
        if msg["msg_type"] == "error":
            content["ename"], content["evalue"] = str(content["ename"]), str(content["evalue"])
            lines = content["traceback"] or []
            content["traceback"] = [lines] if isinstance(lines, str) else list(map(str, lines))
        elif msg["msg_type"] in ("display_data", "update_display_data", "execute_result"):
            content["metadata"] = content.get("metadata") or {}
            content["data"] = {kind: _storable(kind, shown) for kind, shown in content["data"].items()}
        return super().process_message(msg, cell, cell_index)

    def output(self, outs: list[Any], msg: dict[str, Any], display_id: str | None, cell_index: int) -> Any:
        content, kind = msg["content"], msg["msg_type"]
        if kind == "stream" and self._log_text:
            self._log_text(content["text"])
        elif kind == "error":
            self._errors.append(content)
        elif kind == "display_data" and (scrap := from_scrap(content["data"], content["metadata"])):
            self.outputs[scrap[0]] = scrap[1]
        if kind != "stream" or self.clear_before_next_output or self.output_hook_stack[msg["parent_header"]["msg_id"]]:
            return super().output(outs, msg, display_id, cell_index)
        self._print(outs, content["name"], content["text"])
        return NotebookNode(output_type="stream", **content)

    def _print(self, outs: list[Any], stream: str, text: str) -> None:
        if not outs:  # cleared
            self._room, self._overflow = HEAD, None
        if self._log_text and not self._overflow and (len(text) > self._room or len(outs) > MOST_OUTPUTS):
            outs.append(NotebookNode(output_type="stream", name=stream))
            self._overflow = outs[-1], Excerpt(min(self._room, len(text)), TAIL)
        if self._overflow:
            output, excerpt = self._overflow
            excerpt.add(text)
            output["text"] = str(excerpt)
            return
        self._room -= len(text)
        if outs and outs[-1]["output_type"] == "stream" and outs[-1]["name"] == stream:
            outs[-1]["text"] += text
        else:
            outs.append(NotebookNode(output_type="stream", name=stream, text=text))


def _storable(kind: str, shown: Any) -> Any:
    """A kernel may display any value as any kind, but a notebook file holds all kinds other than JSON as text."""
    lines = shown if isinstance(shown, list) else [shown]
    return shown if _JSON_KIND.fullmatch(kind) or all(isinstance(line, str) for line in lines) else json.dumps(shown)
