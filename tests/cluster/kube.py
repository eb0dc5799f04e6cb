"""Stand-ins for a Kubernetes API server and its kubelet, which really runs each pod's command.

What the server takes is checked against the official client's models, which are generated from the API's schema.
"""

import json
import os
import re
import subprocess
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kubernetes.client import V1Pod, V1Secret

from tests.workspace import BIN

TOKEN = "stand-in"
_PATH = re.compile(r"/api/v1/namespaces/([^/]+)/(pods|secrets)(?:/([^/?]+))?")
_MODELS = {"pods": V1Pod, "secrets": V1Secret}


class Kube(ThreadingHTTPServer):
    """The image's name decides a pod's fate: see `_start`."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.objects = {"pods": {}, "secrets": {}}
        self.created = []  # (namespace, manifest) of every pod
        self.turned_away = 0  # by the quota of the namespace "small", which is one pod
        self.secret_refusals = []  # the statuses that the next requests to create a Secret get
        self.processes = {}
        self._pulls = {}
        self.lock = threading.Lock()
        self._fates = {}
        self.config = folder / "kubeconfig"
        document = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "etl"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "test", "user": {"token": TOKEN}}],
        }
        self.config.write_text(json.dumps(document))
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        for process in self.processes.values():
            process.kill()
            process.wait()

    def answer(self, method, namespace, kind, name, body):
        objects = self.objects[kind]
        if namespace == "locked":
            return _refusal(403, f'{kind} is forbidden: User "test" cannot create resource "{kind}"')
        if (namespace, kind, method) == ("small", "pods", "POST") and objects:
            self.turned_away += 1
            return _refusal(403, "pods is forbidden: exceeded quota: q, requested: pods=1, used: pods=1")
        if (namespace, kind, method) == ("sticky", "pods", "DELETE"):
            return _refusal(403, 'pods is forbidden: User "test" cannot delete resource "pods"')
        if (kind, method) == ("secrets", "POST") and self.secret_refusals:
            return _refusal(self.secret_refusals.pop(), "try again later")
        if (namespace, kind, method) == ("restricted", "pods", "POST") and not _is_restricted(body["spec"]):
            return _refusal(403, 'pods is forbidden: violates PodSecurity "restricted:latest"')
        if method == "POST":
            name = body["metadata"]["name"]
            if _MODELS[kind].model_validate(body).model_dump(by_alias=True, exclude_none=True) != body:
                return _refusal(400, "strict decoding error: unknown field")
            if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
                return _refusal(422, f"metadata.name: Invalid value: {name}")
            objects[name] = body
            if kind == "pods":
                self.created.append((namespace, body))
                self._start(name, body["spec"]["containers"][0])
            return 201, body
        if name not in objects:
            return _refusal(404, f'{kind} "{name}" not found')
        if method == "GET":
            return 200, objects[name] | {"status": self._status(name)}
        if kind == "secrets":
            del objects[name]
            return 200, {"kind": "Status", "apiVersion": "v1", "status": "Success"}
        if name in self.processes:
            self.processes[name].terminate()
        return 200, objects.pop(name)

    def kill(self, reason):
        """End the latest pod: "OOMKilled" or "Evicted"."""
        name = self.created[-1][1]["metadata"]["name"]
        evicted = {"reason": "Evicted", "message": "The node was low on resource: ephemeral-storage."}
        ended = _container("Failed", terminated={"exitCode": 137, "reason": reason.replace("Evicted", "Error")})
        self._fates[name] = ended | (evicted if reason == "Evicted" else {})
        self.processes[name].kill()

    def _start(self, name, container):
        if container["image"] == "missing":
            self._fates[name] = _container("Pending", waiting={"reason": "ErrImagePull", "message": "not found"})
        elif container["image"] == "flaky":
            self._pulls[name] = ["ImagePullBackOff", "ErrImagePull"], container | {"image": "etl"}
        elif container["image"] == "as-root" and container["securityContext"].get("runAsNonRoot"):
            message = "container has runAsNonRoot and image will run as root"
            self._fates[name] = _container(
                "Pending", waiting={"reason": "CreateContainerConfigError", "message": message}
            )
        elif container["image"] == "huge":
            message = "0/3 nodes are available: 3 Insufficient cpu."
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
            self._fates[name] = {"phase": "Pending", "conditions": [condition]}
        else:
            (root := self.folder / name).mkdir()
            env = {"PATH": f"{BIN}:{os.defpath}", "HOME": str(root), "TMPDIR": str(root), "HOSTNAME": name}
            for variable in container["env"]:
                source = variable["valueFrom"]["secretKeyRef"]
                env[variable["name"]] = self.objects["secrets"][source["name"]]["stringData"][source["key"]]
            program, *arguments = container["command"]
            bare = ["-S"] if container["image"] == "plain-python" else []
            with (root / "log").open("w") as log:
                self.processes[name] = subprocess.Popen([program, *bare, *arguments], cwd=root, env=env, stderr=log)

    def _status(self, name):
        if name in self._pulls:
            if reasons := self._pulls[name][0]:
                return _container("Pending", waiting={"reason": reasons.pop(), "message": "timeout"})
            self._start(name, self._pulls.pop(name)[1])
        if name in self._fates:
            return self._fates[name]
        if (code := self.processes[name].poll()) is None:
            return _container("Running", running={})
        if not code:
            return _container("Succeeded", terminated={"exitCode": 0, "reason": "Completed"})
        log = (self.folder / name / "log").read_text()[-2048:]
        return _container("Failed", terminated={"exitCode": code, "reason": "Error", "message": log})


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        code, reply = _refusal(401, "Unauthorized")
        if self.headers["Authorization"] == f"Bearer {TOKEN}":
            with self.server.lock:
                code, reply = self.server.answer(self.command, *_PATH.match(self.path).groups(), body)
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


def _is_restricted(spec):
    context = spec["containers"][0]["securityContext"]
    return (
        context.get("allowPrivilegeEscalation") is False
        and context.get("runAsNonRoot")
        and "ALL" in context.get("capabilities", {}).get("drop", ())
        and context.get("seccompProfile", {}).get("type") in ("RuntimeDefault", "Localhost")
    )


def _container(phase, **state):
    status = {"name": "task", "image": "any", "imageID": "", "ready": False, "restartCount": 0, "state": state}
    return {"phase": phase, "containerStatuses": [status]}


def _refusal(code, message):
    reason = HTTPStatus(code).phrase.replace(" ", "")
    return code, {"kind": "Status", "status": "Failure", "reason": reason, "message": message, "code": code}
