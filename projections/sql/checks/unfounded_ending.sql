-- Was each release confirmed by the downstream, and did each expiry wait for its time?
WITH expiries AS (
    SELECT hold AS ticket, "at", expired_at, position FROM log.hold_expired
    UNION ALL
    SELECT ticket, "at", expired_at, position FROM log.ticket_expired
)
SELECT [hold, command] AS ids, [position] AS positions,
       format('{} released hold {} with no confirmation', command, hold) AS message
FROM log.hold_released ANTI JOIN log.release_receipt USING (hold, command)
UNION ALL
SELECT [ticket], [issued.position, expiries.position],
       format('{} was due to expire at {}, but at {} it was recorded as expired at {}',
              ticket, expires_at, expiries."at", expired_at)
FROM expiries JOIN ticket_issues AS issued USING (ticket)
WHERE expired_at != expires_at OR expiries."at" < expires_at
