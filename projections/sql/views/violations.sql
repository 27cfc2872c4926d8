-- Who shut which tool down, why, and when was its alias or its digest next allowed?
WITH reinstated AS (
    SELECT report.command, arg_min(entry."at", entry.position) AS reinstated_at
    FROM log.violation_reported AS report
    JOIN policy_tools AS entry
      ON entry.position > report.position AND report.tool_digest = digest
      OR entry.position > report.position AND report.tool = entry.tool
    WHERE class != 'FORBIDDEN' AND reinstate != []
    GROUP BY report.command
)
SELECT command AS violation, tool, tool_digest, kind, detail, "at", actor, reinstated_at,
       generation, imported, position
FROM log.violation_reported LEFT JOIN reinstated USING (command)
