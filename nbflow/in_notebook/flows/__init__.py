"""Graphs of functions, notebooks and commands, in the style of Airflow's TaskFlow."""

from nbflow.in_notebook.flows.commands import shell
from nbflow.in_notebook.flows.decorator import flow
from nbflow.in_notebook.flows.functions import pull, push, sensor, task
from nbflow.in_notebook.flows.sensors import file_sensor, run_sensor, url_sensor

__all__ = ["file_sensor", "flow", "pull", "push", "run_sensor", "sensor", "shell", "task", "url_sensor"]
