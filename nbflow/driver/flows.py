"""Keeps the records of flows, which run inside their parent's process."""

import time

from msgspec.structs import replace

from nbflow.driver.node import Node
from nbflow.driver.tree import Tree
from nbflow.model.protocol import BeginFlow, EndFlow, Omit, Reject
from nbflow.model.tasks import Kind, Status, StepTask


class Flows:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._tasks = tree.tasks

    def begin(self, parent: Node, request: BeginFlow) -> str:
        secrets, spot, position = self._tree.secrets, request.spot, parent.next_position()
        for name, value in (*request.params.items(), *request.secret.items()):
            secrets.find(name, value, name in request.secret)
        # The tasks of a `.map` have their own keys, so it can gain or lose items and keep the rest.
        params = {} if request.mapped else request.params
        id, _ = parent.keys.next(Kind.FLOW, spot.key if spot else request.name, None, secrets.value(params), {})
        stored = self._tasks.get(id)
        task = StepTask(
            id=id,
            run=parent.task.run,
            parent=parent.task.id,
            kind=Kind.FLOW,
            name=request.name,
            status=Status.RUNNING,
            position=spot.position if spot else position,
            params=request.params,
            attempt=stored.attempt + 1 if stored else 1,
            started=time.time(),
            docs=request.docs,
            upstream=spot.upstream if spot else (),
        )
        self._tree.open(Node(task, parent, parent.folder, params, in_order=False))
        return id

    def omit(self, flow: Node, request: Omit) -> StepTask:
        flow.next_position()
        task = StepTask(
            id=flow.keys.next("omitted", request.spot.key)[0],
            run=flow.task.run,
            parent=flow.task.id,
            kind=request.kind,
            name=request.name,
            status=Status.FAILED if request.error else Status.SKIPPED,
            position=request.spot.position,
            error=request.error,
            note=request.note,
            docs=request.docs,
            upstream=request.spot.upstream,
        )
        self._tree.write(task, flow)
        return task

    def reject(self, flow: Node, request: Reject) -> None:
        if task := self._tasks.step(request.child):
            self._tree.write(replace(task, status=Status.FAILED, error=request.error, then=None), flow)

    def end(self, node: Node, request: EndFlow) -> StepTask:
        if request.error and node.process.closing:
            request = EndFlow(request.task, Status.CANCELLED)
        self._tree.close(node, request.status, request.error, outputs=request.outputs, note=request.note)
        return node.step
