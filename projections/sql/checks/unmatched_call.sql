-- Did each call end at most once, and after it had started?
WITH starts AS (
    SELECT call, position FROM log.call_started UNION ALL SELECT ticket, position FROM ticket_issues
)
SELECT [call] AS ids, list(ended.position) AS positions,
       format('call {} {}', call, if(count(*) > 1, 'ended more than once', 'ended, and had not started'))
           AS message
FROM log.call_ended AS ended LEFT JOIN starts USING (call)
GROUP BY call HAVING count(*) > 1 OR NOT coalesce(min(starts.position) < min(ended.position), false)
