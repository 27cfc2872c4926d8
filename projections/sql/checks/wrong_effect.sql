-- Does each promoted ticket have at most one effect, which calls the tool that its policy named,
-- and takes no more than its hold?
SELECT [effect, queued.ticket] AS ids, [queued.position, applied.position] AS positions,
       concat('effect ', effect, ' calls ', queued.tool, ' for ', coalesce(applied.amount, queued.amount),
              ' ', queued.unit, ', but ticket ', queued.ticket, ' allows only effect ',
              queued.command, '/', queued.ticket, ', calling ', allowed, ' for ',
              coalesce(held.amount || ' ' || held.unit, 'no amount')) AS message
FROM log.effect_queued AS queued
JOIN (SELECT ticket, coalesce(direct_commits_with, commits_with) AS allowed
      FROM ticket_issues AS issued LEFT JOIN policy_tools
        ON policy_tools.generation = issued.policy_generation AND digest = issued.tool_digest)
    USING (ticket)
LEFT JOIN log.hold_ticket AS held USING (ticket)
LEFT JOIN log.effect_applied AS applied USING (effect)
WHERE effect != queued.command || '/' || queued.ticket
   OR queued.tool != allowed
   OR queued.amount IS DISTINCT FROM held.amount OR queued.unit IS DISTINCT FROM held.unit
   OR applied.amount > held.amount
UNION ALL
SELECT [effect], [min(position), max(position)], format('effect {} was queued twice', effect)
FROM log.effect_queued GROUP BY effect HAVING count(*) > 1
