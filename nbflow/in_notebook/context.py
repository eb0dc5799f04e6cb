"""What a task may know of its run, and ask of it: context, secrets and notifications."""

from datetime import datetime
from typing import Any

from nbflow.in_notebook import scope
from nbflow.in_notebook.runtime import driver, runtime
from nbflow.model.dependencies import DependencyKind
from nbflow.model.protocol import Notify


class Context:
    """What the running task knows of itself and its run. Inside a loop's body, the task is the item.

        day = nbflow.context.ds

    Attributes:
        logical_date, ds: The date that the run is for: a datetime with its zone, and text like "2024-01-31".
        data_interval: From the schedule's previous slot, else from a day earlier, to the logical date.
        run_id, task_name, attempt, params: The run's id, and the task's name, attempt from 1, and parameters.
        item, index: In a loop's body, the item and its position from 0.
        by_hand: Whether someone started it from Jupyter, papermill or a script.
        format(text): The text with its date tokens filled in, like "${yyyy-mm-dd-1}" for the day before.
    """

    @property
    def run_id(self) -> str:
        runtime().depends_on(DependencyKind.CONTEXT, "run_id")
        return driver().task_context.run.id

    @property
    def task_name(self) -> str:
        runtime().depends_on(DependencyKind.CONTEXT, "task_name")
        return (scope.item.get() or driver().task_context).name

    @property
    def attempt(self) -> int:
        """Counts from 1, across retries and resumes."""
        return (scope.item.get() or driver().task_context).attempt

    @property
    def logical_date(self) -> datetime:
        return runtime().logical_date()

    @property
    def ds(self) -> str:
        """The logical date, like 2024-01-31."""
        return self.format("${yyyy-mm-dd}")

    @property
    def data_interval(self) -> tuple[datetime, datetime]:
        """From the previous slot of the schedule, else from a day earlier, to the logical date."""
        return runtime().data_interval()

    @property
    def params(self) -> dict[str, Any]:
        return runtime().params()

    @property
    def index(self) -> int | None:
        """The item's position in its loop, from 0."""
        return item.index if (item := scope.item.get()) else None

    @property
    def item(self) -> Any:
        return item.value if (item := scope.item.get()) else None

    @property
    def by_hand(self) -> bool:
        return runtime().started_by_hand()

    def format(self, text: str) -> str:
        """Fill in date tokens, like `${yyyy-mm-dd-1}`."""
        return runtime().fill_dates(text)

    def __repr__(self) -> str:
        return f"<context of {self.task_name}, attempt {self.attempt}, in run {self.run_id} for {self.ds}>"


context = Context()


def secret(name: str) -> str:
    """Returns the variable `name` from the environment or the project's .env file. The run masks it in all it writes.

    api = nbflow.Api("https://api.example.com", auth=nbflow.Bearer(nbflow.secret("API_TOKEN")))
    """
    value = runtime().read_secret(name)
    runtime().secrets.named.setdefault(value, name)
    return value


def notify(text: object, send: bool = False) -> None:
    """Sends the `text` to the run's channels: `urls` under [notify] in nbflow.toml, and `--notify`.

    By hand it shows in the cell, and goes further only with `send=True`.

        nbflow.notify(f"Loaded {rows} rows.")
    """
    driver().ask(Notify(runtime().task_id(), str(text), send))
    runtime().show_notification(str(text))
