"""`nbflow.Pod`. Notebooks import this, so it imports nothing of Kubernetes."""

import re
from dataclasses import asdict, dataclass

from nbflow.model.errors import NbflowError
from nbflow.model.tasks import Values
from nbflow.model.times import Duration, seconds


@dataclass(frozen=True)
class Pod:
    """Pass as `env=` to run a task in a Kubernetes pod of its own.

        nbflow.notebook("train.ipynb", env=nbflow.Pod("registry.example.com/jobs:1", cpu=2, memory="4Gi"))

    Args:
        image: It must have `python` on its path, with the driver's version of nbflow.
        cpu: Cores to reserve, like `2` or `"500m"`.
        memory: Both reserved and the limit, like `"4Gi"`.
        namespace: By default, that of the current Kubernetes context.
        service_account: The pod's identity. Without one, the pod gets no credentials for the cluster.
        start_timeout: How long it may wait for a node and for its image.
    """

    image: str
    cpu: float | str | None = None
    memory: str | None = None
    namespace: str | None = None
    service_account: str | None = None
    start_timeout: Duration = "5m"

    def __post_init__(self) -> None:
        if not isinstance(self.image, str) or not re.fullmatch(r"\S+", self.image):
            raise NbflowError(f"A Pod needs the name of an image, like 'team/etl:1.4', not {self.image!r}.")
        if self.cpu is not None and not re.fullmatch(r"(?=.*[1-9])(\d*\.?\d+|\d+m)", str(self.cpu)):
            raise NbflowError(f"A Pod's cpu is a number of cores, like 2 or '500m', not {self.cpu!r}.")
        # Kubernetes would take "512" for bytes, and "512m" for thousandths of one.
        if self.memory is not None and not re.fullmatch(r"(?=.*[1-9])\d*\.?\d+([KMGT]i|[kMGT])", str(self.memory)):
            raise NbflowError(f"A Pod's memory is a size like '512Mi' or '4Gi', not {self.memory!r}.")
        if self.namespace is not None and not re.fullmatch(r"[a-z0-9][-a-z0-9]{0,62}", str(self.namespace)):
            raise NbflowError(f"A namespace is made of a-z, 0-9 and '-', so {self.namespace!r} is not one.")
        seconds(self.start_timeout)

    def as_env(self) -> Values:
        cpu = None if self.cpu is None else str(self.cpu)
        return {"pod": asdict(self) | {"cpu": cpu, "start_timeout": seconds(self.start_timeout)}}
