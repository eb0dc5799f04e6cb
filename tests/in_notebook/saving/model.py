"""What a sequence of saves should leave, worked out row by row."""

from collections import defaultdict

from hypothesis import strategies as st


class Model:
    """One partition of a data set or table, whose key is `id`."""

    def __init__(self):
        self.rows, self.tombstones = {}, {}

    def replace(self, rows):
        self.rows, self.tombstones = {row["id"]: dict(row) for row in rows}, {}

    def upsert(self, rows, newest=None, delete=None):
        for row in rows:
            key = row["id"]
            floor = self.rows[key].get(newest) if key in self.rows else self.tombstones.get(key)
            if newest and floor is not None and row[newest] < floor:
                continue
            if delete and row.get(delete):
                self.rows.pop(key, None)
                if newest:
                    self.tombstones[key] = row[newest]
            else:
                self.rows[key] = self.rows.get(key, {}) | row


def expected(saves, columns):
    """The rows that these (rows, options) leave, as sorted tuples of `day`, `id` and the columns."""
    days = defaultdict(Model)
    for rows, options in saves:
        for day in {row["day"] for row in rows}:
            own = [row for row in rows if row["day"] == day]
            if "key" in options:
                days[day].upsert(own, options.get("newest"), options.get("delete"))
            else:
                days[day].replace(own)
    found = [row for model in days.values() for row in model.rows.values()]
    return sorted((row["day"], row["id"], *map(row.get, columns)) for row in found)


def saves(fields):
    """Sequences of (rows, options) for `save`. A row has `day`, `id`, `at`, and any of `gone` and these fields."""
    row = st.fixed_dictionaries(
        {"day": st.integers(1, 2), "id": st.integers(0, 3), "at": st.integers(8, 11)},
        optional={"gone": st.booleans()} | {name: st.none() | values for name, values in fields.items()},
    )
    merging = st.fixed_dictionaries(
        {"key": st.just("id")}, optional={"newest": st.just("at"), "delete": st.just("gone")}
    )
    upsert = st.tuples(st.lists(row, max_size=8), merging)
    distinct = st.lists(row, max_size=4, unique_by=lambda row: (row["day"], row["id"]))
    replacement = st.tuples(distinct, st.just({"replace": True}))
    one = st.one_of(upsert, upsert.map(tuple), upsert.map(list), replacement)
    return st.lists(one.map(lambda save: (save[0], {"partition": ["day"], **save[1]})), min_size=1, max_size=5)
