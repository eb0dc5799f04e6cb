"""The partition rules that have been learned, as stored. A writer is one notebook, function or loop, in any run."""

import msgspec

from nbflow.model.data_sets.partition_rules import AxisRule, PartitionRule
from nbflow.store.database import Database

_MOST_RULES = 200  # for each writer


class PartitionRuleStore:
    """Reads each writer's rules once, and queues the writes."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._rules: dict[str, dict[str, PartitionRule]] = {}

    def of(self, writer: str) -> dict[str, PartitionRule]:
        """The writer's rules by their keys, oldest first."""
        if writer not in self._rules:
            rows = self._database.query("SELECT record FROM partition_rules WHERE writer = ? ORDER BY rowid", writer)
            rules = (msgspec.json.decode(record, type=PartitionRule) for (record,) in rows)
            self._rules[writer] = {rule.key: rule for rule in rules}
        return self._rules[writer]

    def replace(self, writer: str, before: PartitionRule | None, rule: PartitionRule, *, lasting: bool) -> bool:
        """Drops the earlier rule, and stores the new one if it is `lasting`. Returns True if that changed anything."""
        rules = self.of(writer)
        # What only confirmed a source is left out: it may be a secret, and it would make equal rules differ.
        axes = {name: AxisRule(axis.sources[:1]) if axis.sources else axis for name, axis in rule.axes.items()}
        new = {rule.key: msgspec.structs.replace(rule, axes=axes)} if lasting else {}
        outdated = {(before or rule).key, rule.key, *list(rules)[:-_MOST_RULES]}.intersection(rules)
        if new == {key: rules[key] for key in outdated}:
            return False
        for key in outdated:
            del rules[key]
            self._database.later("DELETE FROM partition_rules WHERE writer = ? AND key = ?", writer, key)
        for key, stored in new.items():
            rules[key] = stored
            self._database.later(
                "INSERT OR REPLACE INTO partition_rules VALUES (?, ?, ?, ?)",
                writer, key, stored.data_set, msgspec.json.encode(stored),
            )  # fmt: skip
        return True
