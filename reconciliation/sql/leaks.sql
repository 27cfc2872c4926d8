-- Which of this source's tools, that the policy still allows, does this run newly show to have leaked?
SELECT issued.tool_digest AS digest, any_value(allowed.tool) AS tool,
       min(key || ': ' || detail) AS detail
FROM causes
JOIN ticket_issues AS issued USING (ticket)
JOIN policy_tools AS allowed ON allowed.digest = issued.tool_digest
WHERE kind = 'unpromoted_effect' AND is_due AND NOT is_undone AND fits
  AND allowed.generation = (SELECT max(generation) FROM log.speculation_policy)
  AND allowed.class != 'FORBIDDEN'
  AND key NOT IN (SELECT key FROM own_breaks WHERE state != 'closed')
GROUP BY ALL ORDER BY digest
