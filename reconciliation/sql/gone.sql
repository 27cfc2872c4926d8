-- Which of this source's open breaks have lost their cause? That takes evidence: a statement that
-- is silent about an id says nothing, unless it is complete and its window covers the break.
WITH open AS (
    SELECT *, if(contains(id, '/undo/'), id, coalesce(ticket, id)) AS subject
    FROM breaks WHERE source = getvariable('source') AND state != 'closed'
), mentioned AS (
    SELECT key FROM open SEMI JOIN rows_by_subject USING (id)
    UNION
    SELECT key FROM open SEMI JOIN rows_by_subject USING (subject)
)
SELECT key FROM open LEFT JOIN causes USING (kind, id)
WHERE causes.is_undone
   OR (causes.kind IS NULL AND (
       kind = 'stuck'
       OR key IN (FROM mentioned)
       OR (getvariable('complete') AND in_window(open.occurred_at)
           AND (open.occurred_at IS NOT NULL OR getvariable('since') IS NULL))))
ORDER BY key
