-- Was each hold promoted if and only if its ticket was, by the same receipt?
WITH promoted_hold_tickets AS (
    SELECT ticket AS hold, command, position
    FROM log.ticket_promoted SEMI JOIN log.hold_ticket USING (ticket)
)
SELECT [hold, command] AS ids, [ended.position, ticket.position] AS positions,
       format('{} promoted {}', command, CASE WHEN ticket.position IS NULL
           THEN format('hold {} without its ticket', hold)
           ELSE format('ticket {} without its hold', hold) END) AS message
FROM log.hold_promoted AS ended FULL JOIN promoted_hold_tickets AS ticket USING (hold, command)
WHERE ended.position IS NULL OR ticket.position IS NULL
