-- Which of these names has the ledger never heard of? A typo must not pass for "nothing to do".
SELECT 'run' AS kind, $run::VARCHAR AS name
WHERE $run IS NOT NULL AND NOT EXISTS (
    FROM (SELECT run FROM log.plan_set UNION ALL SELECT run FROM log.call_started
          UNION ALL SELECT run FROM log.trace_linked)
    WHERE is_of_run(run, $run::VARCHAR))
UNION ALL
SELECT 'tool', $tool::VARCHAR
WHERE $tool NOT IN (
    SELECT unnest([tool, commits_with]) FROM policy_tools
    UNION SELECT tool FROM log.call_started
    UNION SELECT unnest([tool, commits_with]) FROM log.hold_ticket WHERE direct)
UNION ALL
SELECT 'violation', $violation::VARCHAR
WHERE $violation NOT IN (SELECT command FROM log.violation_reported)
UNION ALL
SELECT 'promotion', $promotion::VARCHAR
WHERE $promotion NOT IN (SELECT receipt FROM promotions UNION ALL SELECT command FROM log.hold_taken)
UNION ALL
SELECT 'principal', $principal::VARCHAR
WHERE $principal NOT IN (SELECT principal FROM log.plan_set UNION ALL SELECT principal FROM log.call_started)
