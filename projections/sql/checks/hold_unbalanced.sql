-- Was each hold issued once, and ended at most once, afterwards, for what it was issued for?
-- This is the equation hold by hold, so that two errors cannot cancel.
WITH per_hold AS (
    SELECT hold,
           count(*) FILTER (direction = 1) AS issues, count(*) FILTER (direction = -1) AS endings,
           arg_min(direction, position) AS first_direction
    FROM hold_movements GROUP BY hold, resource, unit, amount
    HAVING issues != 1 OR endings > 1 OR first_direction != 1
    UNION ALL BY NAME
    SELECT ticket AS hold FROM log.hold_ticket GROUP BY ticket HAVING count(*) > 1
)
SELECT [hold] AS ids, list(position) AS positions,
       format('hold {} does not balance: {}', hold,
              string_agg(format('{} {} {} of {}', movement, amount, unit, resource),
                         ', then ' ORDER BY position)) AS message
FROM hold_movements SEMI JOIN per_hold USING (hold)
GROUP BY hold
