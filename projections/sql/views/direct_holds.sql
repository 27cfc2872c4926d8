-- Which holds were not speculated, and did the policy then in force want an approval for each?
-- `made_at` is set if the ledger was down, and so could refuse nothing.
SELECT ticket AS hold, held.tool, amount, unit, run, principal, approval,
       entry.tool IS NOT NULL AND (needs_approval OR coalesce(len(
           [bound FOR bound IN entry.hold.limits IF bound.unit = unit AND bound.max_amount >= amount]), 0) = 0)
           AS needs_approval,
       made_at, held."at", held.actor, held.position
FROM log.hold_ticket AS held LEFT JOIN policy_tools AS entry
  ON entry.generation = policy_generation AND (digest = tool_digest OR entry.tool = held.tool)
WHERE direct
QUALIFY row_number() OVER (PARTITION BY held.position ORDER BY digest != tool_digest) = 1
