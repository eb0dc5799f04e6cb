"""Saving to a SQL table, in one transaction. Each database has a file here, which is imported at its first use."""

from nbflow.in_notebook.saving.sql.writer import stamps, write

__all__ = ["stamps", "write"]
