"""Runs slots, each at most once at a time. The scheduler and backfill only choose which slots to run."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from nbflow.driver.runs import drive
from nbflow.engine.launcher import Launcher
from nbflow.engine.local import import_notebook_engine
from nbflow.engine.warming import warm_up
from nbflow.model.errors import NbflowError
from nbflow.model.settings import Settings
from nbflow.model.tasks import Run, Status, Task
from nbflow.scheduler.schedules import CheckedSchedule
from nbflow.scheduler.slot_runs import started_slot
from nbflow.scheduler.spark_warming import SparkUses, SparkWarmer
from nbflow.store import Store
from nbflow.store.slots import Slot, SlotStatus, SlotStore

_SPARK_WAITS = 60  # after its due time, for a slot to get as far as its first query


class SlotDispatcher:
    """A slot goes through `take`, `drive` and `release`, in work that `start` has started."""

    def __init__(self, store: Store, launcher: Launcher, owner: str) -> None:
        self.stopping = False
        self._owner = owner
        self._store = store
        self._project = store.project
        self._slots = SlotStore(store)
        self._launcher = launcher
        self._spark = SparkWarmer()
        self._tasks: list[asyncio.Task[None]] = []

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.append(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.remove)

    def cancel(self) -> None:
        self.stopping = True
        self._spark.close()
        for task in self._tasks:
            task.cancel()

    async def wait(self) -> list[BaseException]:
        """Waits for the work under way, and returns its errors. Cancelling the wait cancels that work."""
        tasks = list(self._tasks)
        while not all(task.done() for task in tasks):
            try:
                await asyncio.wait(tasks)
            except asyncio.CancelledError:
                self.cancel()
        return [error for task in tasks if not task.cancelled() and (error := task.exception())]

    def warm(self, schedule: CheckedSchedule, settings: Settings, *, due: float | None = None) -> None:
        """Starts what the schedule's runs need. If its slot is `due` later, there is time to prime Spark too."""
        files = [(self._project.folder / file).resolve() for file in schedule.files]
        folders: list[Path] = []
        with suppress(NbflowError, OSError):  # its run reports it
            warm_up(self._launcher, settings, files, start_spark=folders.append if due else None)
        if due and not settings.cluster:
            self._spark.warm(schedule.name, folders, settings.spark, until=due + _SPARK_WAITS)
        # What this process would otherwise import while the run's first cell waits.
        import_notebook_engine()
        if schedule.config.notify or settings.notify.urls or schedule.config.reports or settings.reports:
            import_module("nbflow.notifications.channels")

    def root(self, slot: Slot) -> Task | None:
        return self._store.tasks.get(slot.run) if slot.run else None

    def is_free(self, slot: Slot) -> bool:
        """Whether nobody else has the slot. One that is still ours is one whose end could not be written."""
        return not self._slots.is_taken(replace(slot, owner=None) if slot.owner == self._owner else slot)

    def take_over(self, slot: Slot) -> bool:
        """Becomes the slot's owner without starting a run. Returns False if someone else has changed it."""
        return self._slots.swap(slot, replace(slot, owner=self._owner))

    def take(self, schedule: CheckedSchedule, slot: Slot, run: Run, *, record: Slot | None) -> Slot | None:
        """Marks the slot as running. Returns None if someone else has changed it since `record` was read."""
        taken = replace(started_slot(self._slots, schedule, slot, run=run), owner=self._owner)
        return taken if self._slots.swap(record, taken) else None

    async def drive(self, run: Run, settings: Settings) -> None:
        spark = SparkUses()
        with suppress(asyncio.CancelledError):  # the run has ended, and its notifications were going out
            root = await drive(self._project, self._launcher, run, observers=[spark], settings=settings)
            complete = root.status == Status.SUCCEEDED and root.attempt == 1
            self._spark.remember(run.schedule or "", spark.uses, complete=complete)

    def release(self, slot: Slot, **changes: Any) -> Slot:
        """Gives the slot up, with the status that its run ended in unless `changes` give another."""
        root = self.root(slot)
        status = SlotStatus(root.status) if root and not root.status.active else SlotStatus.FAILED
        ended = {"status": status, "run": root and root.id, "owner": None, "owed": False}
        released = self._slots.update(slot, **ended | changes)
        self._slots.record_versions(slot.run)
        return released
