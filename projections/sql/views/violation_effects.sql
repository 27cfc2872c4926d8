-- What became of each effect of the tickets that a violation exposed?
-- `ran` is `before` or `after` the report, by when it was recorded as applied.
SELECT violation, report.tool, queued.effect, ticket, state,
       CASE WHEN applied.position < report.position THEN 'before'
            WHEN applied.position > report.position THEN 'after' END AS ran,
       queued.unit, applied.taken, undone, net, ref, applied_at, report.position,
       changed.position AS changed_position
FROM exposed_tickets
JOIN violations AS report USING (violation)
JOIN effects AS queued USING (ticket)
LEFT JOIN (SELECT * EXCLUDE (ticket) FROM net_effects) AS applied USING (effect)
JOIN (SELECT ticket, max(moved.position) AS position
      FROM effect_transitions AS moved JOIN effect_issues USING (effect) GROUP BY ticket)
    AS changed USING (ticket)
WHERE undoes IS NULL
