-- Where does each effect and each undo stand?
-- `amount` is the hold's, or what an undo gives back. `taken` is what the downstream took.
WITH latest AS (
    SELECT effect, arg_max(state, position) AS state, arg_max(ref, position) AS ref,
           arg_max("at", position) AS changed_at
    FROM effect_transitions GROUP BY effect
), claims AS (
    SELECT effect, max(attempt) AS attempts, min("at") AS first_claimed_at
    FROM log.effect_claimed GROUP BY effect
)
SELECT effect, state, queued.ticket, queued.tool, queued.amount, queued.unit,
       applied.amount AS taken, coalesce(attempts, 0) AS attempts, latest.ref, undoes, break,
       base_versions, queued.command AS receipt, queued."at" AS queued_at, first_claimed_at,
       changed_at, queued.imported, queued.position
FROM effect_issues AS queued
JOIN latest USING (effect)
LEFT JOIN claims USING (effect)
LEFT JOIN log.effect_applied AS applied USING (effect)
ORDER BY queued.position
