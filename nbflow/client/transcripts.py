"""Keeps the replies that an item's `Api.rows` calls got, and gives them back when the item runs again."""

from typing import Self


class ReplayDiverged(BaseException):
    """An item that was given recorded replies asked for something else. Its transcript has been discarded.

    Not an Exception, so that the body's own `except Exception` lets it through.
    """


class Transcript:
    """One attempt at one item. The loop enters it around the body."""

    def __init__(self, task: str, replay: bool, replay_failed: bool) -> None:
        """With `replay`, a whole transcript of a finished attempt is used; with `replay_failed`, a failed one's."""
        self.other_requests = False  # the body has sent a request that is not one of `Api.rows`
        self.fetched_live = False  # `Api.rows` has sent a request
        self.replayed_from: float | None = None  # if it has replayed, when those replies were fetched

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        pass
