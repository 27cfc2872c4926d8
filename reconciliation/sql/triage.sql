-- Which subjects need a closer look? A subject is a ticket, under its own id or its effect's, or
-- else an undo. This only sets aside the rows on which the two sides plainly agree, so that the
-- questions that follow deal with few. When in doubt, it keeps a subject.
-- Each large join is a statement of its own, so that the next one can reuse its memory.

-- Plain: confirmed here, and listed there as released, or not at all.
CREATE OR REPLACE TEMP TABLE doubted AS
SELECT id
FROM (SELECT id FROM statement WHERE state = 'released' UNION ALL SELECT hold FROM log.release_asked)
ANTI JOIN log.release_receipt ON hold = id;

-- Plain: held there for the right amount, and here neither ended nor asked for.
-- A few are cheaper to look at closely than to join for.
SET VARIABLE has_many_held = (SELECT count(*) > 5000 FROM statement WHERE state = 'held');
INSERT INTO doubted
SELECT id FROM (SELECT id FROM statement WHERE state = 'held') ANTI JOIN (
    SELECT DISTINCT id FROM (SELECT id, amount, unit FROM statement WHERE state = 'held') AS theirs
    JOIN log.hold_ticket AS ours
      ON ticket = id AND ours.amount = theirs.amount AND lower(ours.unit) = lower(theirs.unit)
    ANTI JOIN (SELECT hold FROM hold_endings UNION ALL SELECT hold FROM log.release_asked)
      ON hold = id
    WHERE getvariable('has_many_held')) USING (id);

-- Neither is plain if it is listed twice. Hashes are quicker to group, and two that collide only
-- keep too much.
INSERT INTO doubted
SELECT id FROM statement WHERE state != 'applied' AND hash(id) IN (
    SELECT hash(id) FROM statement WHERE state != 'applied' GROUP BY ALL HAVING count(*) > 1);

-- Plain: applied here, and charged there for the same amount, at once or in captures.
INSERT INTO doubted
WITH outcomes AS (
    SELECT effect, ticket, applied.amount, unit, applied."at" AS applied_at
    FROM log.effect_queued LEFT JOIN log.effect_applied AS applied USING (effect)
), paired AS (
    SELECT coalesce(ticket, id) AS subject,
           if(ours.amount IS NULL, 1, theirs.amount) AS taken, coalesce(ours.amount, 1) AS due,
           coalesce(applied_at IS NOT NULL AND CASE
               WHEN id IS NULL THEN NOT is_covered(applied_at)
               ELSE kind = 'charge' AND id IN (effect, ticket) AND (ours.unit IS NULL OR (
                   theirs.amount > 0 AND ours.amount > 0
                   AND (theirs.unit = ours.unit OR lower(theirs.unit) = lower(ours.unit))))
           END, false) AS is_plain
    FROM (SELECT id, kind, amount, unit FROM statement WHERE state = 'applied') AS theirs
    FULL JOIN outcomes AS ours ON ticket = ticket_of(id)
)
SELECT subject FROM paired GROUP BY subject HAVING sum(taken) != min(due) OR NOT bool_and(is_plain);

CREATE OR REPLACE TEMP TABLE suspects AS
SELECT DISTINCT ticket_of(id) AS ticket FROM (
    FROM doubted
    UNION ALL
    SELECT hold FROM log.release_asked WHERE cause = 'again'
    UNION ALL
    SELECT id FROM statement WHERE state = 'failed'
    UNION ALL
    SELECT effect FROM log.effect_reversed
    UNION ALL
    SELECT ticket FROM log.undo_queued
    UNION ALL
    SELECT ticket FROM log.break_undo_queued
    UNION ALL
    SELECT unnest([ticket, id]) FROM own_breaks WHERE state != 'closed');

DROP TABLE doubted
