-- Since when has each tool of the policy been on its present terms, and what did its gate last say?
WITH in_force AS (
    FROM policy_tools WHERE generation = (SELECT max(generation) FROM log.speculation_policy)
), alike AS (
    SELECT digest, earlier.position, in_force.generation - earlier.generation AS age,
           row_number() OVER (PARTITION BY digest ORDER BY earlier.generation DESC) - 1 AS place
    FROM in_force JOIN policy_tools AS earlier USING (digest, tool, class, traffic, commits_with)
    WHERE earlier.hold IS NOT DISTINCT FROM in_force.hold
), began AS (
    SELECT digest, min(position) AS since FROM alike WHERE age = place GROUP BY digest
), latest_gate AS (
    SELECT * REPLACE (least(ledger_position, position) AS ledger_position,
                      ok AND list_has_all([c.name FOR c IN checks], $checks) AS ok)
    FROM gates QUALIFY position = max(position) OVER (PARTITION BY tool_digest)
), alarms AS (
    SELECT position FROM log.violation_reported
    UNION ALL
    SELECT position FROM log.ticket_dropped WHERE reason = $escape
    UNION ALL
    SELECT position FROM log.break_found
    WHERE kind IN ('unpromoted_effect', 'unknown_to_ledger', 'still_held')
), shut AS (
    SELECT tool, arg_max(violation, position) AS violation
    FROM violations WHERE reinstated_at IS NULL GROUP BY tool
)
SELECT tool, digest, class AS tool_class, traffic, since, shut.violation AS shut_by, gate,
       CASE WHEN gate IS NULL OR ledger_position < since THEN 'none'
            WHEN NOT ok THEN 'failed'
            WHEN latest_gate."at" < $now - INTERVAL 1 DAY THEN 'stale'
            WHEN ledger_position < (SELECT max(position) FROM alarms) THEN 'stale'
            ELSE 'passed' END AS verdict
FROM in_force
JOIN began USING (digest)
LEFT JOIN latest_gate ON tool_digest = digest
LEFT JOIN shut USING (tool)
ORDER BY tool
