"""Decides which past slots a schedule with `heal` finishes, and which of them go before its due slot."""

from collections.abc import Iterable

from nbflow.store.slots import Slot, Unfilled

MOST_FAILURES = 3
"""After so many heals have failed ahead of a due slot, the source is likely to be down, and the slot goes next."""

_HEALED = (Unfilled.FAILED, Unfilled.REFUSED, Unfilled.MISSED)  # to pause or to cancel was someone's decision


def to_heal(unfilled: Iterable[tuple[Slot, Unfilled]]) -> list[Slot]:
    """The slots that `heal` takes on, oldest first."""
    return sorted((slot for slot, state in unfilled if state in _HEALED), key=lambda slot: slot.time)


def goes_first(slot: Slot, last_success: int | None) -> bool:
    """Whether to heal the slot before the due one. Not if a heal of it has failed and a later slot succeeded."""
    return not (slot.heals and last_success is not None and last_success > slot.time)
