-- Which subjects need a closer look? A subject is a ticket, under its own id or its effect's, or
-- else an undo. This only sets aside the rows on which the two sides plainly agree, so that the
-- questions that follow deal with few. When in doubt, it keeps a subject.
-- A few are cheaper to look at closely than to join for.
SET VARIABLE has_many_held = (SELECT count(*) > 5000 FROM statement WHERE state = 'held');

CREATE OR REPLACE TEMP TABLE suspects AS
WITH untouched AS (
    -- Held there for the right amount, and here neither ended nor asked for.
    SELECT DISTINCT id FROM (SELECT id, amount, unit FROM statement WHERE state = 'held') AS theirs
    JOIN log.hold_ticket AS ours
      ON ticket = id AND ours.amount = theirs.amount AND lower(ours.unit) = lower(theirs.unit)
    ANTI JOIN (SELECT hold FROM hold_endings UNION ALL SELECT hold FROM log.release_asked)
      ON hold = id
    WHERE getvariable('has_many_held')
), listed_twice AS (
    -- Hashes are quicker to group, and two that collide only keep too much.
    SELECT hash(id) FROM statement WHERE state != 'applied' GROUP BY ALL HAVING count(*) > 1
), outcomes AS (
    SELECT effect, ticket, applied.amount, unit, applied."at" AS applied_at
    FROM log.effect_queued LEFT JOIN log.effect_applied AS applied USING (effect)
), doubted AS (
    -- Plain: confirmed here, and listed there at most once, as released.
    -- Or untouched, and listed there once.
    SELECT id
    FROM (SELECT id FROM statement WHERE state = 'released' UNION ALL SELECT hold FROM log.release_asked)
    ANTI JOIN log.release_receipt ON hold = id
    UNION ALL
    SELECT id FROM (SELECT id FROM statement WHERE state = 'held') ANTI JOIN untouched USING (id)
    UNION ALL
    SELECT id FROM statement WHERE state != 'applied' AND hash(id) IN (FROM listed_twice)
    UNION ALL
    -- Plain: applied here, and charged there for the same amount, at once or in captures.
    SELECT coalesce(ticket, id)
    FROM (SELECT id, kind, amount, unit FROM statement WHERE state = 'applied') AS theirs
    FULL JOIN outcomes AS ours ON ticket = ticket_of(id)
    GROUP BY 1
    HAVING if(min(ours.amount) IS NULL, count(*) > 1, sum(theirs.amount) != min(ours.amount))
        OR NOT bool_and(coalesce(applied_at IS NOT NULL AND CASE
        WHEN id IS NULL THEN NOT is_covered(applied_at)
        ELSE kind = 'charge' AND id IN (effect, ticket) AND (ours.unit IS NULL
            OR (theirs.amount > 0 AND ours.amount > 0 AND lower(theirs.unit) = lower(ours.unit)))
    END, false))
    UNION ALL
    SELECT hold FROM log.release_asked WHERE cause = 'again'
    UNION ALL
    SELECT ticket FROM log.undo_queued
    UNION ALL
    SELECT ticket FROM log.break_undo_queued
    UNION ALL
    SELECT unnest([ticket, id]) FROM own_breaks WHERE state != 'closed'
)
SELECT DISTINCT ticket_of(id) AS ticket FROM doubted
