-- Did any losing, expired or old-generation ticket cause an effect? No rows means none is known.
-- It looks at the ledger's own outbox, and at what reconciliations found downstream.
-- `later_leaks` has those of the period that were found only after its close.
WITH queued AS (
    SELECT effect, queued.command, queued."at", queued.position, ticket, issued.run,
           issued.branch, issued.step, issued.expires_at, issued.direct
    FROM log.effect_queued AS queued LEFT JOIN ticket_issues AS issued USING (ticket)
    WHERE in_period(queued.position)
), judged AS (
    SELECT queued.*, CASE
        WHEN queued."at" >= queued.expires_at THEN 'its ticket had expired'
        WHEN newest.ticket != queued.ticket THEN 'its ticket had been replaced by ' || newest.ticket
        WHEN promoted.position IS NULL THEN 'its ticket was not promoted'
        WHEN queued.ticket IN (SELECT ticket FROM log.ticket_discarded) THEN 'its ticket was discarded'
        WHEN NOT queued.direct AND decisions.branch IS DISTINCT FROM queued.branch THEN 'its branch was not chosen'
    END AS why
    FROM queued
    ASOF LEFT JOIN ticket_issues AS newest
        ON newest.run = queued.run AND newest.branch = queued.branch AND newest.step = queued.step
       AND newest.position < queued.position
    LEFT JOIN log.ticket_promoted AS promoted
        ON promoted.ticket = queued.ticket AND promoted.command = queued.command
    LEFT JOIN decisions ON promotion = queued.command
)
SELECT 'ledger' AS seen_by, effect AS id, ticket, run, why, "at", position
FROM judged WHERE why IS NOT NULL
UNION ALL
SELECT source, subject, ticket, run, detail, found."at", found.position
FROM log.break_found AS found LEFT JOIN ticket_issues USING (ticket)
WHERE kind = 'unpromoted_effect' AND in_period(found.position)
UNION ALL
FROM later_leaks
ORDER BY position
