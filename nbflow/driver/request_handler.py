"""What the driver does for each request."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from nbflow.driver.data_sets.reads import ledger_state, read_in_project
from nbflow.driver.data_sets.watermarks import Watermarks
from nbflow.driver.digests import add_name
from nbflow.driver.flows import FlowRecorder
from nbflow.driver.loops import LoopRecorder
from nbflow.driver.masked_records import masked_task
from nbflow.driver.node import AttemptNode
from nbflow.driver.replies import ReplyRecorder
from nbflow.driver.run_state import RunState
from nbflow.driver.runner import TaskRunner
from nbflow.driver.upstream_outputs import UpstreamOutputs
from nbflow.model import protocol
from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Task, Values
from nbflow.project.rate_budgets import Budgets
from nbflow.sources.flow_files import read_source
from nbflow.sources.parameters import Origin, check_names

T = TypeVar("T")


class RequestHandler:
    def __init__(self, state: RunState, runner: TaskRunner) -> None:
        self._state = state
        self._run = state.run
        self._store = state.store
        self._tree = state.tree
        self._runner = runner
        self._loops = LoopRecorder(state)
        self._flows = FlowRecorder(state.tree)
        self._budgets = Budgets(state.project.runs)
        self._upstream = UpstreamOutputs(state.run, state.store)
        self._packages: WeakKeyDictionary[AttemptNode, dict[str, protocol.PackedFunction]] = WeakKeyDictionary()
        self.replies = ReplyRecorder(state)

    def answer(self, request: protocol.Request) -> Any:
        """The answer to the request, or an asyncio task that will give it."""
        node = self._tree.node(request.task or self._run.id)
        match request:
            case protocol.RecordItem():
                self._loops.record(node, request.item)
            case protocol.RepliesRequest():
                return self.replies.answer(node, request.message)
            case protocol.ReserveRequest():
                return self._budgets.reserve(request.host, request.rate)
            case protocol.PauseHost():
                self._budgets.pause(request.host, request.seconds)
            case protocol.ClaimPartitions():
                return self._state.claims.claim(node, request)
            case protocol.ReleasePartitions():
                self._state.claims.release(node, request)
                self._state.owed.save_failed(node, request)
            case protocol.Saved():
                self._state.receipts.add(node, request)
                self._state.owed.saved(node, request)
            case protocol.Read():
                self._state.owed.read(node, request)
            case protocol.FileOpened(reads=True):
                evidence = node.task.evidence
                node.task = replace(node.task, evidence=replace(evidence, reads=(*evidence.reads, request.path)))
            case protocol.FileOpened():
                node.opened.add(request.path)
            case protocol.Sent():
                node.task = replace(node.task, evidence=replace(node.task.evidence, effect=request.effect))
            case protocol.ListReceipts():
                return ledger_state(self._state, node, request.data_set)
            case protocol.RecordWatermark():
                Watermarks(self._state, node, request).record(request.value)
            case protocol.FindHold():
                return Watermarks(self._state, node, request).hold()
            case protocol.ReadInProject():
                return _as_request(node, read_in_project(self._state.project, request.query))
            case protocol.DependsOn():
                return _as_request(node, self._state.cache.add(node, [request.dependency], rewritten=request.rewritten))
            case protocol.Hello():
                self._state.cache.connected(node)
                run, task = replace(self._run, params={}), node.task
                settings = replace(self._state.settings, params={}, schedules={})
                return protocol.TaskContext(
                    run,
                    task.id,
                    task.name,
                    attempt=task.attempt,
                    params=node.params_in_scope(),
                    declared=node.declared,
                    settings=settings,
                    secret_names=self._tree.digests.names | node.secret_names(),
                )
            case protocol.StartTask():
                _check_open(node, request.call.name or request.call.target)
                return _as_request(node, self._child(node, self._with_function(node.process, request.call)))
            case protocol.CancelChildren():
                node.cancel_children()
            case protocol.AddFollower():
                then, notebook = request.then, read_source(node.folder / request.then.path)
                check_names(notebook.path.name, notebook.parameters, (*then.names, *then.values))
                for name, value in (then.values | then.variables).items():
                    self._tree.secrets.find(name, value, (notebook.parameters or {})[name].secret)
                for name, value in then.environment.items():
                    self._tree.secrets.find(name, value)
                node.process.followers.append(then)
            case protocol.BeginLoop():
                self._state.owed.loop_begins(node, request.name, request.key | request.captured)
                return _as_request(node, self._loops.begin(node, request))
            case protocol.PlanLoop():
                self._state.owed.plan(node, request)
                return self._loops.plan(node, request)
            case protocol.KeepItem():
                return self._loops.keep(node, request.item)
            case protocol.RestartItem():
                self._tree.restart(node)
            case protocol.ItemsChecked():
                for id in request.items:
                    self._tree.tasks.set_changes(id, request.changes)
            case protocol.EndLoop():
                self._loops.end(node, request)
            case protocol.BeginFlow():
                return self._flows.begin(node, request)
            case protocol.PlanFlow():
                self._tree.update(node, total=request.total, plan=request.tasks)
            case protocol.EndFlow():
                ended = self._flows.end(node, request)
                if node.parent:
                    self._upstream.add(node.parent, ended)
            case protocol.OmitTask():
                _check_open(node, request.name)
                self._upstream.add(node, omitted := self._flows.omit(node, request))
                return omitted.id
            case protocol.RejectResult():
                self._flows.reject(node, request)
            case protocol.PullOutputs():
                return self._upstream.pull(node, request.name)
            case protocol.LastInputs():
                return self._upstream.last_inputs(request.name)
            case protocol.ExitEarly():
                node.early_exit = request
            case protocol.SetOutputs():
                node.outputs_so_far |= request.outputs
                self._tree.update(node, outputs=node.outputs_so_far)
            case protocol.RegisterSecret():
                return self._register_secret(request)
            case protocol.UsedSpark():
                for observer in self._tree.observers:
                    observer.used_spark(request.use)
            case protocol.Notify():
                self._tree.notify(node, request.text, request.send)
            case protocol.LastParams():
                return self._last_params(node, request.path)
        return None

    def _with_function(self, process: AttemptNode, call: protocol.AnyCall) -> protocol.AnyCall:
        """The call with its function filled in: a flow sends a function only with its first call."""
        if not (isinstance(call, protocol.FunctionCall) and call.graph_position):
            return call
        return replace(call, function=self._packages.setdefault(process, {}).setdefault(call.package, call.function))

    async def _child(self, node: AttemptNode, call: protocol.AnyCall) -> Task:
        task = await self._runner.start(node, call)
        if not call.graph_position:
            return task
        self._upstream.add(node, task)
        return replace(task, params={}, evidence=masked_task(task, self._tree.secrets).evidence)

    def _register_secret(self, request: protocol.RegisterSecret) -> str:
        value = request.value or self._store.project.secret(request.name)
        self._tree.secrets.add(request.name, value)
        if request.by_name:
            add_name(self._tree.digests.names, request.name, value)
        return value

    def _last_params(self, node: AttemptNode, path: str) -> Values:
        notebook = node.folder / path
        task = self._tree.tasks.last_invoked(self._store.project.relative(notebook))
        if not task:
            raise NbflowError(f"No parent has run {notebook.name} in this project yet, so there is nothing to preview.")
        passed = {name: value for name, value in task.params.items() if task.origins[name] != Origin.DEFAULT}
        return self._tree.tasks.load_values(task, passed)


def _as_request(node: AttemptNode, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Work that the node waits for, and that ends with it."""
    request = asyncio.create_task(work)
    node.requests.add(request)
    request.add_done_callback(node.requests.discard)
    return request


def _check_open(node: AttemptNode, name: str) -> None:
    if node.process.closing:
        raise NbflowError(f"{name} was not started: this task is being stopped.")
