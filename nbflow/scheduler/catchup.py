"""Decides whether each slot that has come due is to run, or is missed or paused."""

from itertools import islice

from msgspec.structs import replace

from nbflow.scheduler.timetable import Timetable
from nbflow.store.slots import Slot, SlotStatus, StoredSchedule

GRACE = 60  # a slot that is noticed later than this fell into a suspend, which is downtime too
AT_ONCE = 2000  # so that a year of missed minutes doesn't hold up the other schedules
DOWN = "No scheduler was running."


def come_due(
    stored: StoredSchedule, catchup: str, *, paused: bool, started: int, now: int
) -> tuple[list[Slot], StoredSchedule]:
    """The records of the next slots up to `now`, and the schedule after them. The scheduler began at `started`."""
    if not stored.cron:
        return [], stored
    timetable, slots = Timetable(stored.cron, stored.timezone), []
    for time in islice(timetable.between(stored.seen, now), AT_ONCE):
        slot = Slot(stored.name, time, stored.previous or timetable.before(time), owed=True)
        late = time < max(started, now - GRACE)
        if paused:
            slot = replace(slot, status=SlotStatus.PAUSED, owed=False)
        elif late and (catchup == "none" or (catchup == "latest" and timetable.after(time) <= now)):
            slot = replace(slot, status=SlotStatus.MISSED, note=DOWN)
        slots.append(slot)
        stored = replace(stored, seen=time, previous=time)
    return slots, stored


def edited(old: StoredSchedule | None, new: StoredSchedule, now: int) -> StoredSchedule:
    """The schedule after an edit. A new cron has no past slots, and its first interval starts at the old last one."""
    if old is None or not old.cron:
        return replace(new, seen=now)
    same = (old.cron, old.timezone) == (new.cron, new.timezone)
    return replace(new, seen=old.seen if same else max(now, old.seen), previous=old.previous)
