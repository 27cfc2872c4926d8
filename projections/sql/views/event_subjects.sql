-- Which run, principal, tool and ticket is each event about?
-- An expiry's time is when it took effect.
WITH headers AS NOT MATERIALIZED (
    SELECT * REPLACE (coalesce(expired_at, "at") AS "at") FROM log.headers
    WHERE type_name != 'commandRepeated'
    UNION ALL BY NAME
    SELECT position, "at", 'commandRepeated.v' || schema_version AS type, actor, command, imported,
           if(op = 'set_plan', subject, NULL) AS run, subject
    FROM log.command_repeated
), tickets_named AS (
    SELECT effect AS subject, ticket FROM effect_issues
    UNION ALL
    SELECT key, max(ticket) FROM log.break_found GROUP BY key
), owners AS (
    SELECT ticket AS subject, ticket, run, revision, principal, tool FROM ticket_issues
    UNION ALL
    SELECT subject, ticket, run, revision, principal, tool
    FROM tickets_named JOIN ticket_issues USING (ticket)
    UNION ALL
    SELECT call, call, run, revision, principal, tool FROM log.call_started
)
-- Those that name their revision,
SELECT position, "at", type, actor, command, run, revision, principal, tool, subject AS ticket,
       imported
FROM headers WHERE revision IS NOT NULL
UNION ALL
-- those that name only a run, a principal or a tool,
SELECT own.position, own."at", type, own.actor, own.command, own.run,
       coalesce(named.revision, plan.revision), coalesce(own.principal, plan.principal),
       coalesce(own.tool, named.tool, asked.tool), named.ticket, own.imported
FROM (FROM headers WHERE revision IS NULL AND (run IS NOT NULL OR subject IS NULL)) AS own
ASOF LEFT JOIN log.plan_set AS plan ON plan.run = own.run AND plan.position < own.position
LEFT JOIN (SELECT digest, arg_max(tool, generation) AS tool FROM policy_tools GROUP BY digest)
    AS asked ON digest = subject
LEFT JOIN ticket_issues AS named ON named.ticket = subject AND named.run = own.run
UNION ALL
-- and those that name a ticket, a call, an effect or a break.
SELECT position, "at", type, actor, command, owners.run, owners.revision, owners.principal,
       owners.tool, ticket, imported
FROM headers LEFT JOIN owners USING (subject)
WHERE headers.revision IS NULL AND headers.run IS NULL AND subject IS NOT NULL
