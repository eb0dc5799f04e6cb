"""Trigger rules: whether a flow's task runs, given how the tasks before it ended."""

from nbflow.model.errors import NbflowError

TRIGGERS = ("all_succeeded", "all_done", "one_failed", "none_failed")


def parse_trigger(value: object) -> str:
    """Also takes spaces for underscores, and Airflow's `all_success`."""
    trigger = str(value).replace(" ", "_").replace("all_success", "all_succeeded")
    if trigger not in TRIGGERS:
        raise NbflowError(f"trigger must be one of {', '.join(map(repr, TRIGGERS))}, not {value!r}.")
    return trigger


def reason_not_to_run(trigger: str, *, failed: str, skipped: str) -> str:
    """Why the task does not run, or "". `failed` and `skipped` each name such a task before it, if there is one."""
    if trigger == "one_failed":
        return "" if failed else "nothing before it failed"
    if failed and trigger != "all_done":
        return f"{failed} failed"
    return f"{skipped} was skipped" if skipped and trigger == "all_succeeded" else ""
