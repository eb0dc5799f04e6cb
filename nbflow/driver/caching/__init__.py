"""Skipping a task with `inputs=` when nothing that it depends on has changed."""
