-- What each call of `latest` returned. After a run that left work unfinished, the next call returns the same.

CREATE TABLE watermarks (
    data_set    TEXT NOT NULL,  -- a keyed digest of its location and table
    selection   TEXT NOT NULL,  -- a keyed digest of the selected partitions, or '' for all
    column_name TEXT NOT NULL,
    run         TEXT NOT NULL,
    task        TEXT NOT NULL,
    time        REAL NOT NULL,
    value       BLOB NOT NULL   -- JSON of its encoded form; null where nothing was saved yet
);
CREATE INDEX watermarks_by_data_set ON watermarks (data_set, time);
CREATE INDEX watermarks_by_run ON watermarks (run);
