"""What an agent and its driver say to each other. One connection serves one job."""

from functools import cache
from importlib import metadata

from msgspec import Struct

from nbflow.in_notebook.connection import RemoteSave
from nbflow.model.jobs import Job, Outcome
from nbflow.model.receipts import Written

CREDENTIALS_VARIABLE = "NBFLOW_TICKET"


@cache
def version() -> str:
    return metadata.version("nbflow")


class AgentCredentials(Struct, frozen=True):
    """Lets one agent connect to the driver, once. Nothing else passes through Dask or Kubernetes."""

    host: str
    port: int
    certificate: str  # the only one that the agent trusts
    token: str


class File(Struct, frozen=True):
    content: bytes
    executable: bool


Changes = dict[str, File | None]
"""Changed files by their path in the project. A folder's path ends in a slash. None stands for a deletion."""


class _TaggedMessage(Struct, frozen=True, tag=True):
    pass


class Heartbeat(_TaggedMessage, frozen=True):
    """Sent by both ends, to show that they are alive."""


class StreamData(_TaggedMessage, frozen=True):
    """Sent by both ends: bytes of one of the task's connections to its driver. Empty content closes the stream."""

    stream: int
    content: bytes


class AgentHello(_TaggedMessage, frozen=True, tag="Arrive"):
    """The agent's first message. Its tag and fields never change, so that any version can report a mismatch."""

    token: str
    nbflow: str
    host: str


class Pull(_TaggedMessage, frozen=True):
    """Answered with the `Changes` that bring a copy of the project up to date."""

    held: dict[str, str]  # digests by path


class Push(_TaggedMessage, frozen=True):
    """Files that the task wrote. Answered with no changes."""

    changes: Changes
    held: dict[str, str]  # the digests that they had before


class ProjectRequest(_TaggedMessage, frozen=True):
    number: int
    request: Pull | Push | RemoteSave


class OutputFile(_TaggedMessage, frozen=True):
    """A file for the run's folder: the next part of the log, or all of any other."""

    name: str
    content: bytes


class JobFinished(_TaggedMessage, frozen=True):
    outcome: Outcome | None = None
    refusal: str = ""  # why there is no outcome
    stopped: tuple[int | None, str] | None = None  # after a `CancelJob`: the cell and its traceback


class AssignJob(_TaggedMessage, frozen=True):
    job: Job
    driver_host: str


class AddSecrets(_TaggedMessage, frozen=True):
    secrets: dict[str, str]  # value -> name


class ProjectReply(_TaggedMessage, frozen=True):
    number: int
    changes: Changes = {}
    written: Written | None = None
    error: str | None = None


class CancelJob(_TaggedMessage, frozen=True):
    """Interrupt the job, and send what it has written."""


Message = (
    Heartbeat
    | StreamData
    | AgentHello
    | ProjectRequest
    | OutputFile
    | JobFinished
    | AssignJob
    | AddSecrets
    | ProjectReply
    | CancelJob
)
