-- Which holds does the whole log leave outstanding, a minute past their expiry?
-- $time and $position say when the audit is for.
SELECT [ticket] AS ids, [position] AS positions,
       format('hold {} was due to expire at {}, and is still outstanding: {}', ticket,
              due_at, if(imported,
                  'import the rest of the history, then run `specledger expire`, which closes import',
                  'run `specledger expire`')) AS message
FROM (SELECT *, coalesce(held_until_at, expires_at) AS due_at FROM log.hold_ticket)
ANTI JOIN hold_endings ON hold = ticket
WHERE position <= $position AND due_at + INTERVAL 1 MINUTE <= $time
