-- Who shut which tool down, why, and when was it reinstated?
WITH reinstated AS (
    SELECT report, min("at") AS reinstated_at
    FROM (SELECT unnest(reinstate) AS report, "at" FROM policy_tools WHERE class != 'FORBIDDEN')
    GROUP BY report
)
SELECT command AS violation, tool, tool_digest, kind, detail, "at", actor, reinstated_at,
       generation, imported, position
FROM log.violation_reported LEFT JOIN reinstated ON report = command
