"""The status of each schedule, and pausing, for `nbflow schedules` and the review page."""

import time
from datetime import datetime

from msgspec import Struct

from nbflow.model.errors import NbflowError
from nbflow.project.folder import SETTINGS_FILE
from nbflow.scheduler.problems import Problems
from nbflow.scheduler.schedules import check_schedule_name, read_schedules
from nbflow.scheduler.timetable import Timetable
from nbflow.scheduler.unfilled import UnfilledSlot, slot_state, unfilled_slots
from nbflow.store import Store
from nbflow.store.slots import (
    SlotStatus,
    SlotStore,
    StoredSchedule,
    Unfilled,
    is_scheduler_running,
    scheduler_has_settings,
)


class LastSlot(Struct, frozen=True):
    time: datetime
    status: SlotStatus
    state: str  # the status, or a more exact state
    run: str | None  # none if it never ran, or its run has been cleaned away
    note: str  # why it did not run


class ScheduleStatus(Struct, frozen=True):
    """Times are in the schedule's zone."""

    name: str
    source: str
    cron: str | None
    after: str | None
    timezone: str
    paused: bool
    next: datetime | None  # none if it is paused or runs after another
    last: LastSlot | None
    missed: int  # of `unfilled`
    unfilled: dict[Unfilled, int]  # how many slots have yet to be dealt with, for each reason
    slots: list[UnfilledSlot]  # those slots, newest first
    waiting: int  # how many slots the scheduler has yet to start or resume
    problem: str | None  # why its next run won't start


class Overview(Struct, frozen=True):
    schedules: tuple[ScheduleStatus, ...]  # if nbflow.toml is broken, as they were last read
    serving: bool  # a scheduler is running


def overview(store: Store, problems: Problems, *, listed: int = -1) -> Overview:
    """Lists at most `listed` unfilled slots of each schedule."""
    slots, now = SlotStore(store), int(time.time())
    paused, counts = slots.paused(), slots.unfilled_counts()
    stops_all = problems.error if problems.error and not scheduler_has_settings(store.project) else None

    def status_of(stored: StoredSchedule) -> ScheduleStatus:
        name, slot = stored.name, slots.last(stored.name)
        timetable = Timetable(stored.cron or "", stored.timezone)
        held, unfilled = stored.held or name in paused, counts.get(name, {})
        problem, last = stops_all or problems.refusals.get(name), None
        if slot:
            state = slot_state(store, slot)
            last = LastSlot(timetable.moment(slot.time), slot.status, state=state, run=slot.run, note=slot.note)
        return ScheduleStatus(
            name,
            stored.source,
            stored.cron,
            after=stored.after,
            timezone=stored.timezone,
            paused=held,
            next=timetable.moment(timetable.after(now)) if stored.cron and not held else None,
            last=last,
            missed=unfilled.get(Unfilled.MISSED, 0),
            unfilled={state: unfilled[state] for state in Unfilled if state in unfilled},
            slots=unfilled_slots(store, name, stored.timezone, limit=listed) if unfilled else [],
            waiting=slots.count_waiting(name),
            problem=problem,
        )

    return Overview(tuple(map(status_of, _schedules(store).values())), is_scheduler_running(store.project))


def pause(store: Store, name: str, paused: bool) -> None:
    """Slots that come due during a pause are recorded and not run. A run that is under way goes on."""
    schedules = _schedules(store)
    check_schedule_name(name, schedules)
    if schedules[name].held and not paused:
        raise NbflowError(f"{name} is paused in {SETTINGS_FILE}. Remove its `paused = true` there.")
    with Store(store.project, create=True) as lasting:
        SlotStore(lasting).pause(name, paused)


def _schedules(store: Store) -> dict[str, StoredSchedule]:
    try:
        return {name: schedule.stored() for name, schedule in read_schedules(store.project.settings()).items()}
    except NbflowError:  # it is among the problems
        return {name: stored for name, stored in SlotStore(store).schedules().items() if stored.listed}
