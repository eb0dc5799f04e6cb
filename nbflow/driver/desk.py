"""What the driver does for each request."""

import asyncio
import time
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from nbflow.driver.board import Board
from nbflow.driver.inline import Inline
from nbflow.driver.replies import ReplyRecorder
from nbflow.driver.runner import Runner
from nbflow.driver.tree import Node, Tree
from nbflow.model import protocol
from nbflow.model.budgets import Budgets
from nbflow.model.errors import NbflowError
from nbflow.model.flowfiles import read_source
from nbflow.model.parameters import Origin, check_names
from nbflow.model.settings import Settings
from nbflow.model.tasks import Kind, Run, Task, Values
from nbflow.store import Store


class Desk:
    def __init__(self, run: Run, store: Store, settings: Settings, tree: Tree, runner: Runner) -> None:
        self._run = run
        self._store = store
        self._settings = settings
        self._tree = tree
        self._runner = runner
        self._inline = Inline(tree, run.id)
        self._budgets = Budgets()
        self._board = Board(run, store)
        self._packages: WeakKeyDictionary[Node, dict[str, protocol.Call]] = WeakKeyDictionary()
        self._cell_start = 0
        self.replies = ReplyRecorder(run, store, settings, tree)

    def answer(self, request: protocol.Request) -> Any:
        node = self._tree.node(request.task or self._run.id)
        match request:
            case protocol.Record():
                self._inline.record(node, request.item)
            case protocol.Replies():
                return self.replies.answer(node, request.message)
            case protocol.Reserve():
                return self._budgets.reserve(request.host, request.rate, time.monotonic())
            case protocol.Pause():
                self._budgets.pause(request.host, request.seconds, time.monotonic())
            case protocol.Claim():
                self._inline.claim(node, request.target)
            case protocol.Saved():
                node.add_rows(request.rows)
            case protocol.Hello():
                run, task = replace(self._run, params={}), node.task
                settings = replace(self._settings, params={}, schedules={})
                return protocol.Briefing(
                    run, task.id, task.name, task.attempt, _in_scope(node), node.declared, settings
                )
            case protocol.Start():
                return self._start(node, request.call)
            case protocol.Abandon():
                node.abandon()
            case protocol.Follow():
                then, notebook = request.then, read_source(node.folder / request.then.path)
                check_names(notebook.path.name, notebook.parameters, (*then.names, *then.values))
                for name, value in (then.values | then.variables).items():
                    self._tree.secrets.find(name, value, (notebook.parameters or {})[name].secret)
                node.process.thens.append(then)
            case protocol.Begin():
                return self._inline.begin(node, request)
            case protocol.Plan():
                self._inline.plan(node, request)
            case protocol.End():
                ended = self._inline.end(node, request)
                if ended.kind == Kind.FLOW and node.parent:
                    self._board.post(node.parent, ended)
            case protocol.Omit():
                _check_open(node, request.name)
                self._board.post(node, omitted := self._inline.omit(node, request))
                return omitted.id
            case protocol.Reject():
                self._inline.reject(node, request)
            case protocol.Pull():
                return self._board.pull(node, request.name)
            case protocol.LastInputs():
                return self._board.last_inputs(request.name)
            case protocol.Leave():
                node.leave = request
            case protocol.Glue():
                node.glued |= request.outputs
                self._tree.update(node, outputs=node.glued)
            case protocol.Reveal():
                return self._reveal(request.name, request.value)
            case protocol.Notify():
                self._tree.notify(node, request.text, request.send)
            case protocol.NewCell():
                self._cell_start = node.position
                self._inline.claims.clear()
            case protocol.Describe():
                from nbflow.views.cell import describe_children

                return describe_children(self._store, node.task, self._cell_start, node.folder)
            case protocol.LastParams():
                return self._last_params(node, request.path)
        return None

    def _start(self, node: Node, call: protocol.Call) -> asyncio.Task[Task]:
        _check_open(node, call.name or call.target)
        request = asyncio.create_task(self._child(node, self._whole(node.process, call)))
        node.requests.add(request)
        request.add_done_callback(node.requests.discard)
        return request

    def _whole(self, process: Node, call: protocol.Call) -> protocol.Call:
        """A function that a flow calls many times is sent once."""
        if not (call.package and call.spot):
            return call
        first = self._packages.setdefault(process, {}).setdefault(call.package, call)
        return replace(call, **{part: getattr(first, part) for part in protocol.PACKAGED})

    async def _child(self, node: Node, call: protocol.Call) -> Task:
        task = await self._runner.start(node, call)
        if not call.spot:
            return task
        self._board.post(node, task)
        return replace(task, params={}, reusable=self._tree.masked(task).reusable)

    def _reveal(self, name: str, value: str | None) -> str:
        value = value or self._store.project.secret(name)
        self._tree.secrets.add(name, value)
        return value

    def _last_params(self, node: Node, path: str) -> Values:
        notebook = node.folder / path
        task = self._tree.tasks.last_invoked(self._store.project.relative(notebook))
        if not task:
            raise NbflowError(f"No parent has run {notebook.name} in this project yet, so there is nothing to preview.")
        passed = {name: value for name, value in task.params.items() if task.origins[name] != Origin.DEFAULT}
        return self._tree.tasks.whole(task, passed)


def _check_open(node: Node, name: str) -> None:
    if node.process.closing:
        raise NbflowError(f"{name} was not started: this task is being stopped.")


def _in_scope(node: Node) -> Values:
    """A function sees the parameters of the flows around it, under its own."""
    params = node.params
    while node.task.kind != Kind.NOTEBOOK and node.parent and node.parent.task.kind == Kind.FLOW:
        node = node.parent
        params = node.params | params
    return params
