-- The ledger: a row for each save to each partition, and for each file that a loop's item wrote.
-- `record` holds JSON of `SealedReceipt` in nbflow/store/ledger.py. Data sets and targets are named by keyed digests.

CREATE TABLE receipts (
    id          INTEGER PRIMARY KEY,
    data_set    TEXT NOT NULL,
    target      TEXT NOT NULL,     -- the data set and the partition
    run         TEXT NOT NULL,
    run_created REAL NOT NULL,
    path        TEXT NOT NULL,     -- the ids from the run down to the task that saved, joined by '/'
    mode        TEXT NOT NULL,     -- see `Mode`
    rows        INTEGER,           -- null for a file that `save` did not write
    time        REAL NOT NULL,
    stamp       TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    revised     REAL NOT NULL,     -- when its task began to save these rows in place of others; else 0
    earlier     INTEGER NOT NULL DEFAULT 0,  -- its task has begun another attempt since
    replaced    INTEGER NOT NULL DEFAULT 0,  -- its own run has replaced the partition since
    lost        INTEGER NOT NULL DEFAULT 0,  -- its rows were found to be gone
    record      BLOB NOT NULL
);
CREATE INDEX receipts_by_path ON receipts (path);
CREATE INDEX receipts_by_target ON receipts (target, time);
CREATE INDEX receipts_by_data_set ON receipts (data_set, run_created);

-- Receipts say who holds a partition.
DROP TABLE claims;

-- A record now says why it can't answer for its task. Format 1 has no receipts, so what saved rows can't be checked.
UPDATE tasks SET record = json_set(
    CAST(record AS TEXT), '$.evidence.incomplete', 'the nbflow that ran it kept too little to check it'
) WHERE kind != 'item' AND status IN ('succeeded', 'skipped') AND (NOT reusable OR rows IS NOT NULL);
ALTER TABLE tasks DROP COLUMN reusable;

-- A run that waits for its next attempt looks failed. This finds those whose driver may have been killed meanwhile.
CREATE INDEX tasks_retrying ON tasks (id) WHERE parent IS NULL AND json_extract(CAST(record AS TEXT), '$.retrying');
