-- Did each promotion of a tool that needs an approval have one, and each direct hold?
SELECT [receipt, ticket] AS ids, [promotions.position] AS positions,
       format('promotion {} took ticket {} with no approval, and {} needs one',
              receipt, ticket, promoted.tool) AS message
FROM promoted_tickets AS promoted
JOIN promotions USING (receipt)
JOIN policy_tools ON policy_tools.generation = policy_generation AND digest = tool_digest
WHERE needs_approval AND approval IS NULL
UNION ALL
SELECT [hold], [position], concat('direct hold ', hold, ' of ', amount, ' ', unit, ' needs an approval, and has none',
       '. It was made while the ledger was down, at ' || made_at)
FROM direct_holds
WHERE needs_approval AND approval IS NULL AND hold NOT IN (SELECT subject FROM log.finding_settled)
