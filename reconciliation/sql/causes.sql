-- What is wrong in each case? A cause is reported once it `is_due`: past the grace period and,
-- where that matters, inside the window. One that is not due still keeps an open break from closing.
CREATE OR REPLACE TEMP MACRO in_window(moment) AS
    coalesce(moment >= getvariable('since'), true) AND coalesce(moment < getvariable('until'), true);

CREATE OR REPLACE TEMP TABLE causes AS
WITH undos AS (
    SELECT ticket,
           sum(coalesce(amount, 1)) FILTER (break IS NOT NULL) AS excess_undone,
           max("at") FILTER (break IS NOT NULL) AS excess_undone_at,
           sum(coalesce(amount, 1)) FILTER (break IS NULL) AS effect_undone
    FROM effect_issues SEMI JOIN log.effect_applied USING (effect)
    WHERE undoes IS NOT NULL GROUP BY ticket
), judged AS (
    SELECT cases.*, excess_undone, excess_undone_at,
           -- A downstream may show an effect that was refunded in full as released.
           released_rows > 0 AND coalesce(effect_undone >= coalesce(our_amount, 1), false)
               AS is_refunded,
           CASE
               WHEN ticket IS NULL AND is_released AND starts_with(id, getvariable('probe_prefix'))
                   THEN NULL
               WHEN ticket IS NULL AND starts_with(id, getvariable('direct_prefix')) THEN NULL
               WHEN ticket IS NULL THEN 'unknown_to_ledger'
               WHEN applied_rows > 0 AND effect IS NULL THEN 'unpromoted_effect'
               WHEN applied_rows > 0 AND effect_state = 'failed' THEN 'failed_but_applied'
               WHEN applied_rows > 1 OR held_rows > 1 + if(is_journal, released_rows, 0)
                 OR (NOT is_journal AND id_count < row_count AND released_rows < row_count)
                   THEN 'duplicate'
               WHEN applied_rows = 1 AND our_amount IS NOT NULL AND (
                       (getvariable('has_amounts') AND applied_amount IS DISTINCT FROM our_amount)
                       OR lower(applied_units[1]) != lower(our_unit))
                   THEN 'amount_mismatch'
               WHEN is_held AND (hold_state IN ('released', 'expired')
                                 OR (effect_state = 'failed' AND downstream = 'clear'))
                   THEN 'still_held'
               WHEN is_held AND hold_state IS NULL AND effect IS NULL THEN 'unknown_to_ledger'
               WHEN is_held AND applied_rows = 0 AND effect_state IS DISTINCT FROM 'applied'
                AND (held_amount != our_amount OR lower(held_unit) != lower(our_unit))
                   THEN 'amount_mismatch'
               WHEN effect_state = 'applied' AND applied_rows = 0 AND NOT is_refunded
                AND effect_in_scope
                   THEN if(undoes IS NULL, 'missing_downstream', 'undo_missing')
           END AS kind
    FROM cases LEFT JOIN undos USING (ticket)
), measured AS (
    -- What could be given back: an amount in the ledger's own unit, or else a number of calls.
    -- Out of scope, the undo would go to another downstream than the one that took it.
    SELECT *,
           if(kind IN ('unpromoted_effect', 'failed_but_applied'), 0, 1) AS calls_allowed,
           CASE WHEN undoes IS NOT NULL OR ticket IS NULL OR NOT effect_in_scope THEN NULL
                WHEN is_in_our_unit THEN applied_amount - calls_allowed * our_amount
                WHEN our_amount IS NULL THEN applied_rows - calls_allowed
           END AS excess,
           coalesce(nullif(if(applied_rows > 0,
               concat_ws(' ', applied_amount, array_to_string(applied_units, ' and ')),
               concat_ws(' ', held_amount, held_unit)), ''), 'no amount') AS theirs
    FROM judged
), mismatches AS (
    SELECT subject, kind, if(kind IN ('missing_downstream', 'undo_missing'), effect, id) AS id,
           ticket, if(excess > 0, try_cast(excess AS BIGINT), NULL) AS excess,
           if(excess > 0, our_unit, NULL) AS unit,
           CASE kind
               WHEN 'unknown_to_ledger' THEN format('{} there, and the ledger has no such hold or effect',
                   CASE WHEN applied_rows > 0 THEN 'applied' WHEN is_held THEN 'held' ELSE 'released' END)
               WHEN 'unpromoted_effect' THEN format('applied there ({}), and never promoted here', theirs)
               WHEN 'failed_but_applied' THEN format('applied there ({}), and failed here', theirs)
               WHEN 'duplicate' THEN format('listed more than once: {} applied, {} held, {} released',
                   applied_rows, held_rows, released_rows)
               WHEN 'amount_mismatch' THEN format('{} {} here, and {} there', our_amount, our_unit, theirs)
               WHEN 'still_held' THEN format('{} here, and still held there',
                   if(hold_state = 'promoted', 'failed', hold_state))
               ELSE 'applied here, and not there'
           END AS detail,
           coalesce("at", if(kind = 'still_held', ended_at, changed_at)) AS occurred_at,
           CASE
               WHEN kind IN ('missing_downstream', 'undo_missing')
                   THEN getvariable('complete') AND changed_at <= getvariable('cutoff')
                    AND in_window(coalesce(first_claimed_at, changed_at))
               WHEN kind = 'still_held'
                   THEN if(hold_state = 'promoted', changed_at, ended_at) <= getvariable('cutoff')
               -- Taking less than the hold is allowed, and may not have been recorded yet.
               WHEN kind = 'amount_mismatch' AND effect_state = 'unknown' AND excess < 0
                   THEN changed_at <= getvariable('cutoff')
               -- A row with only a date stands for its whole day.
               WHEN kind = 'unknown_to_ledger' THEN coalesce("at" < getvariable('until'), true)
                   AND coalesce("at" + INTERVAL 1 DAY > getvariable('since'), true)
               ELSE true
           END AS is_due,
           -- An undo does not answer for a charge that came after it.
           coalesce(excess > 0 AND excess <= excess_undone
                    AND coalesce("at" <= excess_undone_at, true), false) AS is_undone
    FROM measured WHERE kind IS NOT NULL
), waiting AS (
    -- If the downstream shows it as done, only our books lag, and that gets longer to pass.
    SELECT subject, ticket, effect AS id,
           'the effect is ' || effect_state || if(applied_rows > 0, ', and applied there', '') AS detail,
           if(effect_state = 'unknown', first_claimed_at, changed_at) AS since,
           is_exact AND attempts > 0 AS is_done
    FROM cases
    WHERE effect_in_scope AND (effect_state IN ('pending', 'unknown')
                               OR (effect_state = 'withheld' AND applied_rows > 0))
    UNION ALL
    SELECT subject, ticket, ticket, 'a release is asked for, and not confirmed',
           downstream_changed_at, is_released
    FROM cases WHERE downstream = 'asked' AND hold_in_scope
)
SELECT * FROM mismatches
UNION ALL BY NAME
SELECT subject, 'stuck' AS kind, id, ticket, detail, since AS occurred_at, false AS is_undone,
       since <= if(is_done, getvariable('lag_cutoff'), getvariable('stuck_cutoff'))
           AND subject NOT IN (SELECT subject FROM mismatches WHERE is_due AND NOT is_undone) AS is_due
FROM waiting
