"""Which run a slot gets: a new one with today's settings, or the one that it has."""

from msgspec.structs import replace

from nbflow.driver.resuming.withheld import differs_only_in_secrets, known_secrets, restore, value_digest
from nbflow.driver.runs import check_run, new_run
from nbflow.model.errors import NbflowError
from nbflow.model.settings import Settings
from nbflow.model.tasks import Run, Values
from nbflow.notifications.notifier import check_channels
from nbflow.project.folder import Project
from nbflow.scheduler.schedules import CheckedSchedule, read_schedules
from nbflow.sources.flow_files import FlowFile, read_source
from nbflow.sources.notebooks import Notebook
from nbflow.sources.parameters import Origin
from nbflow.store import Store
from nbflow.store.slots import Slot, SlotStatus, SlotStore


class SlotRuns:
    """The runs of one schedule's slots. `given` are parameters from the command line."""

    def __init__(
        self, project: Project, schedule: CheckedSchedule, settings: Settings, *, given: Values | None = None
    ) -> None:
        self._project = project
        self._schedule = schedule
        self._settings = settings
        self._given = given or {}

    def new(self, slot: Slot, *, as_of: float | None = None) -> Run:
        project, schedule = self._project, self._schedule
        if schedule.unset:
            raise NbflowError(schedule.unset)
        config, moment = schedule.config, schedule.timetable.moment
        run = new_run(
            project,
            project.folder / config.run,
            schedule.params | self._given,
            origin=Origin.SCHEDULE,
            logical_date=moment(slot.time),
            settings=self._settings,
            schedule=schedule.name if schedule.named else None,
            timezone=schedule.timetable.timezone,
            interval=(moment(slot.since), moment(slot.time)),
            retries=config.retries,
            timeout=schedule.timeout,
            chain=tuple(project.relative(project.folder / file) for file in config.then),
            as_of=as_of,
        )
        return replace(run, origins=run.origins | dict.fromkeys(self._given, str(Origin.COMMAND)))

    def check(self, new: Run) -> None:
        """Raises the NbflowError that the run would be refused with."""
        secrets = known_secrets(self._project)
        check_channels(self._project, new, secrets, settings=self._settings)
        check_run(self._project, new, secrets)

    def resumed(self, stored: Run, new: Run) -> Run:
        """The stored run, with the secrets and limits that a new one has."""
        secrets = {name: new.params[name] for name in stored.withheld if name in new.params}
        run = restore(self._project, stored, secrets, settings=self._settings)
        return replace(run, retries=new.retries, timeout=new.timeout)

    def resumed_or_new(self, stored: Run | None, new: Run) -> Run:
        return self.resumed(stored, new) if stored and self.can_resume(stored, new) else new

    def can_resume(self, stored: Run, new: Run) -> bool:
        """Whether the stored run has the new one's files and parameters. A resume can't change those."""
        if (stored.source, stored.chain) != (new.source, new.chain):
            return False
        names, files = stored.params.keys() | new.params.keys(), self._files()
        if not any(getattr(file, "subtasks", True) for file in files):  # so nothing else can take one of `[params]`
            names &= {name for file in files for name in file.parameters or {}}
        return all(self._is_same_value(stored, new, name) for name in names)

    def known_by_name(self) -> set[str]:
        """The parameters that are annotated `Secret`."""
        declared = [file.parameters or {} for file in self._files()]
        return {name for each in declared for name, parameter in each.items() if parameter.known_by_name}

    def _files(self) -> list[Notebook | FlowFile]:
        return [read_source((self._project.folder / file).resolve()) for file in self._schedule.files]

    def _is_same_value(self, stored: Run, new: Run, name: str) -> bool:
        if name not in stored.withheld:
            return name in stored.params and name in new.params and stored.params[name] == new.params[name]
        if name not in new.params or name in self.known_by_name():
            return True
        if name in self._given and name in stored.digests:
            return stored.digests[name] == value_digest(self._project, new.params[name])
        return differs_only_in_secrets(stored.params[name], new.params[name])  # the settings may rotate a secret


def started_slot(slots: SlotStore, schedule: CheckedSchedule, slot: Slot, *, run: Run) -> Slot:
    """The slot's record once this run has been started or resumed for it."""
    record = replace(slot, status=SlotStatus.RUNNING, note="", run=run.id, starts=slot.starts + 1, request="")
    if run.id == slot.run:
        return record
    upstream = slots.upstream(schedule.config.after, slot.time)
    version = upstream.version if upstream else ""
    return replace(record, as_of=run.data_time, upstream=schedule.config.after, upstream_version=version, stale=False)


def is_outdated(slots: SlotStore, slot: Slot) -> bool:
    """Whether the slot's run began on other data than its upstream slot has now."""
    upstream = slots.upstream(slot.upstream, slot.time)
    return upstream is not None and upstream.version != slot.upstream_version


def replacement_run(store: Store, run: Run, *, take: bool) -> Run | None:
    """A new run in place of a failed slot's, if nbflow.toml has other files or parameters for its schedule by now.

    With `take`, the slot now stands for the new run, which the caller must drive.
    """
    slots = SlotStore(store)
    slot = slots.of_run(run.id)
    if not slot or slot.status.ok or slots.is_taken(slot):
        return None
    settings = store.project.settings()
    if slot.schedule not in settings.schedules or Origin.COMMAND in run.origins.values():  # as from `backfill -p`
        return None
    schedule = read_schedules(settings)[slot.schedule]
    runs = SlotRuns(store.project, schedule, settings)
    new = runs.new(slot, as_of=run.data_time)
    if runs.can_resume(run, new):
        return None
    if not take:
        return new
    runs.check(new)
    # Its status follows the run, once that is stored.
    taken = replace(started_slot(slots, schedule, slot, run=new), status=slot.status)
    return new if slots.swap(slot, taken) else None
