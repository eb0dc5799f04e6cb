"""What becomes of the slots that have come due."""

from itertools import islice

from msgspec.structs import replace

from nbflow.scheduler.timetable import Timetable
from nbflow.store.slots import Slot, SlotStatus, StoredSchedule

GRACE = 60  # a slot that is noticed later than this fell into a suspend, which is downtime too
AT_ONCE = 2000  # so that a year of missed minutes doesn't hold up the other schedules
DOWN = "No scheduler was running."


def come_due(
    listing: StoredSchedule, catchup: str, paused: bool, watching: int, now: int
) -> tuple[list[Slot], StoredSchedule]:
    """The records of the next slots up to `now`, and the listing after them. The scheduler started at `watching`."""
    if not listing.cron:
        return [], listing
    timetable, slots = Timetable(listing.cron, listing.timezone), []
    for time in islice(timetable.between(listing.seen, now), AT_ONCE):
        slot = Slot(listing.name, time, listing.previous or timetable.before(time), owed=True)
        late = time < max(watching, now - GRACE)
        if paused:
            slot = replace(slot, status=SlotStatus.PAUSED, owed=False)
        elif late and (catchup == "none" or (catchup == "latest" and timetable.after(time) <= now)):
            slot = replace(slot, status=SlotStatus.MISSED, note=DOWN)
        slots.append(slot)
        listing = replace(listing, seen=time, previous=time)
    return slots, listing


def edited(old: StoredSchedule | None, new: StoredSchedule, now: int) -> StoredSchedule:
    """A new timetable has no past. Its first interval starts at the old one's last slot, so no data falls between."""
    if old is None or not old.cron:
        return replace(new, seen=now)
    same = (old.cron, old.timezone) == (new.cron, new.timezone)
    return replace(new, seen=old.seen if same else max(now, old.seen), previous=old.previous)
