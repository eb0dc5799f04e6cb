"""Compares what the store knows of a data set with its destination, which is the truth."""

import time
from collections import defaultdict

from msgspec.structs import replace

from nbflow.driver.digests import Digests
from nbflow.driver.resuming.withheld import known_secrets
from nbflow.driver.stored_locations import StoredLocations
from nbflow.in_notebook.reading.listing import list_partitions
from nbflow.in_notebook.saving.destination import Destination
from nbflow.model import locations
from nbflow.model.data_sets.listings import Listing
from nbflow.model.errors import NbflowError, closest
from nbflow.model.masking import is_sealed
from nbflow.model.receipts import DataSet
from nbflow.store import Store
from nbflow.store.partitions import DataSetRecord, KnownPartition, PartitionKey, key_of
from nbflow.views.data_sets import shown


class Reconciler:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._partitions = store.partitions
        self._digests = Digests(store.project, known_secrets(store.project))
        self._locations = StoredLocations(store.project, self._digests)
        self._given: list[str] = []  # URLs from the user, which may hold a password

    def find(self, source: str, table: str | None) -> list[DataSetRecord]:
        """The data sets at a path or URL, or with that name or table. One that no run has used yet is registered."""
        if not source.strip():
            raise NbflowError("Name a data set by its path, URL or table, such as data/orders.")
        self._given.append(source)
        is_table = table is not None or locations.is_database(source)
        named = Destination(source, "sql" if is_table else "parquet", table=table or "").data_set()
        known, location = self._partitions.data_sets(), self._locations.seal(named.location)
        found = [
            each for each in known if each.data_set.location == location and named.table in ("", each.data_set.table)
        ]
        found = found or [each for each in known if source in (shown(each.name), each.data_set.table) and not table]
        if found:
            return found
        if is_table and not table:
            raise NbflowError(f"No run has used a table of {named}. Name one with --table.")
        url = "" if locations.on_disk(source) else source
        listing = list_partitions(named, url)
        if not listing.exists or listing.names is None:
            problem = "holds no Parquet, CSV or JSON Lines file" if listing.exists else "doesn't exist"
            name = replace(named, location=location)
            raise NbflowError(
                f"{name} {problem}, and no run has used it.{closest(source, [each.name for each in known])}"
            )
        self._partitions.register(record := self._locations.record(listing.data_set, url))
        return [record]

    def compare(self, record: DataSetRecord) -> None:
        """Notes the partitions that were deleted, or written by others. Raises NbflowError if it can't be reached."""
        began, (data_set, url) = time.time(), self._unsealed(record)
        axes = self._axes(self._partitions.of_data_set(record.key)) if data_set.format == "sql" else {}
        listing = list_partitions(data_set, url, axes)
        if listing.data_set.format != data_set.format:  # those files belong to another record
            listing = Listing(data_set)
        known = {each.key(record.key): each for each in self._partitions.of_data_set(record.key)}
        keys = self._keys(record, listing, known)
        there = {key: each for key, each in zip(keys, listing.partitions, strict=True) if key and not each.unfinished}
        changed = {key: each for key, each in there.items() if not _is_as_known(known.get(key), each.stamp)}
        if changed:
            from nbflow.in_notebook.reading.files import count_rows

            for (key, each), rows in zip(
                changed.items(), count_rows(listing.data_set, list(changed.values()), url), strict=True
            ):
                self._partitions.found(key, each.stamp, rows)
        for key in known.keys() - there.keys():
            stored = known[key]
            if there and {*map(str.lower, stored.partition)} != {*map(str.lower, listing.names or ())}:
                self._partitions.drop(key)  # the data set is partitioned in another way
            elif stored.present and stored.stamp and (all(keys) or not is_sealed(key.label)):
                self._partitions.lose(key, before=began)
        self._partitions.set_checked(record.key, began)
        self._store.database.flush()

    def _keys(
        self, record: DataSetRecord, listing: Listing, known: dict[PartitionKey, KnownPartition]
    ) -> list[PartitionKey | None]:
        """The key of each listed partition, or None if it may hold a secret and matches no known one."""
        sealed = {text for key, each in known.items() if is_sealed(key.label) for text in each.partition.values()}
        if not sealed:
            return [key_of(record.key, each.partition) for each in listing.partitions]
        texts = {text for each in listing.partitions for text in each.partition.values()}
        stored_as = self._digests.sealed_forms(sealed, texts)
        partitions = (
            {name: stored_as.get(text, text) for name, text in each.partition.items()} for each in listing.partitions
        )
        return [key if (key := key_of(record.key, partition)) in known else None for partition in partitions]

    def _axes(self, known: list[KnownPartition]) -> dict[str, list[str]]:
        """The columns that a table was last saved by, each with its known values."""
        latest = max(known, key=lambda each: (each.saved or 0, each.present), default=None)
        names = latest.partition.keys() if latest and latest.present else ()
        axes: dict[str, list[str]] = defaultdict(list)
        for each in known:
            for name, text in each.partition.items():
                if name in names:
                    axes[name] += [] if is_sealed(text) else [text]
        return {name: list(dict.fromkeys(texts)) for name, texts in axes.items()}

    def _unsealed(self, record: DataSetRecord) -> tuple[DataSet, str]:
        candidates: list[str] = []
        if is_sealed(record.url) or is_sealed(record.data_set.location):
            sources = [
                source for role in ("writes", "reads", "starts") for source in self._partitions.users(record.key, role)
            ]
            settings = [value for value in self._store.project.settings().params.values() if isinstance(value, str)]
            candidates = self._locations.password_candidates(sources, [*self._given, *settings])
        location = self._digests.unseal(record.data_set.location, candidates)
        url = self._digests.unseal(record.url, candidates, rotated=True)
        url = next(filter(locations.passwords, self._given), url)
        if location is None or url is None:
            raise NbflowError(
                f"Could not read {shown(record.name)}: its password is not stored. Put it in the environment or"
                " in .env, or give `nbflow data` the whole URL."
            )
        data_set = replace(record.data_set, location=self._locations.absolute(location))
        if url and data_set.format == "sql" and Destination(url, "sql", table=data_set.table).data_set() != data_set:
            raise NbflowError(f"Could not read {shown(record.name)}: its secret now names another database.")
        return data_set, url


def _is_as_known(stored: KnownPartition | None, stamp: str) -> bool:
    return stored is not None and stored.present and stored.stamp == stamp
