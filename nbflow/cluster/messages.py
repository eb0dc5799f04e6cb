"""What an agent and its driver say to each other. One connection serves one job."""

from functools import cache
from importlib import metadata

from msgspec import Struct

from nbflow.in_notebook.connection import RemoteSave
from nbflow.model.jobs import Job, Outcome
from nbflow.model.receipts import Written

TICKET_VARIABLE = "NBFLOW_TICKET"


@cache
def version() -> str:
    return metadata.version("nbflow")


class Ticket(Struct, frozen=True):
    """All that passes through Dask or Kubernetes. It admits one agent, once."""

    host: str
    port: int
    certificate: str  # the only one that the agent trusts
    token: str


class File(Struct, frozen=True):
    content: bytes
    executable: bool


Changes = dict[str, File | None]
"""By path in the project. A folder's ends in a slash. None stands for one that is gone."""


class _Message(Struct, frozen=True, tag=True):
    pass


class Beat(_Message, frozen=True):
    """Both ways: a sign of life."""


class Data(_Message, frozen=True):
    """Both ways: bytes of one of the task's connections to its driver. No bytes close it."""

    stream: int
    content: bytes


class Arrive(_Message, frozen=True):
    """The agent's first word. Every version must understand it, to be able to report a mismatch."""

    token: str
    nbflow: str
    host: str


class Pull(_Message, frozen=True):
    """Answered with the `Changes` that bring a copy of the project up to date."""

    held: dict[str, str]  # digests by path


class Push(_Message, frozen=True):
    """Files that the task wrote. Answered with no changes."""

    changes: Changes
    held: dict[str, str]  # the digests that they had before


class Ask(_Message, frozen=True):
    number: int
    request: Pull | Push | RemoteSave


class Output(_Message, frozen=True):
    """A file for the run's folder: the next part of the log, or all of any other."""

    name: str
    content: bytes


class Finished(_Message, frozen=True):
    outcome: Outcome | None = None
    refusal: str = ""  # why there is no outcome
    stopped: tuple[int | None, str] | None = None  # after a `Stop`: the cell and its traceback


class Assign(_Message, frozen=True):
    job: Job
    driver_host: str


class Mask(_Message, frozen=True):
    secrets: dict[str, str]  # value -> name


class Answer(_Message, frozen=True):
    number: int
    changes: Changes = {}
    written: Written | None = None
    error: str | None = None


class Stop(_Message, frozen=True):
    """Interrupt the job, and send what it has written."""


Message = Beat | Data | Arrive | Ask | Output | Finished | Assign | Mask | Answer | Stop
