-- Which states did each ticket enter? An expiry's time is when it took effect.
SELECT ticket, 'ISSUED' AS state, "at", actor, command, position FROM ticket_issues
UNION ALL
SELECT ticket, state, "at", actor, command, position FROM log.ticket_advanced
UNION ALL
SELECT ticket, 'PREPARED', "at", actor, command, position FROM log.ticket_prepared
UNION ALL
SELECT ticket, 'PROMOTED', "at", actor, command, position FROM log.ticket_promoted
UNION ALL
SELECT ticket, 'DISCARDED', "at", actor, command, position FROM log.ticket_discarded
UNION ALL
SELECT ticket, 'EXPIRED', expired_at, actor, command, position FROM log.ticket_expired
