-- `CalendarWriter` in nbflow/store/calendar.py now keeps `dated` and `days`. Their rows stay as they are.

DROP TRIGGER date_new_task;
DROP TRIGGER date_changed_task;
DROP TRIGGER undate_task;
DROP TRIGGER add_to_day;
DROP TRIGGER take_from_day;
DROP VIEW to_date;  -- and its two triggers
DROP VIEW slot_of_run;
DROP TABLE gravities;

-- The dated items that failed, until one of the same variant succeeds. Such an item speaks for its day.
CREATE TABLE unmended (
    series  TEXT NOT NULL,
    day     TEXT NOT NULL,
    variant TEXT NOT NULL,  -- a digest of what it was given besides dates, such as its account
    task    TEXT NOT NULL UNIQUE,
    batch   TEXT NOT NULL,
    PRIMARY KEY (series, day, variant)
) WITHOUT ROWID;
