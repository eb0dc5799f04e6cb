"""Finds the run that `nbflow run --resume` finishes."""

from msgspec.structs import replace

from nbflow.driver.resuming.withheld import value_digest
from nbflow.model.tasks import Run
from nbflow.project.folder import Project
from nbflow.store import Store


def as_resume(project: Project, asked: Run) -> Run:
    """Returns the new run under the id of the last equal one, if that has not succeeded. Else returns it as it is."""
    with Store(project) as store:
        earlier = store.runs.newest(source=asked.source, by_hand=False)
        last = next((run for run in earlier if _is_same_work(project, run, asked)), None)
        if not last or store.runs.root(last).status.ok:
            return asked
    return replace(asked, id=last.id, created=last.created, withheld=last.withheld, digests=last.digests)


def _is_same_work(project: Project, stored: Run, asked: Run) -> bool:
    """A secret counts by its value here, since another token may stand for another account."""

    def work(run: Run) -> tuple[object, ...]:
        where = (run.schedule, run.cwd, run.record, run.replay)
        return run.logical_date.isoformat(), run.params.keys(), run.chain, run.renames, run.only, where

    return work(stored) == work(asked) and all(
        stored.digests.get(name) == value_digest(project, value)
        if name in stored.withheld
        else stored.params[name] == value
        for name, value in asked.params.items()
    )
