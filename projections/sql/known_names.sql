-- Which of these names has the ledger never heard of? A typo must not pass for "nothing to do".
SELECT 'run' AS kind, $run::VARCHAR AS name WHERE $run NOT IN (SELECT run FROM log.plan_set)
UNION ALL
SELECT 'tool', $tool::VARCHAR
WHERE $tool NOT IN (SELECT tool FROM policy_tools UNION SELECT commits_with FROM policy_tools)
UNION ALL
SELECT 'violation', $violation::VARCHAR
WHERE $violation NOT IN (SELECT command FROM log.violation_reported)
UNION ALL
SELECT 'promotion', $promotion::VARCHAR WHERE $promotion NOT IN (SELECT receipt FROM promotions)
UNION ALL
SELECT 'principal', $principal::VARCHAR WHERE $principal NOT IN (SELECT principal FROM log.plan_set)
