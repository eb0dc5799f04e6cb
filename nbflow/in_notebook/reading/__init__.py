"""Reading back what was saved: `missing`, `latest` and `load`."""
