-- What is left to undo of these effects, promotion, violation or breaks? The latest comes first.
WITH chosen AS (
    SELECT unnest($effects::VARCHAR[]) AS effect
    UNION
    SELECT effect FROM log.effect_queued
    WHERE command = $promotion
       OR ticket IN (SELECT ticket FROM exposed_tickets WHERE violation = $violation)
)
SELECT effect AS target, false AS is_break, effects.ticket, effects.tool, effects.unit,
       net - undoing AS remaining, applied_at AS "at", net_effects.position,
       CASE WHEN state IS NULL THEN 'not_found' WHEN undoes IS NOT NULL THEN 'it is an undo'
            WHEN state != 'applied' THEN 'it is ' || state
            WHEN remaining = 0 THEN 'it is already compensated'
            WHEN NOT $has_amount
                THEN 'the break ' || doubted.break || ' says that less may be left there, so give --amount'
            END AS obstacle
FROM chosen LEFT JOIN effects USING (effect) LEFT JOIN net_effects USING (effect)
LEFT JOIN (SELECT effect, break FROM doubted_effects) AS doubted USING (effect)
UNION ALL
SELECT key, true, ticket, tool, unit, excess - coalesce(promised, 0) AS remaining,
       coalesce(occurred_at, first_seen_at), position,
       CASE WHEN state IS NULL THEN 'not_found' WHEN state = 'closed' THEN 'it is closed'
            WHEN excess IS NULL THEN 'it took nothing that can be undone'
            WHEN kind = 'unpromoted_effect' AND ticket IN (SELECT ticket FROM log.ticket_promoted)
                THEN 'its ticket has been promoted since'
            WHEN remaining <= 0 THEN 'it is already compensated'
            WHEN NOT $has_amount THEN 'in_doubt: ' || doubt END
FROM (SELECT DISTINCT unnest($breaks::VARCHAR[]) AS key)
LEFT JOIN breaks USING (key) LEFT JOIN break_undos USING (ticket)
ORDER BY "at" DESC, position DESC, target
