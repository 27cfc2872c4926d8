-- How does each break of a voided run go back? One that it opened closes. One that it was the last
-- to change or to close gets back the figures and the acceptance that it had before.
WITH changes AS (
    SELECT key, reconciliation, position, true AS is_open FROM log.break_found
    UNION ALL
    SELECT key, reconciliation, position, false FROM log.break_closed
), steps AS (
    SELECT *, lag(position) OVER of_key AS earlier, coalesce(lag(is_open) OVER of_key, false) AS was_open,
           lead(position) OVER of_key IS NULL AS is_last,
           bool_and(is_open) OVER (of_key ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING) AS stays_open
    FROM changes WINDOW of_key AS (PARTITION BY key ORDER BY position)
)
SELECT steps.key, was_open, kind, subject, detail, occurred_at, ticket, excess, unit, doubt,
       accepted.until_at AS accepted_until, accepted.reason AS accepted_reason
FROM steps LEFT JOIN log.break_found AS found ON found.position = earlier
LEFT JOIN log.break_accepted AS accepted
  ON accepted.key = steps.key AND accepted.position BETWEEN earlier AND steps.position
WHERE steps.reconciliation = $run AND if(was_open, is_last, stays_open AND (is_last OR $is_journal))
QUALIFY row_number() OVER (PARTITION BY steps.position ORDER BY accepted.position DESC) = 1
ORDER BY steps.key
