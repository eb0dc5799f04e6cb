"""The few calls that nbflow makes to a Kubernetes API server, through the official client."""

import json
import os
from contextlib import ExitStack, suppress
from operator import itemgetter
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import kubernetes
from urllib3.exceptions import HTTPError

from nbflow.cluster.messages import CREDENTIALS_VARIABLE
from nbflow.in_notebook.pod import Pod
from nbflow.model.errors import NbflowError

# What is typed in the client differs from one release to the next.
client: Any = kubernetes.client
config: Any = kubernetes.config

_TIMEOUT = (5, 30)  # to connect, and to answer
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

# What the "restricted" Pod Security Standard asks of a container, besides no privilege escalation.
_RESTRICTED = {"runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}


class TransientError(NbflowError):
    """The same request may well succeed later."""


class KubeApi:
    """A client for the cluster that kubectl would use."""

    def __init__(self) -> None:
        settings = client.Configuration()
        file = os.environ.get("KUBECONFIG") or "~/.kube/config"
        inside = "KUBERNETES_SERVICE_HOST" in os.environ
        try:
            # A KUBECONFIG that is wrong must not send pods to whichever cluster this process happens to be in.
            if inside and not os.environ.get("KUBECONFIG") and not Path(file).expanduser().exists():
                config.load_incluster_config(settings)
                self.namespace = _OWN_NAMESPACE.read_text()
            else:
                config.load_kube_config(file, client_configuration=settings, persist_config=False)
                self.namespace = config.list_kube_config_contexts(file)[1]["context"].get("namespace") or "default"
        except Exception as error:
            raise NbflowError(
                f"A Pod needs a Kubernetes cluster, and {file} names none ({error}). Set KUBECONFIG as for kubectl."
            ) from None
        settings.retries = 1
        self.host = urlsplit(settings.host).hostname or settings.host
        self.server = settings.host
        self.core = client.CoreV1Api(client.ApiClient(settings))


class KubePod:
    """One task's pod, and the Secret that holds its credentials, since far more people may read a pod's spec.

    Its methods block.
    """

    def __init__(self, api: KubeApi, name: str, pod: Pod, *, run: str) -> None:
        self.name = name
        self._api = api
        self._pod = pod
        self._namespace = pod.namespace or api.namespace
        self._metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "nbflow", "nbflow/run": run}}
        self._requested: list[str] = []  # the kinds of object that may exist
        self._has_secret = False

    def create(self, credentials: str) -> None:
        """Creates the Secret and the pod. After a TransientError, calling it again creates what is still missing."""
        if not self._has_secret:
            self._create("secret", stringData={"ticket": credentials})
            self._has_secret = True
        try:
            self._create("pod", spec=_spec(self.name, self._pod, restricted=False))
        except NbflowError as refusal:
            # Only a namespace that asks for it gets the restricted spec, which an image that runs as root can't meet.
            if "violates PodSecurity" not in str(refusal):
                raise
            self._create("pod", spec=_spec(self.name, self._pod, restricted=True))

    def status(self) -> Any:
        """Returns the pod's status, or None if there is no such pod."""
        found = self._request("read", "pod", self.name, self._namespace, ignore="NotFound")
        return found and found.status

    def delete(self) -> None:
        with ExitStack() as each:  # each is deleted even if the other fails
            for kind in dict.fromkeys(self._requested):
                each.callback(self._request, "delete", kind, self.name, self._namespace, ignore="NotFound")

    def _create(self, kind: str, **content: Any) -> None:
        manifest = {"apiVersion": "v1", "kind": kind.title(), "metadata": self._metadata, **content}
        self._requested.append(kind)
        try:  # it exists already if the reply to an earlier try was lost
            self._request("create", kind, self._namespace, manifest, ignore="AlreadyExists")
        except NbflowError as error:
            if not isinstance(error, TransientError):
                self._requested.pop()
            raise

    def _request(self, verb: str, kind: str, *arguments: Any, ignore: str) -> Any:
        """Calls the API. A refusal whose reason is `ignore` returns None."""
        try:
            return getattr(self._api.core, f"{verb}_namespaced_{kind}")(*arguments, _request_timeout=_TIMEOUT)
        except client.ApiException as error:
            reason, cause = None, error.reason
            with suppress(ValueError, TypeError, KeyError):
                reason, cause = itemgetter("reason", "message")(json.loads(error.body or ""))
            if reason == ignore:
                return None
            # A 409 comes from pods that are counted against one quota at the same moment.
            transient = error.status in (409, 429) or error.status >= 500 or "exceeded quota" in str(cause)
            problem = f"Kubernetes would not {verb} a {kind} in the namespace {self._namespace}: {cause}"
            raise (TransientError if transient else NbflowError)(problem) from None
        except HTTPError as error:
            cause = getattr(error, "reason", error)
            raise TransientError(f"Can't reach Kubernetes at {self._api.server}: {cause}") from None


def _spec(name: str, pod: Pod, *, restricted: bool) -> dict[str, Any]:
    memory = {"memory": pod.memory} if pod.memory else {}
    container = {
        "name": "task",
        "image": pod.image,
        "command": ["python", "-m", "nbflow.cluster.agent"],
        "env": [{"name": CREDENTIALS_VARIABLE, "valueFrom": {"secretKeyRef": {"name": name, "key": "ticket"}}}],
        "resources": {"requests": memory | ({"cpu": pod.cpu} if pod.cpu else {}), "limits": memory},
        "securityContext": {"allowPrivilegeEscalation": False} | (_RESTRICTED if restricted else {}),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    account = pod.service_account
    identity = {"serviceAccountName": account} if account else {"automountServiceAccountToken": False}
    return {"containers": [container], "restartPolicy": "Never", **identity}
