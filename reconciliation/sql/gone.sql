-- Which of this source's open breaks have lost their cause? That takes evidence. A listing that is
-- silent about an id says nothing, unless it is complete and its window covers the break. A journal
-- must still remember the rows that showed the break.
WITH open AS (
    SELECT *, if(contains(id, '/undo/'), id, coalesce(ticket, id)) AS subject,
           kind IN ('unpromoted_effect', 'failed_but_applied', 'duplicate', 'amount_mismatch',
                    'unknown_refund', 'chargeback') AS is_about_a_charge
    FROM own_breaks WHERE state != 'closed'
), reports AS (
    -- A break shows only its latest figures, and an earlier report may be of another charge.
    -- If rows have no times, a charge is known only to lie in the window that showed it.
    SELECT key, found.excess, found."at", until_at, lag_seconds IS NOT NULL AS is_by_journal,
           if(is_about_a_charge AND NOT EXISTS (FROM statement WHERE "at" IS NOT NULL),
              since_at, found.occurred_at) AS start
    FROM log.break_found AS found JOIN open USING (key, first_seen_at)
    LEFT JOIN reconciliations AS run ON run.reconciliation = found.reconciliation
), reported AS (
    SELECT key, if(count(excess) = count(*), max(excess), NULL) AS largest_excess,
           getvariable('complete') AND bool_and(
               if(start IS NULL, getvariable('since') IS NULL, in_window(start))) AS covers_starts,
           coalesce(getvariable('until') >= max("at"), true) AS covers_reports,
           bool_and(coalesce(getvariable('until') >= until_at, false)) AS covers_window_ends,
           bool_and(is_by_journal) AS is_by_journal
    FROM reports GROUP BY key
), mentions AS (
    SELECT key, "at", listed.state FROM open JOIN rows_by_subject AS listed USING (id)
    UNION ALL
    SELECT key, "at", listed.state FROM open JOIN rows_by_subject AS listed USING (subject)
    UNION ALL
    SELECT key, "at", listed.state FROM open JOIN rows_by_subject AS listed
      ON open.ticket IS NULL AND open.id = foreign_id(listed.id)
), mentioned AS (
    -- A slice of history can agree only because an earlier charge lies outside it.
    SELECT key, count("at") > 0 OR coalesce(getvariable('since'), getvariable('until')) IS NOT NULL
               AS is_slice
    FROM mentions JOIN open USING (key)
    WHERE coalesce("at" >= occurred_at OR kind != 'still_held', true)
      AND (kind != 'amount_mismatch' OR mentions.state = 'applied'
           OR ticket NOT IN (SELECT ticket FROM effects WHERE state = 'applied'))
    GROUP BY key
), superseded AS (
    -- This statement has the last word on all that was reported.
    SELECT key FROM open JOIN reported USING (key) LEFT JOIN mentioned USING (key)
    WHERE kind = 'stuck' OR CASE WHEN getvariable('is_journal')
        THEN key NOT IN (SELECT key FROM forgotten_breaks) AND (is_by_journal
             OR key IN (SELECT key FROM mentions JOIN open USING (key)
                        WHERE "at" <= occurred_at OR NOT is_about_a_charge))
        ELSE (is_slice IS NOT NULL AND NOT (is_slice AND is_about_a_charge))
          OR (covers_starts AND covers_reports)
          -- The one row is corrected, in a statement for at least the windows that found it wrong.
          OR (kind = 'amount_mismatch' AND is_slice AND covers_starts AND covers_window_ends) END
)
SELECT key FROM open JOIN reported USING (key) LEFT JOIN causes USING (key)
WHERE ((causes.kind IS NULL OR causes.is_undone) AND key IN (FROM superseded))
   OR (causes.is_undone AND largest_excess <= causes.excess)
   OR (causes.kind IS NULL AND is_about_a_charge AND largest_excess <= (
       SELECT sum(coalesce(amount, 1)) FROM effects
       WHERE effects.ticket = open.ticket AND break IS NOT NULL AND state = 'applied'
         AND queued_at >= open.first_seen_at))
ORDER BY key
