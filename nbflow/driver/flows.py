"""Keeps the records of flows, which run inside their parent's process."""

import time

from msgspec.structs import replace

from nbflow.driver.node import AttemptNode
from nbflow.driver.tree import TaskTree
from nbflow.model.protocol import BeginFlow, EndFlow, OmitTask, RejectResult
from nbflow.model.tasks import Kind, Status, StepTask


class FlowRecorder:
    def __init__(self, tree: TaskTree) -> None:
        self._tree = tree

    def begin(self, parent: AttemptNode, request: BeginFlow) -> str:
        secrets, graph_position, position = self._tree.secrets, request.graph_position, parent.next_position()
        for name, value in (*request.params.items(), *request.secret.items()):
            secrets.find(name, value, name in request.secret)
        # The tasks of a `.map` have their own keys, so it can gain or lose items and keep the rest.
        params = {} if request.mapped else request.params
        id, _ = parent.keys.next(
            Kind.FLOW, graph_position.key if graph_position else request.name, None, secrets.value(params), {}
        )
        stored = self._tree.tasks.get(id)
        task = StepTask(
            id=id,
            run=parent.task.run,
            parent=parent.task.id,
            kind=Kind.FLOW,
            name=request.name,
            status=Status.RUNNING,
            position=graph_position.position if graph_position else position,
            params=request.params,
            attempt=stored.attempt + 1 if stored else 1,
            started=time.time(),
            docs=request.docs,
            mapped=request.mapped,
            upstream=graph_position.upstream if graph_position else (),
        )
        self._tree.open(AttemptNode(task, parent, parent.folder, params=params, in_order=False))
        return id

    def omit(self, flow: AttemptNode, request: OmitTask) -> StepTask:
        flow.next_position()
        task = StepTask(
            id=flow.keys.next("omitted", request.graph_position.key)[0],
            run=flow.task.run,
            parent=flow.task.id,
            kind=request.kind,
            name=request.name,
            status=Status.FAILED if request.error else Status.SKIPPED,
            position=request.graph_position.position,
            error=request.error,
            note=request.note,
            docs=request.docs,
            upstream=request.graph_position.upstream,
        )
        self._tree.write(task, flow)
        return task

    def reject(self, flow: AttemptNode, request: RejectResult) -> None:
        if task := self._tree.tasks.step(request.child):
            self._tree.write(replace(task, status=Status.FAILED, error=request.error, then=None), flow)

    def end(self, node: AttemptNode, request: EndFlow) -> StepTask:
        if request.error and node.process.closing:
            request = EndFlow(request.task, Status.CANCELLED)
        self._tree.close(node, request.status, request.error, outputs=request.outputs, note=request.note)
        return node.step
