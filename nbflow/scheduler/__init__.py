"""Schedules: when their slots are due, running each slot once, and backfill."""
