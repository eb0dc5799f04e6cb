"""Rows into files or a SQL table, all or nothing. `save` itself is in `saver.py`, and its steps in `steps.py`."""
