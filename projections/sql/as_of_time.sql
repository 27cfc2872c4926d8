-- Where does the log end, as of a time? At the last whole command by then.
-- An expiry is a command of its own, and counts from when it took effect.
WITH expiries AS (
    SELECT command, expired_at FROM log.ticket_expired
    UNION
    SELECT command, expired_at FROM log.hold_expired
)
SELECT coalesce(max(position), 0) AS position
FROM log.headers LEFT JOIN expiries USING (command)
WHERE ends_command
  AND ($time::TIMESTAMPTZ IS NULL OR coalesce(expired_at, "at") <= $time)
