-- Which tickets may be judged otherwise than at the last run? Those with a new row, an open break,
-- an event since then, or an event that was still in flight then, or that is now newly covered.
CREATE OR REPLACE TEMP TABLE touched AS
WITH events AS (
    SELECT ticket_of(effect) AS name, effect, "at", position FROM effect_transitions
    UNION ALL
    SELECT hold, NULL, ended_at, position FROM hold_endings
    UNION ALL
    SELECT hold, NULL, "at", position FROM log.release_asked
    UNION ALL
    SELECT hold, NULL, "at", position FROM log.release_receipt
), recent AS (
    SELECT name, effect FROM events
    WHERE position > getvariable('judged_position') OR "at" > getvariable('judged_until')
       OR is_newly_covered("at")
), tickets_named AS (
    SELECT coalesce(undos.ticket, name) AS ticket
    FROM recent LEFT JOIN (FROM effect_issues WHERE undoes IS NOT NULL) AS undos USING (effect)
    UNION ALL
    SELECT ticket FROM arrived
    UNION ALL
    SELECT ticket FROM statement
    UNION ALL
    SELECT ticket FROM own_breaks WHERE state != 'closed' OR closed_at > getvariable('judged_until')
)
SELECT DISTINCT ticket FROM tickets_named WHERE ticket IS NOT NULL
