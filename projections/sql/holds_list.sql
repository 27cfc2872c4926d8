-- Which holds match an operator's filters? A null filter matches all.
SELECT * FROM holds
WHERE ($state::VARCHAR IS NULL OR state = $state)
  AND ($downstream::VARCHAR IS NULL OR downstream = $downstream)
  AND ($run::VARCHAR IS NULL OR is_of_run(run, $run::VARCHAR))
  AND ($tool::VARCHAR IS NULL OR tool = $tool
       OR hold IN (SELECT ticket FROM ticket_issues LEFT JOIN policy_tools AS entry
                     ON entry.generation = policy_generation AND digest = tool_digest
                   WHERE coalesce(direct_commits_with, commits_with) = $tool))
ORDER BY position
LIMIT $limit
