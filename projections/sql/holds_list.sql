-- Which holds match an operator's filters? A null filter matches all.
SELECT * FROM holds
WHERE ($state::VARCHAR IS NULL OR state = $state)
  AND ($downstream::VARCHAR IS NULL OR downstream = $downstream)
  AND ($run::VARCHAR IS NULL OR run = $run)
  AND ($tool::VARCHAR IS NULL OR tool = $tool
       OR tool IN (SELECT tool FROM policy_tools WHERE commits_with = $tool))
ORDER BY position
LIMIT $limit
