-- What do the two sides say about each subject that triage kept?
-- A row is a subject's `own` if it holds, releases or takes. For an undo, giving back is its own.
CREATE OR REPLACE TEMP TABLE rows_by_subject AS
WITH undos AS (SELECT effect FROM effect_issues WHERE undoes IS NOT NULL)
SELECT coalesce(queued.ticket, id) AS subject, id, state, listed.unit, listed."at",
       row_key, has_row_id, file, false AS is_paired,
       CASE WHEN id NOT IN (FROM undos) OR state != 'applied' THEN kind::VARCHAR
            WHEN kind = 'refund_failed' THEN 'undo_failed' ELSE 'charge' END AS kind,
       CASE WHEN id NOT IN (FROM undos) THEN listed.amount
            WHEN kind = 'refund_failed' THEN -abs(listed.amount) ELSE abs(listed.amount) END AS amount
FROM statement AS listed LEFT JOIN log.effect_queued AS queued ON queued.effect = id
WHERE ticket_of(id) IN (FROM chosen UNION ALL SELECT ticket_of(effect) FROM undos);

-- A failure that names only the payment, and has no such refund, is that of an earlier undo of its
-- size, as far as anyone can tell.
UPDATE rows_by_subject SET subject = undo, id = undo, kind = 'undo_failed', amount = -size, is_paired = true
FROM (
    WITH failures AS (
        SELECT rowid AS row, subject AS ticket, abs(amount) AS size, "at" AS failed_at,
               row_number() OVER (of_size ORDER BY kind = 'refund', "at", row_key)
                   - count(*) FILTER (kind = 'refund') OVER of_size AS place
        FROM rows_by_subject WHERE kind IN ('refund', 'refund_failed')
        WINDOW of_size AS (PARTITION BY subject, abs(amount))
        QUALIFY kind = 'refund_failed'
    ), paid AS (
        SELECT subject AS undo, sum(amount) AS size, min("at") AS paid_at FROM rows_by_subject
        WHERE kind IN ('charge', 'undo_failed') AND contains(subject, '/undo/') GROUP BY subject
    )
    SELECT row, undo, size FROM failures JOIN (
        SELECT undo, ticket, size, paid_at,
               row_number() OVER (PARTITION BY ticket, size ORDER BY state != 'failed', position) AS place
        FROM paid JOIN effects ON effect = undo) USING (ticket, size, place)
    WHERE coalesce(failed_at >= paid_at, true)
) WHERE rows_by_subject.rowid = row;

CREATE OR REPLACE TEMP TABLE theirs AS
WITH classed AS (
    SELECT *, kind = 'charge' AS is_charge,
           kind IN ('charge', 'capture_reversal', 'undo_failed') AS is_taking,
           kind IN ('charge', 'held', 'released') AS is_own
    FROM rows_by_subject
)
SELECT subject, coalesce(min(id) FILTER (is_charge), min(id)) AS id, count(*) AS row_count,
       count(DISTINCT (id, state)) FILTER (is_own) > count(DISTINCT id) FILTER (is_own)
           AS has_two_states,
       coalesce(min("at") FILTER (is_charge), max("at") FILTER (is_own), min("at")) AS "at",
       greatest(count(*) FILTER (is_charge) - count(*) FILTER (kind = 'undo_failed'), 0) AS applied_rows,
       count(*) FILTER (kind = 'held') AS held_rows,
       count(*) FILTER (kind = 'released') AS released_rows,
       bool_or(kind IN ('undo_failed', 'failed')) AS has_failed_there,
       bool_or(kind IN ('undo_failed', 'failed') AND NOT is_paired) AS is_named_as_failed,
       bool_or(kind = 'capture_reversal') AS has_reversal,
       -- Where all rows have a time, a later state replaces an earlier one.
       count("at") = count(*) AS is_timed,
       max("at") FILTER (is_charge) AS last_charged_at,
       max("at") FILTER (kind = 'held') AS last_held_at,
       max("at") FILTER (kind = 'released') AS last_released_at,
       sum(amount) FILTER (is_taking) AS applied_amount,
       bool_and(amount IS NOT NULL) FILTER (is_taking) AS has_every_amount,
       list(amount) FILTER (is_charge) AS charged_amounts,
       list_sort(list(DISTINCT unit) FILTER (is_taking AND unit IS NOT NULL)) AS applied_units,
       arg_max(amount, ("at", amount)) FILTER (kind = 'held') AS held_amount,
       max(unit) FILTER (kind = 'held') AS held_unit,
       -- Only ids of their own tell two charges from one that was sent again, or corrected.
       count(DISTINCT row_key) FILTER (is_charge) < count(*) FILTER (is_charge)
           OR (count("at") FILTER (is_charge) > 1 AND CASE
               WHEN bool_and(has_row_id) FILTER (is_charge)
                   THEN count(DISTINCT file) FILTER (is_charge) > 1
                    AND count(DISTINCT ("at", amount)) FILTER (is_charge) < count(*) FILTER (is_charge)
               ELSE count(DISTINCT file) FILTER (is_charge) > 1
                 OR count(DISTINCT "at") FILTER (is_charge) < count(*) FILTER (is_charge) END)
           AS may_be_resent
