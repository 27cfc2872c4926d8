-- Who accepted which break, why and until when? It includes earlier acceptances that still ran.
SELECT key, found.kind, found.detail, found.excess, found.unit, accepted."at", accepted.actor,
       reason, until_at AS accepted_until, breaks.state AS state_at_close
FROM log.break_accepted AS accepted
ASOF JOIN log.break_found AS found USING (key, position)
JOIN breaks USING (key)
WHERE in_period(accepted.position)
   OR (until_at > getvariable('since')::TIMESTAMPTZ AND until_at = breaks.accepted_until
       AND coalesce(closed_at >= getvariable('since')::TIMESTAMPTZ, true))
ORDER BY accepted.position
