-- On what terms was each ticket issued? A hold's ticket is one too.
-- A `direct` hold was not speculated, and says itself which tool its effect calls.
SELECT * EXCLUDE (schema_version), false AS is_hold, false AS direct FROM log.speculation_ticket
UNION ALL BY NAME
SELECT * EXCLUDE (resource, amount, unit, outstanding_count, outstanding_amount, held_until_at,
                  arguments_digest, commits_with, approval, made_at, schema_version),
       true AS is_hold, commits_with AS direct_commits_with
FROM log.hold_ticket
