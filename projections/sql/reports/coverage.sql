-- For each source and day of the period, which statements cover it? Days are in the source's zone.
-- `later_statements` has those that were read only after the close, too.
WITH covers AS (
    -- A file stands for the days whose noon it covers, or else for the day on which it ends.
    SELECT *, timezone(zone, until_at - INTERVAL 1 MICROSECOND)::DATE AS end_day,
           CASE WHEN form = 'listing' THEN coalesce(timezone(zone, since_at)::DATE, end_day)
                ELSE least(end_day, (timezone(zone, since_at) + INTERVAL '11:59:59')::DATE) END
               AS first_day,
           CASE WHEN form = 'listing' THEN end_day
                ELSE greatest(first_day, (timezone(zone, until_at) - INTERVAL 12 HOUR)::DATE) END
               AS last_day
    FROM later_statements WHERE since_at IS DISTINCT FROM until_at
), days AS (
    SELECT source, unnest(generate_series(
               if(getvariable('since') = '-infinity', min(first_day),
                  (timezone(arg_max(zone, "at"), getvariable('since')::TIMESTAMPTZ)
                   + INTERVAL '11:59:59')::DATE),
               (timezone(arg_max(zone, "at"), getvariable('close')::TIMESTAMPTZ)
                - INTERVAL 1 MICROSECOND)::DATE,
               INTERVAL 1 DAY))::DATE AS day
    FROM covers GROUP BY source
)
SELECT days.source, day,
       CASE WHEN bool_or(complete AND form != 'quiet') THEN 'complete'
            WHEN bool_or(form = 'quiet') THEN 'stated quiet'
            WHEN count(form) > 0 THEN 'partial' ELSE 'none' END AS coverage,
       count(form) AS statements,
       string_agg(name, ', ' ORDER BY name) FILTER (form = 'file') AS files,
       arg_max(reconciliation, "at") AS last_reconciliation, max("at") AS last_read_at
FROM days LEFT JOIN covers ON covers.source = days.source AND day BETWEEN first_day AND last_day
GROUP BY days.source, day
ORDER BY days.source, day
