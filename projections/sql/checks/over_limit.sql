-- Was each speculated hold within the limits of the policy under which it was issued?
WITH limits AS (
    SELECT generation, digest, unnest(hold.limits, recursive := true) FROM policy_tools
)
SELECT [ticket] AS ids, [position] AS positions,
       format('hold {} of {} {} made {} outstanding, which policy generation {} did not allow',
              ticket, amount, issued.unit, outstanding_amount, policy_generation) AS message
FROM log.hold_ticket AS issued
LEFT JOIN limits
  ON limits.generation = policy_generation AND digest = tool_digest AND limits.unit = issued.unit
WHERE NOT direct AND (max_amount IS NULL OR amount > max_amount OR outstanding_amount > max_outstanding)
