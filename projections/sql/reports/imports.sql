-- Who imported history that is dated in the period? The log has only the times that it claims.
SELECT actor, count(*) FILTER (is_main) AS commands, count(*) AS events,
       min(position) AS first_position, max(position) AS last_position,
       min("at") AS first_at, max("at") AS last_at
FROM log.headers WHERE imported AND in_period(position)
GROUP BY actor ORDER BY first_position
