-- Which tickets had been issued under a tool's alias or digest when a violation was reported?
SELECT report.command AS violation, issued.ticket, issued.position
FROM log.violation_reported AS report
JOIN ticket_issues AS issued ON issued.tool = report.tool AND issued.position < report.position
UNION
SELECT report.command, issued.ticket, issued.position
FROM log.violation_reported AS report
JOIN ticket_issues AS issued
  ON issued.tool_digest = report.tool_digest AND issued.position < report.position
