-- Does time only go forward, except where the clock was reset, and stand still within a command?
WITH steps AS (
    SELECT position, "at", lag("at") OVER log AS previous, lag(ends_command) OVER log AS starts
    FROM log.headers
    WINDOW log AS (ORDER BY position)
    QUALIFY "at" < previous OR ("at" > previous AND NOT starts)
)
SELECT [command] AS ids, [position - 1, position] AS positions,
       format('command {} has an event at {}, after one at {}', command, steps."at", previous)
           AS message
FROM steps JOIN log.headers USING (position)
WHERE NOT (starts AND command IN (SELECT command FROM log.clock_reset))
