"""The property test of resuming: a run that is broken and resumed must equal an unbroken one.

It knows nbflow only through the `nbflow` command. `python -m benchmarks.resuming SEED` repeats one trial.
"""
