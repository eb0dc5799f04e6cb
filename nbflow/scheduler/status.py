"""The status of each schedule, and pausing, for `nbflow schedules` and the review page."""

import time
from datetime import datetime

from msgspec import Struct

from nbflow.model.errors import NbflowError, suggestion
from nbflow.project.folder import SETTINGS_FILE
from nbflow.scheduler.schedules import read_schedules
from nbflow.scheduler.timetable import Timetable
from nbflow.store import Store, locks
from nbflow.store.slots import SlotStatus, SlotStore, StoredSchedule, Unfilled


class LastSlot(Struct, frozen=True):
    time: datetime
    status: SlotStatus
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
    missed: int  # slots that were missed and have not been backfilled


class Overview(Struct, frozen=True):
    schedules: tuple[ScheduleStatus, ...]
    error: str | None  # what is wrong with nbflow.toml; the schedules are then the last good ones
    serving: bool  # a scheduler is running


def overview(store: Store) -> Overview:
    slots, now = SlotStore(store), int(time.time())
    listings, error = _listings(store)
    paused, missed = (
        slots.paused(),
        {name: counts.get(Unfilled.MISSED, 0) for name, counts in slots.unfilled_counts().items()},
    )

    def status_of(listing: StoredSchedule) -> ScheduleStatus:
        name, slot = listing.name, slots.last(listing.name)
        timetable = Timetable(listing.cron or "", listing.timezone)
        held = listing.held or name in paused
        return ScheduleStatus(
            name,
            listing.source,
            listing.cron,
            listing.after,
            listing.timezone,
            paused=held,
            next=timetable.moment(timetable.after(now)) if listing.cron and not held else None,
            last=LastSlot(timetable.moment(slot.time), slot.status, slot.run, slot.note) if slot else None,
            missed=missed.get(name, 0),
        )

    serving = slots.scheduler_lock.exists() and locks.is_alive(slots.scheduler_lock)
    return Overview(tuple(map(status_of, listings.values())), error, serving)


def pause(store: Store, name: str, paused: bool) -> None:
    """Slots that come due during a pause are recorded and not run. A run that is under way goes on."""
    listings, _ = _listings(store)
    if name not in listings:
        raise NbflowError(f"{SETTINGS_FILE} has no schedule {name!r}.{suggestion(name, listings)}")
    if listings[name].held and not paused:
        raise NbflowError(f"{name} is paused in {SETTINGS_FILE}. Remove its `paused = true` there.")
    with Store(store.project, create=True) as lasting:
        SlotStore(lasting).pause(name, paused)


def _listings(store: Store) -> tuple[dict[str, StoredSchedule], str | None]:
    try:
        return {name: schedule.listing() for name, schedule in read_schedules(store.project.settings()).items()}, None
    except NbflowError as error:
        return {name: listing for name, listing in SlotStore(store).schedules().items() if listing.listed}, str(error)
