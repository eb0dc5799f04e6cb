-- `Slot` in nbflow/store/slots.py explains these.
ALTER TABLE slots ADD COLUMN request TEXT NOT NULL DEFAULT '';
ALTER TABLE slots ADD COLUMN heals INTEGER NOT NULL DEFAULT 0;
ALTER TABLE slots ADD COLUMN as_of REAL;
ALTER TABLE slots ADD COLUMN upstream TEXT;
ALTER TABLE slots ADD COLUMN upstream_version TEXT NOT NULL DEFAULT '';
ALTER TABLE slots ADD COLUMN stale INTEGER NOT NULL DEFAULT 0;
ALTER TABLE slots ADD COLUMN version TEXT NOT NULL DEFAULT '';
UPDATE slots SET
    as_of = (SELECT created FROM runs WHERE id = slots.run),
    upstream = (SELECT follows FROM schedules WHERE name = slots.schedule AND slots.starts);
CREATE INDEX slots_requested ON slots (schedule, time) WHERE request != '' OR stale;
CREATE INDEX slots_by_upstream ON slots (upstream, time) WHERE upstream IS NOT NULL;

-- It has succeeded since `version` was worked out. A trigger sets it, since `nbflow resume` knows nothing of slots.
ALTER TABLE slots ADD COLUMN needs_version INTEGER NOT NULL DEFAULT 0;
CREATE INDEX slots_without_version ON slots (run) WHERE needs_version AND status = 'succeeded';
CREATE TRIGGER slot_needs_version AFTER UPDATE OF status ON slots
WHEN new.status = 'succeeded' AND old.status != 'succeeded' BEGIN
    UPDATE slots SET needs_version = 1 WHERE schedule = new.schedule AND time = new.time;
END;

-- Its run has succeeded although tasks in it failed. Unlike the run, these two outlast `nbflow clean`.
ALTER TABLE slots ADD COLUMN incomplete INTEGER NOT NULL DEFAULT 0;
ALTER TABLE slots ADD COLUMN cause TEXT NOT NULL DEFAULT '';
CREATE TRIGGER slot_is_incomplete AFTER UPDATE OF status ON runs WHEN new.status != old.status BEGIN
    UPDATE slots SET cause = '', incomplete = new.status = 'succeeded' AND EXISTS (
        SELECT 1 FROM tasks WHERE tasks.run = new.id AND tasks.status NOT IN ('succeeded', 'skipped') AND NOT tasks.stale
    ) WHERE run = new.id;
END;

-- Why the slot has yet to be dealt with, or null. See `Unfilled`.
ALTER TABLE slots ADD COLUMN unfilled TEXT AS (CASE
    WHEN status = 'failed' AND run IS NULL AND note != '' THEN 'refused'
    WHEN status IN ('failed', 'cancelled', 'missed', 'paused') THEN status
    WHEN stale AND status IN ('succeeded', 'skipped') THEN 'stale'
    WHEN incomplete AND status = 'succeeded' THEN 'incomplete'
END);
CREATE INDEX slots_unfilled ON slots (schedule, time) WHERE unfilled IS NOT NULL;

-- Their counts, which every page shows: to count a year of missed minutes would take each page a quarter of a second.
-- Triggers keep them, like an index, since a slot's status also changes in the triggers of `runs`.
CREATE TABLE unfilled_counts (
    schedule TEXT NOT NULL,
    unfilled TEXT NOT NULL,
    count    INTEGER NOT NULL,
    PRIMARY KEY (schedule, unfilled)
) WITHOUT ROWID;
INSERT INTO unfilled_counts SELECT schedule, unfilled, count(*) FROM slots WHERE unfilled IS NOT NULL GROUP BY 1, 2;
CREATE TRIGGER count_added_slot AFTER INSERT ON slots WHEN new.unfilled IS NOT NULL BEGIN
    INSERT INTO unfilled_counts VALUES (new.schedule, new.unfilled, 1) ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER count_changed_slot AFTER UPDATE ON slots BEGIN
    INSERT INTO unfilled_counts SELECT old.schedule, old.unfilled, -1 WHERE old.unfilled IS NOT NULL
    ON CONFLICT DO UPDATE SET count = count - 1;
    INSERT INTO unfilled_counts SELECT new.schedule, new.unfilled, 1 WHERE new.unfilled IS NOT NULL
    ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER count_deleted_slot AFTER DELETE ON slots BEGIN
    UPDATE unfilled_counts SET count = count - 1 WHERE schedule = old.schedule AND unfilled = old.unfilled;
END;
