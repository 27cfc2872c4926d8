-- How did each hold end? An expiry's time is when it took effect.
SELECT hold, 'promoted' AS state, command AS receipt, "at" AS ended_at, actor, resource, amount,
       unit, outstanding_count, outstanding_amount, position
FROM log.hold_promoted
UNION ALL
SELECT hold, 'released', command, "at", actor, resource, amount,
       unit, outstanding_count, outstanding_amount, position
FROM log.hold_released
UNION ALL
SELECT hold, 'expired', command, expired_at, actor, resource, amount,
       unit, outstanding_count, outstanding_amount, position
FROM log.hold_expired
