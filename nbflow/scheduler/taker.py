"""Takes a slot and drives its run. The scheduler and backfill both come through here."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from msgspec.structs import replace

from nbflow.driver.resuming.withheld import restore
from nbflow.driver.runs import drive, new_run
from nbflow.engine.launcher import Launcher
from nbflow.engine.lean import import_notebook_engine
from nbflow.engine.warming import warm_up
from nbflow.model.errors import NbflowError
from nbflow.model.settings import Settings
from nbflow.model.tasks import Run, Task, Values
from nbflow.scheduler.schedules import CheckedSchedule
from nbflow.sources.parameters import Origin
from nbflow.store import Store
from nbflow.store.slots import Slot, SlotStatus, SlotStore


class Taker:
    def __init__(self, store: Store, launcher: Launcher, owner: str) -> None:
        self.owner = owner
        self._store = store
        self._project = store.project
        self._slots = SlotStore(store)
        self._launcher = launcher

    def warm(self, schedule: CheckedSchedule, settings: Settings) -> None:
        files = [(self._project.folder / file).resolve() for file in (schedule.config.run, *schedule.config.then)]
        with suppress(NbflowError, OSError):  # its run reports it
            warm_up(self._launcher, settings, files)
        # What this process would otherwise import while the run's first cell waits.
        import_notebook_engine()
        if schedule.config.notify or settings.notify.urls:
            import_module("nbflow.notifications.channels")

    def root(self, slot: Slot) -> Task | None:
        return self._store.tasks.get(slot.run) if slot.run else None

    def stored(self, slot: Slot) -> Run | None:
        return self._store.runs.get(slot.run)

    def new(self, schedule: CheckedSchedule, settings: Settings, slot: Slot, given: Values) -> Run:
        """`given` are parameters from the command line."""
        project, config, moment = self._project, schedule.config, schedule.timetable.moment
        run = new_run(
            project,
            project.folder / config.run,
            schedule.params | given,
            Origin.SCHEDULE,
            moment(slot.time),
            settings=settings,
            schedule=schedule.name if schedule.named else None,
            timezone=schedule.timetable.timezone,
            interval=(moment(slot.since), moment(slot.time)),
            retries=config.retries,
            timeout=schedule.timeout,
            chain=tuple(project.relative(project.folder / file) for file in config.then),
        )
        return replace(run, origins=run.origins | dict.fromkeys(given, str(Origin.COMMAND)))

    def resumed(self, stored: Run, new: Run, settings: Settings) -> Run:
        """The stored run, with the secrets and limits that a new one has."""
        secrets = {name: new.params[name] for name in stored.withheld if name in new.params}
        run = restore(self._project, stored, secrets, settings=settings)
        return replace(run, retries=new.retries, timeout=new.timeout)

    def take(self, record: Slot | None, slot: Slot, run: Run) -> Slot | None:
        """Nothing if someone else has changed the slot since `record` was read."""
        taken = replace(slot, status=SlotStatus.RUNNING, note="", run=run.id, owner=self.owner, starts=slot.starts + 1)
        return taken if self._slots.swap(record, taken) else None

    async def drive(self, run: Run, settings: Settings) -> None:
        await drive(self._project, self._launcher, run, settings=settings)

    def release(self, slot: Slot, **changes: Any) -> Slot:
        """Let go, with the status that its run ended in unless `changes` give another."""
        root = self.root(slot)
        status = SlotStatus(root.status) if root and not root.status.active else SlotStatus.FAILED
        ended = {"status": status, "run": root and root.id, "owner": None, "owed": False}
        return self._slots.update(slot, **ended | changes)
