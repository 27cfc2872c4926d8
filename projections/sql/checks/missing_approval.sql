-- Did each promotion of a tool that needs an approval have one?
SELECT [receipt, ticket] AS ids, [promotions.position] AS positions,
       format('promotion {} took ticket {} with no approval, and {} needs one',
              receipt, ticket, promoted.tool) AS message
FROM promoted_tickets AS promoted
JOIN promotions USING (receipt)
JOIN policy_tools ON policy_tools.generation = policy_generation AND digest = tool_digest
WHERE needs_approval AND approval IS NULL
