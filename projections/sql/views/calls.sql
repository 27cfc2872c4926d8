-- Which calls were made, early under a ticket or normally, and how did each end?
-- `outcome` is null while a call runs, and if its process died.
WITH started AS (
    SELECT call, run, revision, principal, branch, tool, tool_digest, input_digest,
           false AS speculated, started_at, actor, position
    FROM log.call_started
    UNION ALL
    SELECT ticket, run, revision, principal, branch, tool, tool_digest, input_digest,
           NOT direct, running."at", running.actor, running.position
    FROM ticket_issues JOIN log.ticket_advanced AS running USING (ticket) WHERE state = 'RUNNING'
)
SELECT started.*, outcome, error, ended_at, conversation_of(run) AS conversation
FROM started LEFT JOIN log.call_ended USING (call)
ORDER BY started.position
