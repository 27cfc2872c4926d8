-- Did a second person approve each undo above what one may undo alone, and just as it was proposed?
WITH rules AS (
    FROM policy_tools WHERE second_person_above != []
), undos AS (
    SELECT effect, ticket, coalesce(break, undoes) AS target, amount, unit, command, position
    FROM effect_issues WHERE undoes IS NOT NULL
), totals AS (
    SELECT position, sum(change) OVER (PARTITION BY ticket ORDER BY position) AS total
    FROM (SELECT ticket, coalesce(amount, 1) AS change, position FROM undos
          UNION ALL
          SELECT ticket, -coalesce(amount, 1), failed.position
          FROM undos JOIN log.effect_failed AS failed USING (effect)
          -- One actor's word can fail an undo that the downstream has accepted, so it still counts.
          ANTI JOIN log.effect_pending USING (effect))
), above AS (
    SELECT effect
    FROM undos JOIN totals USING (position)
    ASOF JOIN log.speculation_policy AS policy ON policy.position < undos.position
    JOIN ticket_issues AS issued USING (ticket)
    JOIN rules ON rules.generation = policy.generation
              AND (rules.tool = issued.tool OR rules.digest = issued.tool_digest)
    WHERE total > coalesce([alone.value FOR alone IN second_person_above IF alone.name = undos.unit][1], 0)
)
SELECT [effect, proposal] AS ids, [proposals.position, undos.position] AS positions,
       format('undo {} {}', effect, CASE
           WHEN proposal IS NULL THEN 'needed a second person, and no proposal has it'
           WHEN proposed_by = approved_by THEN 'was proposed and approved by ' || approved_by
           ELSE 'is not what was proposed' END) AS message
FROM undos LEFT JOIN proposals USING (effect)
WHERE if(proposal IS NULL,
         effect IN (FROM above) OR command IN (SELECT command FROM log.undos_approved),
         proposed_by = approved_by OR proposals.target != undos.target
             OR proposals.amount IS DISTINCT FROM undos.amount)
