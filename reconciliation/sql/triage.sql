-- Which subjects need a closer look? A subject is a ticket, under its own id or its effect's, or
-- else an undo. This only sets aside the rows on which the two sides plainly agree, so that the
-- questions that follow deal with few. When in doubt, it keeps a subject.
CREATE OR REPLACE TEMP MACRO ticket_of(id) AS
    CASE WHEN contains(id, '/') THEN id[instr(id, '/') + 1:] ELSE id END;

-- A few are cheaper to look at closely than to join for.
SET VARIABLE has_many_held = (SELECT count(*) > 5000 FROM statement WHERE state = 'held');

CREATE OR REPLACE TEMP TABLE suspects AS
WITH untouched AS (
    -- Held there for the right amount, and here neither ended nor asked for.
    SELECT DISTINCT id FROM (FROM statement WHERE state = 'held') AS theirs
    JOIN log.hold_ticket AS ours
      ON ticket = id AND ours.amount = theirs.amount AND lower(ours.unit) = lower(theirs.unit)
    ANTI JOIN (SELECT hold FROM hold_endings UNION ALL SELECT hold FROM log.release_asked)
      ON hold = id
    WHERE getvariable('has_many_held')
), releases AS (
    SELECT id, if(state = 'released', 1, 2) AS listed, false AS is_confirmed
    FROM statement WHERE state != 'applied'
    UNION ALL
    SELECT hold, 0, false FROM log.release_asked
    UNION ALL
    SELECT hold, 0, true FROM log.release_receipt
), outcomes AS (
    SELECT effect, ticket, applied.amount, unit, applied.position IS NOT NULL AS is_applied
    FROM log.effect_queued LEFT JOIN log.effect_applied AS applied USING (effect)
), doubted AS (
    -- Plain: confirmed here, and listed there at most once, as released.
    -- Or untouched, and listed there once.
    SELECT id FROM releases GROUP BY id
    HAVING (sum(listed) > 1 OR NOT bool_or(is_confirmed))
       AND NOT (sum(listed) = 2 AND id IN (FROM untouched))
    UNION ALL
    -- Plain: applied here, and listed there once, for the same amount.
    SELECT coalesce(ticket, id)
    FROM (FROM statement WHERE state = 'applied') AS theirs
    FULL JOIN outcomes AS ours ON ticket = ticket_of(id)
    GROUP BY 1
    HAVING count(*) > 1 OR NOT bool_and(coalesce(is_applied AND CASE
        WHEN id IS NULL THEN NOT getvariable('complete')
        ELSE id IN (effect, ticket) AND (ours.unit IS NULL
            OR (theirs.amount = ours.amount AND lower(theirs.unit) = lower(ours.unit)))
    END, false))
    UNION ALL
    SELECT hold FROM log.release_asked WHERE cause = 'again'
    UNION ALL
    SELECT ticket FROM log.undo_queued
    UNION ALL
    SELECT ticket FROM log.break_undo_queued
    UNION ALL
    SELECT unnest([ticket, id]) FROM breaks WHERE source = getvariable('source') AND state != 'closed'
)
SELECT DISTINCT ticket_of(id) AS ticket FROM doubted;

CREATE OR REPLACE TEMP TABLE suspect_statement AS
FROM statement WHERE ticket_of(id) IN (FROM suspects) OR contains(id, '/undo/')
