"""The slots that have yet to be dealt with: listing, filling and dismissing them, for the page and the command."""

import time
from datetime import datetime
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from nbflow.model.errors import NbflowError
from nbflow.scheduler.backfill_range import BackfillRange, schedule_range
from nbflow.store import Store
from nbflow.store.slots import EARLIEST, LATEST, Slot, SlotStatus, SlotStore, Unfilled, is_scheduler_running
from nbflow.views.facts import facts


class UnfilledSlot(Struct, frozen=True):
    time: datetime
    state: Unfilled
    run: str | None  # none if it never ran, or its run has been cleaned away
    note: str  # why it did not run, or what its run failed on
    queued: bool  # the scheduler is to run it


def unfilled_slots(
    store: Store, name: str, timezone: str, *, first: int = EARLIEST, last: int = LATEST, limit: int = -1
) -> list[UnfilledSlot]:
    """A schedule's unfilled slots, newest first."""
    zone, found = ZoneInfo(timezone), SlotStore(store).unfilled(name, first, last, limit=limit)

    def described(slot: Slot, state: Unfilled) -> UnfilledSlot:
        if state == Unfilled.STALE:
            note = f"The data of {slot.upstream} has changed since it ran."
        else:
            note = slot.note or (SlotStore(store).cause(slot.run) if slot.run else slot.cause)
        queued = bool(slot.request or slot.stale)
        return UnfilledSlot(datetime.fromtimestamp(slot.time, zone), state, slot.run, note=note, queued=queued)

    return [described(slot, state) for slot, state in found]


def slot_state(store: Store, slot: Slot) -> str:
    """The slot's status, or its run's more exact state, so that a slot and its run are never described differently."""
    if root := store.tasks.get(slot.run) if slot.run else None:
        return facts(store, root).state if root.status.value == slot.status.value else slot.status
    return Unfilled.REFUSED if slot.status == SlotStatus.FAILED and slot.note and not slot.run else slot.status


def slots_to_fill(store: Store, name: str, first: str | None = None, last: str | None = None) -> list[Slot]:
    """The unfilled slots between these days or times, oldest first. With both ends, also those that have no record.

    While no scheduler is running, also those that wait for one.
    """
    slots, asked = SlotStore(store), schedule_range(store.project, name, first=first, last=last)
    waiting = [] if is_scheduler_running(store.project) else slots.waiting(name, asked.first, asked.last)
    return sorted(_to_fill(slots, asked) + waiting, key=lambda slot: slot.time)


def _to_fill(slots: SlotStore, asked: BackfillRange) -> list[Slot]:
    name, after = asked.schedule.name, asked.schedule.config.after
    found = [slot for slot, _ in slots.unfilled(name, asked.first, asked.last)]
    if asked.first != EARLIEST and asked.last != LATEST:
        recorded = {slot.time for slot in slots.between(name, asked.first, asked.last)}
        unrecorded = [slot for slot in asked.slots(slots, int(time.time())) if slot.time not in recorded]
        if after:  # such a slot comes about only when that one's has succeeded
            ready = {slot.time for slot in slots.between(after, asked.first, asked.last) if slot.status == "succeeded"}
            unrecorded = [slot for slot in unrecorded if slot.time in ready]
        found += unrecorded
    return found


def request_fill(store: Store, name: str, first: str | None = None, last: str | None = None) -> None:
    """Has the scheduler run `slots_to_fill`, also in a pause. The request outlasts a restart."""
    with Store(store.project, create=True) as lasting:
        slots, chosen = SlotStore(lasting), slots_to_fill(lasting, name, first=first, last=last)
        if not chosen:
            raise NbflowError(f"{name} has no slot to fill{' in that time' if first or last else ''}.")
        slots.add(replace(slot, status=SlotStatus.MISSED) for slot in chosen if slot.status == SlotStatus.WAITING)
        slots.request(chosen, "fill")


def dismiss(store: Store, name: str, first: str | None = None, last: str | None = None) -> int:
    """Gives up the unfilled slots between these days or times, and returns how many there were."""
    asked = schedule_range(store.project, name, first=first, last=last)
    return SlotStore(store).dismiss(name, asked.first, asked.last)
