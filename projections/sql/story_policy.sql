-- Which policy entries does a story rest on: those of its tickets, of its violation, or its own?
SELECT * FROM policy_tools
WHERE (generation, digest) IN (SELECT (policy_generation, tool_digest) FROM ticket_issues)
   OR violation = $id AND digest IN (SELECT tool_digest FROM log.violation_reported)
   OR list_contains(reinstate, $id)
   OR generation IN (SELECT generation FROM log.speculation_policy
                     WHERE command = $id AND violation IS NULL)
ORDER BY generation, tool
