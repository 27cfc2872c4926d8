-- When was each release asked for, and how long did the downstream take to confirm it?
SELECT asked.hold, issued.tool, asked.cause, asked."at" AS asked_at,
       confirmed."at" AS confirmed_at, epoch(confirmed."at" - asked."at") AS seconds,
       confirmed.ref, confirmed.actor AS confirmed_by, confirmed.position AS confirmed_position,
       asked.imported, asked.position
FROM log.release_asked AS asked
JOIN log.hold_ticket AS issued ON issued.ticket = asked.hold
ASOF LEFT JOIN log.release_receipt AS confirmed
    ON confirmed.hold = asked.hold AND confirmed.position > asked.position
