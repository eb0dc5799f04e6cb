"""Importing Spark Connect imports pandas, which takes as long as all the rest of it and which a query doesn't use.

Without this patch, nbflow works the same but starts more slowly.
"""

import importlib
import sys
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from nbflow.compat.versions import installed, is_tested


class _LazyPandas(ModuleType):
    """What pyspark's modules keep as `pd`. It imports pandas when they first use it."""

    def __getattr__(self, name: str) -> Any:
        if (name.startswith("__") and name != "__version__") or sys.modules.get("pandas") is self:
            raise AttributeError(name)
        return getattr(importlib.import_module("pandas"), name)


def import_connect_without_pandas() -> None:
    """Only for a process with no other thread. If this fails, a plain import still works."""
    if "pandas" in sys.modules or not is_tested("pyspark") or not installed("pandas"):
        return
    pandas, types = _LazyPandas("pandas"), ModuleType("pandas.api.types")
    # pyspark checks that pandas is installed and new enough, and has DataFrame in an annotation.
    placeholders = {"__version__": "{}.{}.0".format(*installed("pandas")), "DataFrame": object}
    vars(pandas).update(placeholders, __spec__=find_spec("pandas"))
    vars(types).update(
        is_datetime64_dtype=lambda dtype: pandas.api.types.is_datetime64_dtype(dtype),
        is_timedelta64_dtype=lambda dtype: pandas.api.types.is_timedelta64_dtype(dtype),
    )
    sys.modules.update({"pandas": pandas, "pandas.api.types": types})
    try:
        importlib.import_module("pyspark.sql.connect.session")
    finally:
        del sys.modules["pandas"], sys.modules["pandas.api.types"]
        for name in placeholders:
            delattr(pandas, name)
