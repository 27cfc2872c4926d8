-- What does each file or listing cover, as far as the log goes? A day's file comes after that day.
-- A listing with no window says only what is there on the day that it is taken.
SELECT source, zone, if(digest IS NULL, 'quiet', 'file') AS form, name, complete,
       coalesce(since_at, first_at, until_at) AS since_at, until_at, reconciliation, "at"
FROM statement_files WHERE state != 'voided'
UNION ALL
SELECT source, zone, 'listing', NULL, complete, since_at, coalesce(until_at, taken_at),
       reconciliation, "at"
FROM reconciliations WHERE lag_seconds IS NULL AND voided_at IS NULL
