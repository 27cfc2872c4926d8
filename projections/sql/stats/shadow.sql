-- What would tool sessions save, and waste, if the policy allowed the tools that are in shadow?
WITH uses AS (
    SELECT outcome, greatest(epoch(least(accepted_at, completed_at) - started_at), 0) AS lead_seconds,
           unnest(tools, recursive := true)
    FROM observations WHERE in_period(position) AND kind = 'session' AND mode = 'shadow'
)
SELECT tool, count(*) FILTER (outcome IN ('hit', 'none')) AS calls,
       count(*) FILTER (outcome = 'hit') AS would_start,
       round(coalesce(sum(lead_seconds) FILTER (outcome = 'hit'), 0), 3) AS would_save_seconds,
       sum(wasted) AS would_waste_calls
FROM uses GROUP BY tool ORDER BY would_save_seconds DESC, tool
