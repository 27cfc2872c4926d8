-- When were the period's first and last events?
SELECT min(coalesce(expired_at, "at")) AS first_at, max(coalesce(expired_at, "at")) AS last_at
FROM log.headers WHERE in_period(position)
