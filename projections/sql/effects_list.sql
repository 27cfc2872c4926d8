-- Which effects match an operator's filters? A null filter matches all.
SELECT effects.*, if(effects.unit IS NOT NULL, net, NULL) AS net
FROM effects LEFT JOIN net_effects USING (effect)
WHERE ($state::VARCHAR IS NULL OR state = $state)
  AND ($tool::VARCHAR IS NULL OR effects.tool = $tool
       OR effects.ticket IN (SELECT ticket FROM ticket_issues WHERE tool = $tool))
  AND ($run::VARCHAR IS NULL OR effects.ticket IN (SELECT ticket FROM ticket_issues WHERE is_of_run(run, $run::VARCHAR)))
ORDER BY effects.position
LIMIT $limit
