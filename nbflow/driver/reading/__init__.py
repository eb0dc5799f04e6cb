"""The driver's side of `missing`, `latest` and `load`."""
