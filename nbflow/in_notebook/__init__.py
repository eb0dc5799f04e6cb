"""All that runs inside a notebook or another task's process. Nothing here imports the driver."""
