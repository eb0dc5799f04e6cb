"""Each case takes a `Bench` and yields rows of the table. A group takes under ten minutes, `proof` aside."""

from benchmarks.cases import (
    cluster,
    commands,
    data_sets,
    fetching,
    flows,
    interfaces,
    items,
    job,
    kills,
    loading,
    nightly,
    resuming,
    review,
    schedules,
    subtasks,
    surface,
    unchanged,
)

_GROUPS = {
    "job": [job.job_month, job.job_year],
    "engine": [commands.commands, subtasks.subtasks, subtasks.memory],
    "loops": [fetching.efficiency, fetching.no_latency, items.items, items.ceiling],
    "loading": [loading.heavy_parquet, loading.heavy_postgres, loading.other_loads, loading.stream_memory],
    "ledger": [resuming.partitions, resuming.ledger_cost, resuming.captured_frame],
    "complete": [nightly.nightly, nightly.year, nightly.missing],
    "data-sets": [data_sets.unusual, data_sets.data],
    "flows": [flows.etl, flows.fan_out, unchanged.unchanged],
    "serving": [review.pages, schedules.punctuality, schedules.scheduled_job, surface.surface],
    "interfaces": [interfaces.interfaces],
    "history": [schedules.backfill],
    "cluster": [cluster.dask],
    "proof": [kills.chaos, resuming.generated],
}


def _name(case):
    return case.__name__.replace("_", "-")


CASES = {_name(case): case for cases in _GROUPS.values() for case in cases}
GROUPS = {group: list(map(_name, cases)) for group, cases in _GROUPS.items()}
