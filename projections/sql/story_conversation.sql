-- What did a conversation call, and which calls were guesses?
-- A used guess is placed where the model asked for it, and any other call where it began.
WITH guesses AS (
    SELECT ticket AS call, tool, tickets.position, issued_at, promoted.position AS used_position,
           CASE state WHEN 'PROMOTED' THEN 'used guess'
                      WHEN 'DISCARDED' THEN 'unused guess'
                      WHEN 'EXPIRED' THEN 'unused guess'
                      ELSE 'open guess' END AS how,
           coalesce(dropped.reason, discarded.cause, if(state = 'EXPIRED', 'expired', NULL)) AS reason
    FROM tickets
    LEFT JOIN log.ticket_promoted AS promoted USING (ticket)
    LEFT JOIN log.ticket_dropped AS dropped USING (ticket)
    LEFT JOIN log.ticket_discarded AS discarded USING (ticket)
    WHERE conversation != tickets.run
)
SELECT call, coalesce(calls.tool, guesses.tool) AS tool,
       coalesce(how, if(speculated, 'run early', 'run normally')) AS how, reason, outcome, error,
       coalesce(started_at, issued_at) AS started_at, ended_at,
       coalesce(used_position, calls.position, guesses.position) AS position
FROM calls FULL JOIN guesses USING (call)
ORDER BY coalesce(used_position, calls.position, guesses.position)
