-- Was each release confirmed by the downstream, and did each expiry wait for its time?
WITH expiries AS (
    SELECT hold AS ticket, expired."at", expired_at, expired.position, issued.position AS issued_position,
           coalesce(held_until_at, expires_at) AS due_at
    FROM log.hold_expired AS expired JOIN log.hold_ticket AS issued ON ticket = hold
    UNION ALL
    SELECT ticket, expired."at", expired_at, expired.position, issued.position, expires_at
    FROM log.ticket_expired AS expired JOIN ticket_issues AS issued USING (ticket)
)
SELECT [hold, command] AS ids, [position] AS positions,
       format('{} released hold {} with no confirmation', command, hold) AS message
FROM log.hold_released ANTI JOIN log.release_receipt USING (hold, command)
UNION ALL
SELECT [ticket], [issued_position, position],
       format('{} was due to expire at {}, but at {} it was recorded as expired at {}',
              ticket, due_at, "at", expired_at)
FROM expiries WHERE expired_at != due_at OR "at" < due_at
UNION ALL
SELECT [ticket], [held.position],
       format('hold {} stops counting at {}, before its provider has let it go', ticket,
              coalesce(held_until_at, expires_at))
FROM log.hold_ticket AS held JOIN (FROM policy_tools WHERE hold.provider_ttl_ms > 0) AS entry
  ON entry.generation = policy_generation AND digest = tool_digest
WHERE coalesce(held_until_at, expires_at) < expires_at + to_milliseconds(entry.hold.provider_ttl_ms)
