"""The process that a task runs in: how it starts, what it waits for at its end, and how it exits."""
