-- Was each promoted ticket the newest of its step, under the policy that was in force?
WITH reissued AS (
    SELECT run, branch, step FROM ticket_issues GROUP BY ALL HAVING count(*) > 1
)
SELECT [receipt, promoted.ticket, newer.ticket] AS ids,
       [promoted.position, newer.position] AS positions,
       format('promotion {} took ticket {}, generation {}, after {} had replaced it',
              receipt, promoted.ticket, promoted.generation, newer.ticket) AS message
FROM (FROM promoted_tickets SEMI JOIN reissued USING (run, branch, step)) AS promoted
ASOF JOIN (FROM ticket_issues SEMI JOIN reissued USING (run, branch, step)) AS newer
    ON newer.run = promoted.run AND newer.branch = promoted.branch AND newer.step = promoted.step
   AND newer.position < promoted.position
WHERE newer.ticket != promoted.ticket
UNION ALL
SELECT [receipt, ticket], [position, issued_position],
       format('promotion {} took generation {} of ticket {}, which is generation {}',
              receipt, named_generation, ticket, generation)
FROM promoted_tickets WHERE named_generation != generation
UNION ALL
SELECT [receipt, ticket, policy.command], [promoted.position, policy.position],
       format('promotion {} took ticket {}, of policy generation {}, under generation {}',
              receipt, ticket, policy_generation, policy.generation)
FROM promoted_tickets AS promoted
ASOF JOIN log.speculation_policy AS policy ON policy.position < promoted.position
WHERE policy.generation != policy_generation
