-- Who accepted which break, why and until when? It includes earlier acceptances that still ran.
WITH changes AS (
    SELECT key, "at", position FROM log.break_accepted
    UNION ALL SELECT key, "at", position FROM log.break_found
    UNION ALL SELECT key, "at", position FROM log.break_closed
)
SELECT key, found.kind, found.detail, found.excess, found.unit, accepted."at", accepted.actor,
       reason, until_at AS accepted_until, following."at" AS superseded_at,
       if(state = 'accepted' AND breaks.accepted_until <= getvariable('close')::TIMESTAMPTZ,
          'open', state) AS state_at_close
FROM log.break_accepted AS accepted
ASOF JOIN log.break_found AS found USING (key, position)
ASOF LEFT JOIN (SELECT key AS changed_key, * EXCLUDE (key) FROM changes) AS following
    ON changed_key = accepted.key AND following.position > accepted.position
JOIN breaks USING (key)
WHERE in_period(accepted.position)
   OR least(until_at, following."at") > getvariable('since')::TIMESTAMPTZ
ORDER BY accepted.position
