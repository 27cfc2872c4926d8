-- Did each ticket end at most once?
WITH endings AS (
    FROM ticket_transitions WHERE state IN ('PROMOTED', 'DISCARDED', 'EXPIRED')
)
SELECT [ticket] AS ids, list(position) AS positions,
       format('ticket {} ended as {}', ticket, string_agg(state, ', then ' ORDER BY position))
           AS message
FROM endings
WHERE ticket IN (SELECT ticket FROM endings GROUP BY ticket HAVING count(*) > 1)
GROUP BY ticket
