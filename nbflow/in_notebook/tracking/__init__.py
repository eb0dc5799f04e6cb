"""Tracks what a task's code reads, writes and fetches, so that a resume can tell which finished work still holds."""
