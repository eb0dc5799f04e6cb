-- What is known of each data set and partition now. It outlives the runs. See store/partitions.py and series.py.

CREATE TABLE data_sets (
    key     TEXT PRIMARY KEY,  -- as in `receipts`
    name    TEXT NOT NULL,
    record  BLOB NOT NULL,
    checked REAL               -- when it was last compared with its destination
) WITHOUT ROWID;

CREATE TABLE data_set_users (
    data_set TEXT NOT NULL,
    role     TEXT NOT NULL,  -- see `Usage`
    source   TEXT NOT NULL,
    PRIMARY KEY (data_set, role, source)
) WITHOUT ROWID;

-- The partitions that differ only in time, such as those of one account. The sums are those of `partitions`.
CREATE TABLE series (
    data_set   TEXT NOT NULL,
    series     TEXT NOT NULL,  -- JSON of the names and values that they share; empty for those that have no time
    outdated   INTEGER NOT NULL DEFAULT 1,  -- its partitions have changed since their states and these sums were made
    first      TEXT NOT NULL DEFAULT '',
    last       TEXT NOT NULL DEFAULT '',
    rows       INTEGER NOT NULL DEFAULT 0,
    partitions INTEGER NOT NULL DEFAULT 0,
    missing    INTEGER NOT NULL DEFAULT 0,
    failed     INTEGER NOT NULL DEFAULT 0,
    unusual    INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (data_set, series)
) WITHOUT ROWID;
CREATE INDEX series_outdated ON series (data_set) WHERE outdated;

CREATE TABLE partitions (
    data_set    TEXT NOT NULL,
    series      TEXT NOT NULL,
    moment      TEXT NOT NULL,  -- ISO; empty if it has no time
    label       TEXT NOT NULL,  -- JSON of all its names and values
    state       TEXT NOT NULL DEFAULT '',  -- see `PartitionState`
    present     INTEGER NOT NULL DEFAULT 0,
    rows        INTEGER,
    stamp       TEXT NOT NULL DEFAULT '',  -- what its destination had when `rows` was right
    saved       REAL,
    saved_by    TEXT NOT NULL DEFAULT '',  -- this and the next two: a run's id and a task's, joined by '/'
    failed_by   TEXT NOT NULL DEFAULT '',
    owed_by     TEXT NOT NULL DEFAULT '',
    wanted      INTEGER NOT NULL DEFAULT 0,  -- `missing` has asked for it
    passed      INTEGER NOT NULL DEFAULT 0,  -- its task succeeded, and saved nothing
    fine        INTEGER NOT NULL DEFAULT 0,  -- someone has marked it so
    unusual     TEXT NOT NULL DEFAULT '',
    judged      INTEGER NOT NULL DEFAULT 1,  -- `unusual` is as new as its rows
    fingerprint TEXT NOT NULL DEFAULT '',
    nulls       TEXT NOT NULL DEFAULT '{}',  -- JSON of each column's share of nulls
    PRIMARY KEY (data_set, series, moment, label)
) WITHOUT ROWID;
CREATE INDEX partitions_to_judge ON partitions (data_set, series, moment) WHERE NOT judged;
CREATE INDEX partitions_owed ON partitions (owed_by) WHERE owed_by != '';
CREATE INDEX partitions_failed ON partitions (failed_by) WHERE failed_by != '';
CREATE INDEX partitions_wanted ON partitions (data_set) WHERE wanted;
CREATE INDEX partitions_unusual ON partitions (saved_by) WHERE unusual != '';

-- What needs a look: a failed or unusual partition, or absent ones in a row. It is made together with the states.
CREATE TABLE findings (
    data_set TEXT NOT NULL,
    series   TEXT NOT NULL,
    rank     INTEGER NOT NULL,  -- of its state: the gravest is 0
    state    TEXT NOT NULL,
    first    TEXT NOT NULL,
    last     TEXT NOT NULL,
    label    TEXT NOT NULL,     -- of its first partition
    count    INTEGER NOT NULL,
    run      TEXT NOT NULL,     -- this and the next: who failed, owes or had saved its first partition, if anyone
    task     TEXT NOT NULL,
    unusual  TEXT NOT NULL,
    PRIMARY KEY (data_set, series, rank, first DESC, label)
) WITHOUT ROWID;
CREATE INDEX findings_in_order ON findings (data_set, rank, first DESC);

-- How many partitions of a series a resume of each run would save: the failed, the owed and the deleted.
CREATE TABLE run_backlogs (
    run      TEXT NOT NULL,
    data_set TEXT NOT NULL,
    series   TEXT NOT NULL,
    count    INTEGER NOT NULL,
    PRIMARY KEY (run, data_set, series)
) WITHOUT ROWID;
CREATE INDEX run_backlogs_by_series ON run_backlogs (data_set, series);

-- How the partitions of a notebook, function or loop follow from its values.
CREATE TABLE partition_rules (
    writer   TEXT NOT NULL,
    key      TEXT NOT NULL,
    data_set TEXT NOT NULL,
    record   BLOB NOT NULL,
    UNIQUE (writer, key)
);

-- How a run was started, while the ledger has a receipt of it, though the run itself has been cleaned away.
CREATE TABLE cleaned_runs (id TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
