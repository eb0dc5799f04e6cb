"""Saving to a SQL table, in one transaction.

Each database has a file here, which `writer.py` lists and imports at its first use. `model/locations.py` reads URLs.
"""

from nbflow.in_notebook.saving.sql.writer import stamps, write

__all__ = ["stamps", "write"]