FROM classed GROUP BY subject;

CREATE OR REPLACE TEMP TABLE cases AS
WITH ours AS (
    SELECT coalesce(holds.hold, if(undoes IS NULL, ticket, effect)) AS subject,
           coalesce(holds.hold, ticket) AS ticket, holds.state AS hold_state, downstream,
           downstream_changed_at, ended_at, effect, effects.state AS effect_state, undoes,
           attempts, changed_at, first_claimed_at, pending_since, effects.position AS effect_position,
           coalesce(taken, effects.amount, holds.amount) AS our_amount,
           coalesce(holds.amount, effects.amount) AS hold_amount,
           coalesce(effects.unit, holds.unit) AS our_unit
    FROM holds FULL JOIN effects ON holds.hold = if(undoes IS NULL, ticket, effect)
), strays AS (
    -- A row can also name a ticket with no hold, or an effect that a promotion never queued.
    SELECT subject, issued.ticket, holds.amount, holds.unit
    FROM (SELECT subject FROM theirs ANTI JOIN ours USING (subject))
    JOIN ticket_issues AS issued ON issued.ticket = split_part(subject, '/', -1)
    LEFT JOIN log.hold_ticket AS holds ON holds.ticket = issued.ticket
    WHERE issued.ticket NOT IN (SELECT ticket FROM log.effect_queued)
      AND (subject = issued.ticket OR (ticket_of(subject) = issued.ticket
           AND split_part(subject, '/', 1) IN (
               SELECT command FROM refusals WHERE op = 'promote'
               UNION ALL SELECT receipt FROM promotions)))
), joined AS (
    SELECT * EXCLUDE (stray_ticket, stray_amount, stray_unit) REPLACE (
               coalesce(ticket, stray_ticket) AS ticket,
               coalesce(our_amount, stray_amount) AS our_amount,
               coalesce(hold_amount, stray_amount) AS hold_amount,
               coalesce(our_unit, stray_unit) AS our_unit,
               coalesce(applied_rows, 0) AS applied_rows, coalesce(held_rows, 0) AS held_rows,
               coalesce(released_rows, 0) AS released_rows)
    FROM ours FULL JOIN theirs USING (subject)
    LEFT JOIN strays AS stray (subject, stray_ticket, stray_amount, stray_unit) USING (subject)
)
SELECT joined.*, issued."at" AS issued_at,
       -- After a charge, a hold that is listed later is what the capture left.
       held_rows > 0 AND NOT (is_timed AND (coalesce(last_released_at >= last_held_at, false)
           OR coalesce(last_charged_at > last_held_at, false)
           OR (applied_rows > 0 AND NOT coalesce(held_amount < hold_amount, false)))) AS is_held,
       coalesce(applied_rows > 0 AND has_every_amount
           AND list_distinct([lower(unit) FOR unit IN applied_units]) = [lower(our_unit)], false)
           AS is_in_our_unit,
       applied_rows = 1 AND (our_amount IS NULL OR (is_in_our_unit AND applied_amount = our_amount))
           AS is_exact,
       released_rows > 0 AND applied_rows = 0 AND NOT is_held AS is_released,
       -- An effect belongs to the downstream of the tool that it calls, if one is bound to that.
       in_scope(if(list_contains(getvariable('bound_tools'), coalesce(direct_commits_with, commits_with)),
                   coalesce(direct_commits_with, commits_with), issued.tool))
           AS effect_in_scope,
       in_scope(issued.tool) AS hold_in_scope
FROM joined
LEFT JOIN ticket_issues AS issued USING (ticket)
LEFT JOIN policy_tools
  ON policy_tools.generation = issued.policy_generation AND digest = issued.tool_digest
