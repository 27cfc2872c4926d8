-- Which of this source's open breaks have lost their cause? That takes evidence: a statement that
-- is silent about an id says nothing, unless it is complete and its window covers the break.
WITH open AS (
    SELECT *, if(contains(id, '/undo/'), id, coalesce(ticket, id)) AS subject,
           kind IN ('unpromoted_effect', 'failed_but_applied', 'duplicate', 'amount_mismatch')
               AS is_about_a_charge
    FROM breaks WHERE source = getvariable('source') AND state != 'closed'
), sightings AS (
    -- A break shows only its latest figures, and an earlier report may be of another charge.
    SELECT key,
           bool_and(if(found.occurred_at IS NULL, getvariable('since') IS NULL,
                       in_window(found.occurred_at))) AS covers_times,
           bool_and(coalesce(getvariable('until') >= until_at
               AND (getvariable('since') IS NULL OR getvariable('since') <= since_at), false))
               AS covers_windows
    FROM log.break_found AS found SEMI JOIN open USING (key, first_seen_at)
    LEFT JOIN reconciliations USING (reconciliation)
    GROUP BY key
), mentions AS (
    SELECT key, "at", listed.state FROM open JOIN rows_by_subject AS listed USING (id)
    UNION ALL
    SELECT key, "at", listed.state FROM open JOIN rows_by_subject AS listed USING (subject)
), mentioned AS (
    -- A slice of a journal can agree only because an earlier charge lies outside it.
    SELECT key, count("at") > 0 AS has_times,
           has_times OR coalesce(getvariable('since'), getvariable('until')) IS NOT NULL AS is_slice
    FROM mentions JOIN open USING (key)
    WHERE coalesce("at" >= occurred_at OR kind != 'still_held', true)
      AND (kind != 'amount_mismatch' OR mentions.state = 'applied'
           OR ticket NOT IN (SELECT ticket FROM effects WHERE state = 'applied'))
    GROUP BY key
)
SELECT key FROM open JOIN sightings USING (key)
LEFT JOIN causes USING (kind, id) LEFT JOIN mentioned USING (key)
WHERE causes.is_undone
   OR (causes.kind IS NULL AND (
       kind = 'stuck'
       OR (is_slice IS NOT NULL AND NOT (is_slice AND is_about_a_charge))
       OR (getvariable('complete') AND covers_times
           AND coalesce(getvariable('until') >= first_seen_at, true))
       -- The one row is corrected, in a statement for at least the windows that found it wrong.
       -- If rows have no times, the break's time is ours, and a bank may post on a later day.
       OR (kind = 'amount_mismatch' AND is_slice AND getvariable('complete')
           AND covers_windows AND (covers_times OR NOT has_times))))
   OR (is_about_a_charge AND open.excess <= (
       SELECT sum(coalesce(amount, 1)) FROM effects
       WHERE effects.ticket = open.ticket AND break IS NOT NULL AND state = 'applied'
         AND queued_at >= open.first_seen_at)
       AND causes.kind IS NULL)
ORDER BY key
