-- Which breaks were open or accepted at the period's close, however old?
SELECT key, source, kind,
       if(state = 'accepted' AND accepted_until <= getvariable('close')::TIMESTAMPTZ, 'open', state)
           AS state,
       detail, excess, unit, ticket, occurred_at, first_seen_at,
       date_diff('day', first_seen_at, getvariable('close')::TIMESTAMPTZ) AS age_days,
       accepted_by, accepted_until, accepted_reason
FROM breaks WHERE breaks.state != 'closed'
ORDER BY first_seen_at, key
