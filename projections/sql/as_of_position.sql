-- Where does the last whole command at or before a position end?
SELECT coalesce(max(position), 0) AS position FROM log.headers
WHERE ends_command AND position <= $as_of
