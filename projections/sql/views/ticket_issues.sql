-- On what terms was each ticket issued? A hold's ticket is one too.
SELECT * EXCLUDE (schema_version), false AS is_hold FROM log.speculation_ticket
UNION ALL BY NAME
SELECT * EXCLUDE (resource, amount, unit, outstanding_count, outstanding_amount, schema_version),
       true AS is_hold
FROM log.hold_ticket
