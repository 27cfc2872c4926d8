-- Which runs were planned last?
SELECT run, revision, principal, actor, "at" AS planned_at FROM log.plan_set
ORDER BY position DESC LIMIT 10
