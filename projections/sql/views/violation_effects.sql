-- What became of each effect of the tickets that a violation exposed?
-- `ran` is `before` or `after` the report, by when it was recorded as applied.
SELECT violation, report.tool, queued.effect, ticket, state,
       CASE WHEN applied.position < report.position THEN 'before'
            WHEN applied.position > report.position THEN 'after' END AS ran,
       queued.unit, applied.taken, undone, net, ref, applied_at, report.position
FROM exposed_tickets
JOIN violations AS report USING (violation)
JOIN effects AS queued USING (ticket)
LEFT JOIN (SELECT * EXCLUDE (ticket) FROM net_effects) AS applied USING (effect)
WHERE undoes IS NULL
