-- The tasks that have something to say besides their result. `TaskStore.with_remarks` repeats this condition.
CREATE INDEX tasks_with_remarks ON tasks (run) WHERE kind != 'item' AND parent IS NOT NULL AND coalesce(
    json_extract(CAST(record AS TEXT), '$.reason'), json_extract(CAST(record AS TEXT), '$.warnings')
) IS NOT NULL;

-- A record now has the time that its earlier attempts took.
UPDATE tasks SET record = json_set(CAST(record AS TEXT), '$.earlier_seconds', (
    SELECT total(json_extract(CAST(record AS TEXT), '$.ended') - json_extract(CAST(record AS TEXT), '$.started'))
    FROM attempts WHERE task = tasks.id
)) WHERE kind != 'item' AND attempt > 1;
