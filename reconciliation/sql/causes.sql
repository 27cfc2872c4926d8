-- What is wrong in each case? A cause is reported once it `is_due`: past the grace period and,
-- where more rows may yet come, covered. One that is not due still keeps an open break from closing.
-- A unit comes from a file and goes into the log, so it is shown only if it is plainly a unit.
CREATE OR REPLACE TEMP MACRO shown_unit(unit, our_unit) AS
    if(unit IS NULL OR lower(unit) = lower(our_unit) OR regexp_full_match(unit, '[A-Z]{3}'),
       unit, 'of another unit');

-- Whether a stranger has rows of this kind, and the source does not pass over those.
CREATE OR REPLACE TEMP MACRO is_wanted(kind, has_any) AS
    coalesce(has_any, false) AND NOT list_contains(getvariable('skip_unmatched'), kind);

CREATE OR REPLACE TEMP TABLE causes AS
WITH undos AS (
    SELECT ticket,
           sum(coalesce(amount, 1)) FILTER (break IS NOT NULL) AS excess_undone,
           max("at") FILTER (break IS NOT NULL) AS excess_undone_at,
           sum(coalesce(amount, 1)) FILTER (break IS NULL) AS effect_undone
    FROM effect_issues SEMI JOIN log.effect_applied USING (effect) ANTI JOIN log.effect_reversed USING (effect)
    WHERE undoes IS NOT NULL GROUP BY ticket
), unseen_undos AS (
    SELECT ticket AS subject, list(our_amount) AS unseen_undos FROM unnamed_undos
    WHERE effect_state IN ('applied', 'unknown') AND NOT is_matched GROUP BY ticket
), netted AS (
    -- A charge can be reversed in whole when the charge itself is older than the first file.
    SELECT cases.* REPLACE (coalesce(cases.has_failed_there, unnamed.has_failed_there, false)
               OR coalesce(applied_rows = 0 AND -applied_amount > hold_amount - cases.our_amount, false)
               AS has_failed_there),
           returns.* EXCLUDE (subject), excess_undone, excess_undone_at, unseen_undos,
           -- A downstream may show an effect that was refunded in full as released.
           coalesce(is_matched, false)
               OR (released_rows > 0 AND coalesce(effect_undone >= coalesce(cases.our_amount, 1), false))
               AS is_accounted_for,
           -- How much more it took than it should have: an amount in our unit, or else calls.
           if(effect IS NULL OR cases.effect_state = 'failed', 0, 1) AS calls_allowed,
           CASE WHEN is_in_our_unit THEN applied_amount - calls_allowed * cases.our_amount
                WHEN cases.our_amount IS NULL AND cases.ticket IS NOT NULL
                    THEN applied_rows - calls_allowed END AS over,
           -- A refund that is not ours first makes up for what we have not given back of that.
           least(greatest(coalesce(over - coalesce(excess_undone, 0), 0), 0), coalesce(unexplained, 0)) AS made_up
    FROM cases LEFT JOIN undos USING (ticket) LEFT JOIN returns USING (subject)
    LEFT JOIN unnamed_undos AS unnamed USING (subject) LEFT JOIN unseen_undos USING (subject)
), judged AS (
    SELECT *,
           ticket IS NULL AND is_released AND starts_with(id, getvariable('probe_prefix')) AS is_exempt,
           is_in_our_unit AND applied_amount = 0 AS is_taken_back,
           made_up > 0 AND made_up = over AS is_made_up,
           CASE
               WHEN ticket IS NULL AND starts_with(id, getvariable('unrecorded_prefix'))
                   THEN if(applied_rows > 1, 'duplicate', NULL)
               WHEN ticket IS NULL THEN if(
                   is_wanted('charge', applied_rows + held_rows + released_rows > 0 OR applied_amount < 0)
                   OR is_wanted('refund', refunded < 0) OR is_wanted('chargeback', won_back > 0),
                   'unknown_to_ledger', NULL)
               WHEN applied_rows > 0 AND effect IS NULL THEN 'unpromoted_effect'
               WHEN applied_rows > 0 AND effect_state = 'failed'
                   THEN if(is_taken_back, NULL, 'failed_but_applied')
               -- Several captures are fine, as long as they stay within the hold.
               WHEN applied_rows > 1 AND NOT is_made_up AND NOT (is_in_our_unit AND (over <= 0
                       OR (applied_amount <= hold_amount AND list_max(charged_amounts) < our_amount)))
                   THEN 'duplicate'
               WHEN held_rows > 1 + if(is_timed, released_rows + applied_rows, 0)
                 OR (NOT is_timed AND has_two_states AND NOT (applied_rows > 0 AND our_amount < hold_amount))
                   THEN 'duplicate'
               WHEN applied_rows > 0 AND our_amount IS NOT NULL AND NOT is_made_up AND (
                       (getvariable('has_amounts') AND applied_amount IS DISTINCT FROM our_amount)
                       OR lower(applied_units[1]) != lower(our_unit))
                   THEN 'amount_mismatch'
               WHEN is_held AND (hold_state IN ('released', 'expired')
                                 OR (effect_state = 'failed' AND downstream = 'clear')
                                 OR (effect_state = 'applied' AND applied_rows > 0))
                   THEN 'still_held'
               WHEN is_held AND hold_state IS NULL AND effect IS NULL THEN 'unknown_to_ledger'
               WHEN is_held AND applied_rows = 0 AND effect_state IS DISTINCT FROM 'applied'
                AND (held_amount != our_amount OR lower(held_unit) != lower(our_unit))
                   THEN 'amount_mismatch'
               WHEN effect_state = 'applied' AND applied_rows = 0 AND NOT is_accounted_for
                AND effect_in_scope
                   THEN if(undoes IS NULL, 'missing_downstream', 'undo_missing')
           END AS kind
    FROM netted
), measured AS (
    -- Out of scope, an undo would go to another downstream than the one that took it.
    SELECT *,
           if(undoes IS NULL AND effect_in_scope AND kind != 'still_held',
              over - made_up - if(over > 0, coalesce(disputed, 0), 0), NULL) AS excess,
           coalesce(nullif(if(applied_rows > 0,
               concat_ws(' ', applied_amount, array_to_string(
                   [shown_unit(unit, our_unit) FOR unit IN applied_units], ' and ')),
               concat_ws(' ', held_amount, shown_unit(held_unit, our_unit))), ''), 'no amount') AS theirs,
           is_covered(coalesce(first_claimed_at, changed_at)) AND is_covered(changed_at)
               AND (undoes IS NULL OR is_refund_covered(changed_at)) AS is_complete
    FROM judged WHERE kind IS NOT NULL AND NOT is_exempt
), mismatches AS (
    SELECT subject, kind, if(kind IN ('missing_downstream', 'undo_missing'), effect, id) AS id,
           ticket, if(excess > 0, try_cast(excess AS BIGINT), NULL) AS excess,
           if(excess > 0, our_unit, NULL) AS unit,
           CASE WHEN NOT coalesce(excess > 0, false) THEN NULL
                WHEN has_other_unit
                  OR ticket IN (SELECT ticket FROM measured WHERE undoes IS NOT NULL AND applied_rows > 0)
                    THEN 'more may have gone back there than our undos say'
                WHEN applied_rows < 2 THEN NULL
                WHEN may_be_resent THEN 'the rows may be one charge that was sent again'
                WHEN list_has_any(charged_amounts, unseen_undos)
                    THEN 'one of the rows may be a refund of our own' END AS doubt,
           CASE kind
               WHEN 'unknown_to_ledger' THEN format('{} there, and the ledger has no such hold or effect',
                   CASE WHEN applied_rows > 0 THEN 'applied' WHEN is_held THEN 'held'
                        WHEN released_rows > 0 THEN 'released' ELSE 'reversed' END)
               WHEN 'unpromoted_effect' THEN format('applied there ({}), and never promoted here', theirs)
               WHEN 'failed_but_applied' THEN format('applied there ({}), and failed here', theirs)
               WHEN 'duplicate' THEN format('listed more than once: {} applied, {} held, {} released',
                   applied_rows, held_rows, released_rows)
               WHEN 'amount_mismatch' THEN format('{} {} here, and {} there', our_amount, our_unit, theirs)
               WHEN 'still_held' THEN if(applied_rows > 0,
                   concat('captured, and ', coalesce(held_amount::VARCHAR, 'the rest'), ' still held there'),
                   format('{} here, and still held there', if(hold_state = 'promoted', 'failed', hold_state)))
               ELSE if(has_failed_there, 'applied here, and failed there', 'applied here, and not there')
           END || if(made_up > 0, format('; {} was refunded there', made_up), '') AS detail,
           theirs, coalesce("at", if(kind = 'still_held', ended_at, changed_at)) AS occurred_at,
           CASE
               WHEN kind IN ('missing_downstream', 'undo_missing') THEN is_complete OR has_failed_there
               WHEN kind = 'still_held' THEN if(getvariable('waits'),
                   is_covered(if(hold_state = 'promoted', changed_at, ended_at)),
                   if(hold_state = 'promoted', changed_at, ended_at) <= getvariable('cutoff'))
               -- Another capture, or the reversal of what was not captured, may be in the next file.
               WHEN kind = 'amount_mismatch' AND undoes IS NULL AND getvariable('waits') AND applied_rows > 0
                AND (over < 0 OR (is_in_our_unit AND applied_amount = hold_amount))
                   THEN is_complete
               -- Taking less than the hold is allowed, and may not have been recorded yet.
               WHEN kind = 'amount_mismatch' AND undoes IS NULL AND effect_state = 'unknown' AND over < 0
                   THEN changed_at <= getvariable('cutoff')
               -- A row with only a date stands for its whole day.
               WHEN kind = 'unknown_to_ledger' THEN coalesce("at" < getvariable('until'), true)
                   AND coalesce("at" + INTERVAL 1 DAY > getvariable('since'), true)
               ELSE true
           END AS is_due,
           -- An undo does not answer for a charge that came after it.
           coalesce(excess > 0 AND excess <= excess_undone
                    AND coalesce("at" <= excess_undone_at, true), false) AS is_undone,
           effect_state = 'applied' AND coalesce(
               if(kind = 'amount_mismatch', is_taken_back AND has_reversal,
                  is_named_as_failed AND applied_rows = 0), false)
               AS has_failed_late,
           -- Only such a row is strong enough evidence to shut a tool.
           (effect_in_scope OR hold_in_scope) AND coalesce("at" + INTERVAL 1 DAY > issued_at, true)
               AND if(hold_amount IS NULL, applied_amount IS NULL,
                      is_in_our_unit AND list_contains(charged_amounts, hold_amount)) AS fits
    FROM measured
), money_back AS (
    SELECT subject, 'unknown_refund' AS kind, ticket, our_unit, returned_unit,
           unexplained - made_up + greatest(refunded_otherwise, 0) AS amount,
           'refunded there, by no undo of ours' AS what, refunded_at AS occurred_at
    FROM judged
    WHERE NOT is_exempt AND (ticket IS NOT NULL
          OR is_wanted('refund', applied_rows = 0 OR starts_with(id, getvariable('unrecorded_prefix'))))
    UNION ALL
    SELECT subject, 'chargeback', ticket, our_unit, returned_unit, disputed, 'charged back there',
           disputed_at
    FROM judged
    WHERE NOT is_exempt AND (ticket IS NOT NULL OR is_wanted('chargeback', true))
), waiting AS (
    -- If the downstream shows it as done, only our books lag, and that gets longer to pass.
    SELECT subject, ticket, effect AS id,
           'the effect is ' || effect_state || if(applied_rows > 0, ', and applied there', '') AS detail,
           if(effect_state = 'unknown', first_claimed_at, changed_at) AS since, pending_since,
           (is_exact OR is_accounted_for) AND attempts > 0 AS is_done
    FROM netted
    WHERE effect_in_scope AND (effect_state IN ('pending', 'unknown')
                               OR (effect_state = 'withheld' AND applied_rows > 0))
    UNION ALL
    SELECT subject, ticket, ticket, 'a release is asked for, and not confirmed',
           downstream_changed_at, NULL, is_released
    FROM cases WHERE downstream = 'asked' AND hold_in_scope
), everything AS (
    FROM mismatches
    UNION ALL BY NAME
    SELECT subject, kind, subject AS id, ticket, occurred_at, true AS is_due, false AS is_undone,
           concat_ws(' ', amount, shown_unit(returned_unit, our_unit), what) AS detail
    FROM money_back WHERE amount > 0
    UNION ALL BY NAME
    SELECT subject, 'stuck' AS kind, id, ticket, detail, since AS occurred_at, false AS is_undone,
           since <= if(is_done, getvariable('lag_cutoff'), getvariable('stuck_cutoff'))
               -- A bank can take a week over a refund.
               AND coalesce(pending_since + INTERVAL 10 DAY <= getvariable('stuck_cutoff'), true)
               AND subject NOT IN (SELECT subject FROM mismatches WHERE is_due AND NOT is_undone) AS is_due
    FROM waiting
), named AS (
    -- The text of a row that is not ours stays out of the log, unless it is there already.
    SELECT * REPLACE (if(is_hidden, foreign_id(id), id) AS id,
                      if(is_hidden AND theirs != 'no amount', theirs || ' ' || detail, detail) AS detail),
           trim(id) AS name
    FROM (SELECT *, ticket IS NULL AND id NOT IN (SELECT id FROM own_breaks) AS is_hidden FROM everything)
)
-- One that a person closed, with a reason, stays closed until its figures change.
SELECT named.* REPLACE (is_due AND closed.key IS NULL AS is_due),
       getvariable('source') || '/' || named.kind || '/' || named.id AS key
FROM named LEFT JOIN (FROM own_breaks WHERE closed_reason IS NOT NULL) AS closed
  ON (closed.kind, closed.id, closed.detail) = (named.kind, named.id, named.detail)
 AND closed.excess IS NOT DISTINCT FROM named.excess
