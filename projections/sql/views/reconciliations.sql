-- Which statements was the ledger compared with, on what terms?
-- `lag_seconds` is set for a journal, and `voided_at` if the run was taken back.
SELECT run.command AS reconciliation, source, statement_digest, rows, ledger_position, taken_at,
       since_at, until_at, zone, grace_seconds, complete, tools, open_breaks, run."at", actor,
       position, lag_seconds, settings_digest, missing_days, stale, live, voided_at
FROM log.reconciliation_ran AS run
LEFT JOIN (SELECT reconciliation AS command, min("at") AS voided_at
           FROM log.reconciliation_voided GROUP BY ALL) USING (command)
