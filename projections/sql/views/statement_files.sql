-- Which files of each source's journal were read, and what does each cover?
-- One with no `digest` is somebody's word that nothing moved in that time.
SELECT file.source, name, digest,
       CASE WHEN voided_at IS NOT NULL THEN 'voided'
            WHEN EXISTS (FROM log.statements_erased AS erased
                         WHERE erased.source = file.source AND erased.position > file.position
                           AND last_at < erased.until_at) THEN 'erased'
            ELSE 'remembered' END AS state,
       file.rows, first_at, last_at, file.since_at, file.until_at, file.complete, totals,
       reconciliation, zone, rows_digest, stamp, file."at", file.actor, file.position
FROM log.statement_taken AS file JOIN reconciliations USING (reconciliation)
ORDER BY file.position
