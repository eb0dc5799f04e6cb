"""Whether to try again after a failure, and how long to wait first."""

import random

from msgspec import Struct


class RetryPolicy(Struct, frozen=True, omit_defaults=True):
    """For a task, or for each item of a loop."""

    retries: int = 0
    delay: float = 1  # seconds before the first retry

    def wait_after(self, failures: int) -> float | None:
        """Returns the seconds to wait after that many failed attempts, or None if no attempt is left."""
        return backoff(failures, self.delay) if failures <= self.retries else None


def backoff(failures: int, first: float = 1, longest: float = 60) -> float:
    """Returns a wait that doubles with each failure, with jitter so that workers don't all return at once."""
    return min(max(longest, first), first * 2.0 ** min(failures - 1, 32)) * random.uniform(0.5, 1)
