-- Which tickets were promoted, by which receipt, and on what terms had they been issued?
SELECT ticket, promoted.command AS receipt, promoted."at", promoted.generation AS named_generation,
       issued.generation, issued.run, issued.revision, issued.principal, issued.branch, issued.step,
       issued.tool, issued.tool_digest, issued.policy_generation, issued.base_versions,
       issued.expires_at, issued.position AS issued_position, promoted.position
FROM log.ticket_promoted AS promoted JOIN ticket_issues AS issued USING (ticket)
