-- Which risky effects were approved, by whom, and before they ran?
-- It lists the effects whose tool needed an approval, and any others that had one.
WITH started AS (
    SELECT effect, min(position) AS position, arg_min("at", position) AS first_ran_at
    FROM effect_transitions WHERE state IN ('unknown', 'applied') GROUP BY effect
)
SELECT effect, effects.tool, amount, unit, effects.state, needs_approval, decisions.approval,
       decisions.actor AS decided_by, issued.principal, decisions."at" AS decided_at, first_ran_at,
       decisions.approval IS NOT NULL AND coalesce(decisions.position < started.position, true)
           AS approved_first
FROM effects
JOIN ticket_issues AS issued USING (ticket)
JOIN policy_tools ON policy_tools.generation = policy_generation AND digest = tool_digest
LEFT JOIN decisions ON promotion = effects.receipt
LEFT JOIN started USING (effect)
WHERE undoes IS NULL AND (in_period(effects.position) OR in_period(started.position))
  AND (needs_approval OR decisions.approval IS NOT NULL)
ORDER BY effects.position
