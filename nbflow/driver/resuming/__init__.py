"""Resuming a run: which stored results still stand, and what a resumed run may save over."""
