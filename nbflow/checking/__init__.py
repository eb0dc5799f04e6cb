"""Finds mistakes in notebooks, flows and schedules without running a task."""
