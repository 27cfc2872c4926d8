-- Which statements was the ledger compared with, on what terms?
SELECT command AS reconciliation, source, statement_digest, rows, ledger_position, taken_at,
       since_at, until_at, zone, grace_seconds, complete, tools, open_breaks, "at", actor, position
FROM log.reconciliation_ran
