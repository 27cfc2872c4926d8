-- Which risky effects were approved, by whom, and before they ran?
-- It lists the effects whose tool needed an approval, and any others that had one.
WITH started AS (
    SELECT effect, min(position) AS position, arg_min("at", position) AS first_ran_at
    FROM effect_transitions WHERE state IN ('unknown', 'applied') GROUP BY effect
), approved AS (
    SELECT ticket, needs_approval, decisions.approval, decisions.actor, issued.principal,
           decisions."at", decisions.position
    FROM effects JOIN ticket_issues AS issued USING (ticket)
    JOIN policy_tools ON policy_tools.generation = policy_generation AND digest = tool_digest
    LEFT JOIN decisions ON promotion = effects.receipt
    WHERE undoes IS NULL AND NOT direct
    UNION ALL
    SELECT hold, needs_approval, approval, actor, principal, "at", position FROM direct_holds
)
SELECT effect, effects.tool, amount, unit, effects.state, needs_approval, approval,
       approved.actor AS decided_by, principal, approved."at" AS decided_at, first_ran_at,
       approval IS NOT NULL AND coalesce(approved.position < started.position, true) AS approved_first
FROM effects JOIN approved USING (ticket) LEFT JOIN started USING (effect)
WHERE undoes IS NULL AND (in_period(effects.position) OR in_period(started.position))
  AND (needs_approval OR approval IS NOT NULL)
ORDER BY effects.position
