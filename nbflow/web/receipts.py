"""What a task's page shows of its saves."""

from typing import NamedTuple

from nbflow.model.receipts import Receipt
from nbflow.model.tasks import Task
from nbflow.store import Store
from nbflow.store.ledger import StoredReceipt
from nbflow.store.partitions import key_of
from nbflow.views import data_sets
from nbflow.web.calendar.of_data_set import calendar_link

LISTED = 20


class ShownReceipt(NamedTuple):
    receipt: Receipt
    data_set: str
    partition: str
    link: str
    note: str

    @property
    def nulls(self) -> str:
        rows, nulls = self.receipt.rows, self.receipt.nulls
        return ", ".join(f"{name} {count / rows:.0%}" for name, count in nulls.items() if count and rows)


def shown_receipts(store: Store, lineage: list[Task]) -> list[ShownReceipt]:
    """The receipts of the last task of `lineage`: one more than are listed, if there are more."""
    stored = store.ledger.own("/".join(each.id for each in lineage), limit=LISTED + 1)
    return [_shown(store, lineage[-1], each) for each in stored]


def _shown(store: Store, task: Task, stored: StoredReceipt) -> ShownReceipt:
    receipt = stored.entry.receipt
    key = key_of(stored.data_set, receipt.partition)
    known, name = store.partitions.get(key), str(receipt.data_set)
    if known and not known.present:
        note = "no longer there"
    elif known and known.saved_by != f"{task.run}/{task.id}":
        note = "saved to again since"
    else:
        note = f"unusual: {known.unusual}" if known and data_sets.is_unusual(known) else ""
    link = calendar_link(name, key.series, key.moment) if known else ""
    partition = data_sets.title(receipt.partition) if receipt.partition else ""
    return ShownReceipt(receipt, data_sets.shown(name), partition, link=link, note=note)
