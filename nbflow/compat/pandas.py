"""pandas 3 writes Parquet through Arrow's own files, which raise no audit event. The ledger has to know of them."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any


def report_parquet_writes(report: Callable[[Any], None]) -> bool:
    """Have `DataFrame.to_parquet` report its path. Returns False, and does nothing, until pandas is imported."""
    frame = getattr(sys.modules.get("pandas.core.frame"), "DataFrame", None)
    if frame is None:
        return False
    to_parquet = frame.to_parquet

    @functools.wraps(to_parquet)
    def reporting(self: Any, path: Any = None, *args: Any, **options: Any) -> Any:
        if isinstance(path, str | os.PathLike) and "://" not in str(path):
            report(os.path.expanduser(path))  # noqa: PTH111
        return to_parquet(self, path, *args, **options)

    frame.to_parquet = reporting
    return True
