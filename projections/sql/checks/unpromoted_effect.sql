-- Does a promotion of its ticket stand behind each effect?
SELECT [effect, ticket] AS ids, [position] AS positions,
       format('effect {} was queued, but {} did not promote ticket {}', effect, command, ticket)
           AS message
FROM log.effect_queued ANTI JOIN log.ticket_promoted USING (ticket, command)
UNION ALL
SELECT [effect], [position], format('effect {} became {}, but was never queued', effect, state)
FROM effect_transitions
ANTI JOIN effect_issues USING (effect)
