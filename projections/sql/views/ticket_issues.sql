-- On what terms was each ticket issued? A hold's ticket is one too.
SELECT *, false AS is_hold FROM log.speculation_ticket
UNION ALL
SELECT * EXCLUDE (resource, amount, unit, outstanding_count, outstanding_amount), true
FROM log.hold_ticket
