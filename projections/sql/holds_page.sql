-- Which holds before a position match the filters, newest first? A null filter matches all.
SELECT * FROM holds
WHERE position < $before
  AND ($state::VARCHAR IS NULL OR state = $state)
  AND ($downstream::VARCHAR IS NULL OR downstream = $downstream)
  AND ($run::VARCHAR IS NULL OR is_of_run(run, $run::VARCHAR))
  AND ($tool::VARCHAR IS NULL OR tool = $tool)
ORDER BY position DESC
LIMIT $limit
