-- Skipping unchanged work. All names are keyed digests.

CREATE TABLE cache_entries (
    task   TEXT NOT NULL,  -- the notebook or function
    call   TEXT NOT NULL,  -- its parameters and options
    used   REAL NOT NULL,  -- when the run, or the cell by hand, that last ran or skipped it began
    run    TEXT NOT NULL,  -- the run that last ran it
    record BLOB,           -- JSON of `CacheEntry`; null until it has succeeded
    PRIMARY KEY (task, call)
);
CREATE INDEX cache_entries_by_use ON cache_entries (task, used);
CREATE INDEX cache_entries_by_run ON cache_entries (run);

-- So that a file is read again only when its stamp has changed.
CREATE TABLE file_checksums (
    file     TEXT PRIMARY KEY,
    stamp    TEXT NOT NULL,
    checksum TEXT NOT NULL,
    run      TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX file_checksums_by_run ON file_checksums (run);
