-- Which holds that the downstream may still have match an operator's filters?
-- A violation covers the holds of its tool, and any others whose tickets it discarded.
SELECT hold FROM holds
WHERE (downstream != 'clear' OR $again)
  AND (state != 'promoted'
       OR hold IN (SELECT ticket FROM effects WHERE state = 'failed' AND undoes IS NULL))
  AND ($run::VARCHAR IS NULL OR is_of_run(run, $run::VARCHAR))
  AND ($tool::VARCHAR IS NULL OR tool = $tool
       OR hold IN (SELECT ticket FROM ticket_issues LEFT JOIN policy_tools AS entry
                     ON entry.generation = policy_generation AND digest = tool_digest
                   WHERE coalesce(direct_commits_with, commits_with) = $tool))
  AND ($violation::VARCHAR IS NULL OR hold IN (
      SELECT ticket FROM exposed_tickets WHERE violation = $violation
      UNION ALL
      SELECT ticket FROM log.ticket_discarded WHERE command = $violation))
ORDER BY position
