-- What went into and out of the outstanding total, and what did the writer say it then was?
SELECT ticket AS hold, 'issued' AS movement, 1 AS direction, "at", resource, amount, unit,
       outstanding_count, outstanding_amount, position
FROM log.hold_ticket
UNION ALL
SELECT hold, state, -1, ended_at, resource, amount, unit,
       outstanding_count, outstanding_amount, position
FROM hold_endings
