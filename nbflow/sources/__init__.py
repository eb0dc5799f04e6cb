"""Reads notebooks and flow files, and what can be known of them without running them."""
