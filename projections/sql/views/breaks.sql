-- Where does each break stand? One that closed and came back shows its latest life.
-- `state` does not look at the clock: an accepted break counts as open from `accepted_until`.
WITH found AS (
    SELECT * FROM log.break_found QUALIFY position = max(position) OVER (PARTITION BY key)
), closed AS (
    SELECT * FROM log.break_closed QUALIFY position = max(position) OVER (PARTITION BY key)
), accepted AS (
    SELECT * FROM log.break_accepted QUALIFY position = max(position) OVER (PARTITION BY key)
)
SELECT found.key, source, kind, subject AS id,
       CASE WHEN closed.key IS NOT NULL THEN 'closed'
            WHEN accepted.key IS NOT NULL THEN 'accepted' ELSE 'open' END AS state,
       detail, first_seen_at, occurred_at, closed."at" AS closed_at,
       accepted.until_at AS accepted_until, accepted.actor AS accepted_by,
       accepted.reason AS accepted_reason, ticket, tool, excess, unit, found.reconciliation,
       found.position, doubt, closed.reason AS closed_reason
FROM found
LEFT JOIN closed ON closed.key = found.key AND closed.position > found.position
LEFT JOIN accepted ON accepted.key = found.key AND accepted.position > found.position
ORDER BY first_seen_at, found.key
