"""Runs one attempt of one task in a fresh process. What runs inside that process is in `in_notebook.process`."""
