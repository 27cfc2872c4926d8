-- Where does the log end, as of a time? At the last whole command by then.
-- An expiry is a command of its own, and counts from when it took effect.
WITH expiries AS (
    SELECT command FROM log.ticket_expired WHERE expired_at <= $as_of AND "at" > $as_of
    UNION
    SELECT command FROM log.hold_expired WHERE expired_at <= $as_of AND "at" > $as_of
), endings AS (
    SELECT position FROM log.headers WHERE ends_command AND "at" <= $as_of
    UNION ALL
    SELECT position FROM (
        SELECT position, command, ends_command FROM log.ticket_expired
        UNION ALL SELECT position, command, ends_command FROM log.hold_expired
        UNION ALL SELECT position, command, ends_command FROM log.release_asked
    ) SEMI JOIN expiries USING (command)
    WHERE ends_command
)
SELECT coalesce(max(position), 0) AS position FROM endings
