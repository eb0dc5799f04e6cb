"""The calendar that Python keeps is the one that the triggers of format 1 kept."""

import random
import sqlite3
import zipfile
from contextlib import closing
from datetime import UTC, datetime

import msgspec
import pytest

from nbflow.model.tasks import Kind, Run, Status, record_type, source_of
from nbflow.project.folder import Project
from nbflow.store import Store
from nbflow.store.database import MIGRATIONS
from nbflow.store.slots import Slot, SlotStore
from tests.resume.make_format1 import ARCHIVE

CHILD_KINDS = {Kind.NOTEBOOK: [Kind.LOOP, Kind.NOTEBOOK], Kind.LOOP: [Kind.ITEM], Kind.ITEM: [Kind.LOOP, Kind.NOTEBOOK]}


def calendar(query):
    """Turns are compared by their order only."""
    days = "SELECT series, day, batch, tasks, counted, rows FROM days ORDER BY series, day, turn"
    return query("SELECT * FROM dated ORDER BY task").fetchall(), query(days).fetchall()


class BothFormats:
    """Makes each change to a store, and to a database of format 1."""

    def __init__(self, store, old, chance):
        self.store, self.old, self.chance = store, old, chance
        self.tasks = {}
        for script in sorted(MIGRATIONS[0].glob("*.sql")):
            old.executescript(script.read_text())

    def add_run(self, id):
        moment = datetime(2024, 1, self.chance.randint(1, 2), self.chance.choice([6, 18]), tzinfo=UTC)
        run = Run(id, "root.ipynb", 0, moment, (moment, moment), schedule=self.chance.choice([None, "twice"]))
        if not run.schedule and self.chance.random() < 0.5:
            SlotStore(self.store).add([Slot("by day", int(id), 0, run=id)])
            self.old.execute("INSERT INTO slots VALUES ('by day', ?1, 0, 'waiting', 0, '', ?1, NULL, 0)", (id,))
        self.store.runs.add(run)
        self.old.execute("INSERT INTO runs VALUES (?, ?, 0, 0, '', ?)", (id, run.source, msgspec.json.encode(run)))
        self.put(record_type(Kind.NOTEBOOK)(id, id, None, Kind.NOTEBOOK, id, Status.PENDING))

    def add_child(self, id, parent):
        kind = self.chance.choice(CHILD_KINDS[parent.kind])
        fields = {
            Kind.ITEM: {"day": self.chance.choice(["", "2024-01-01", "2024-01-02"])},
            Kind.NOTEBOOK: {"source": self.chance.choice(["", "a.ipynb", "root.ipynb"])},
            Kind.LOOP: {},
        }
        self.put(record_type(kind)(id, parent.run, parent.id, kind, id, Status.PENDING, **fields[kind]))

    def put(self, task):
        status, rows = self.chance.choice(list(Status)), self.chance.choice([None, 0, 3, 10])
        self.tasks[task.id] = task = msgspec.structs.replace(task, status=status, rows=rows)
        self.store.tasks.put(task)
        self.old.execute(
            """INSERT INTO tasks VALUES (?, ?, ?, 0, ?, ?, ?, 1, 1, ?, 0, ?)
               ON CONFLICT (id) DO UPDATE SET status = excluded.status, rows = excluded.rows""",
            (task.id, task.run, task.parent, task.kind, source_of(task), status, rows, msgspec.json.encode(task)),
        )

    def drop(self, task):
        if not task.parent:  # the triggers forgot the dates of a run that was cleaned away
            return
        self.store.tasks.drop(task.id)
        doomed = [task.id]
        for id in doomed:
            doomed += [child.id for child in self.tasks.values() if child.parent == id]
            self.old.execute("DELETE FROM tasks WHERE id = ?", (self.tasks.pop(id).id,))


@pytest.mark.parametrize("seed", range(20))
def test_any_series_of_changes_gives_the_calendar_of_the_triggers(tmp_path, seed):
    chance = random.Random(seed)
    with Store(Project(tmp_path), create=True) as store, closing(sqlite3.connect(":memory:")) as old:
        both = BothFormats(store, old, chance)
        for number in range(600):
            roll = chance.random()
            if roll < 0.02 or not both.tasks:
                both.add_run(str(number))
            elif roll < 0.5:
                both.add_child(str(number), chance.choice(list(both.tasks.values())))
            elif roll < 0.9:
                both.put(chance.choice(list(both.tasks.values())))
            elif roll < 0.92:
                both.drop(chance.choice(list(both.tasks.values())))
            else:
                assert calendar(store.database.query) == calendar(old.execute)


def test_a_commit_that_failed_enters_its_tasks_once_when_it_is_made_again(tmp_path):
    with Store(Project(tmp_path), create=True) as store, closing(sqlite3.connect(":memory:")) as old:
        both = BothFormats(store, old, random.Random(0))
        for number in range(10):
            both.add_run(str(number))
        with pytest.raises(ZeroDivisionError), store.database.transaction():
            raise ZeroDivisionError
        assert calendar(store.database.query) == calendar(old.execute) != ([], [])


def test_a_store_of_format_1_opens_with_the_same_calendar(tmp_path):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    with closing(sqlite3.connect(tmp_path / "nbflow-runs/nbflow.db")) as old:
        old.executescript((tmp_path / "store.sql").read_text())
        before = calendar(old.execute)
    with Store(Project(tmp_path)) as store:
        assert calendar(store.database.query) == before != ([], [])
        assert not store.database.query("SELECT name FROM sqlite_master WHERE sql LIKE '%TRIGGER%dated%'").fetchall()
