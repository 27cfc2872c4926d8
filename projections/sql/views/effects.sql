-- Where does each effect and each undo stand?
-- `amount` is the hold's, or what an undo gives back. `taken` is what the downstream took.
-- One that failed after it had been applied has a `reversed_at`.
WITH latest AS (
    SELECT effect, arg_max(state, position) AS state, arg_max(ref, position) AS ref,
           arg_max("at", position) AS changed_at
    FROM effect_transitions GROUP BY effect
), claims AS (
    SELECT effect, max(attempt) AS attempts, min("at") AS first_claimed_at
    FROM log.effect_claimed GROUP BY effect
), open_at_restore AS (
    -- The events that were lost may have made an attempt.
    SELECT effect FROM effect_issues AS queued JOIN log.ledger_restored AS restored
      ON queued.position < restored.position AND NOT queued.imported
    ANTI JOIN (SELECT effect, position FROM log.effect_applied
               UNION ALL SELECT effect, position FROM log.effect_failed) AS ended
      ON ended.effect = queued.effect AND ended.position < restored.position
)
SELECT effect, state, queued.ticket, queued.tool, queued.amount, queued.unit,
       if(state = 'applied', applied.amount, NULL) AS taken, coalesce(attempts, (effect IN (FROM open_at_restore))::BIGINT) AS attempts,
       latest.ref, undoes, break,
       base_versions, queued.command AS receipt, queued."at" AS queued_at, first_claimed_at,
       changed_at, queued.imported, queued.position,
       if(state IN ('applied', 'failed'), NULL, pending."at") AS pending_since, reversed."at" AS reversed_at
FROM effect_issues AS queued
JOIN latest USING (effect)
LEFT JOIN claims USING (effect)
LEFT JOIN log.effect_applied AS applied USING (effect)
LEFT JOIN log.effect_pending AS pending USING (effect)
LEFT JOIN log.effect_reversed AS reversed USING (effect)
ORDER BY queued.position
