"""Saving to a SQL table, in one transaction, and reading it back.

Each database has a file here, which `writer.py` lists and imports at its first use. `model/locations.py` reads URLs.
"""

from nbflow.in_notebook.saving.sql.reader import stamps
from nbflow.in_notebook.saving.sql.writer import write

__all__ = ["stamps", "write"]
