-- What has gone wrong with $tool, or with any tool, since position $since, or is wrong still?
-- A break that names no ticket counts against every tool of its source.
WITH own_tickets AS (
    FROM ticket_issues WHERE position > $since AND NOT direct AND coalesce(tool = $tool, true)
), own_breaks AS (
    SELECT kind FROM breaks
    LEFT JOIN reconciliations AS run USING (reconciliation)
    LEFT JOIN ticket_issues AS issued USING (ticket)
    WHERE (state = 'open' OR state = 'accepted' AND accepted_until <= $now
           OR kind != 'unknown_to_ledger' AND breaks.position > $since)
      AND coalesce(issued.tool = $tool, run.tools = [] OR list_contains(run.tools, $tool), true)
)
SELECT (SELECT count(*) FROM own_tickets) AS tickets,
       (SELECT count(*) FROM own_tickets SEMI JOIN log.ticket_promoted USING (ticket)) AS promoted,
       (SELECT count(*) FROM own_breaks WHERE kind IN ('unpromoted_effect', 'unknown_to_ledger'))
           AS stray_writes,
       (SELECT count(*) FROM own_breaks WHERE kind = 'still_held') AS still_held,
       (SELECT count(*) FROM log.ticket_dropped AS dropped
        JOIN ticket_issues AS issued USING (ticket)
        ANTI JOIN log.violation_reported AS report
          ON report.tool = issued.tool AND report.position > dropped.position
        WHERE reason = $escape AND coalesce(issued.tool = $tool, true)) AS escapes,
       (SELECT count(*) FROM log.ticket_dropped SEMI JOIN own_tickets USING (ticket)
        WHERE starts_with(reason, $blocked)) AS blocked_tries,
       (SELECT count(*) FROM violations
        WHERE reinstated_at IS NULL AND kind != 'halt' AND coalesce(tool = $tool, true)
          AND tool IN (SELECT tool FROM policy_tools WHERE position >= $since)) AS violations,
       (SELECT count(*) FROM holds
        WHERE downstream = 'asked' AND downstream_changed_at < $now - INTERVAL 5 MINUTE
          AND NOT imported AND coalesce(tool = $tool, true)) AS unconfirmed
