-- How long did runs take since position $since, with $tool or any tool run early, and held back?
-- A run that was held back might have saved the time that it waited for the choice, and at most
-- what it took after it. One that was given up before a choice has its latency too.
WITH runs AS (
    SELECT latency_seconds, accepted_at IS NOT NULL AS was_chosen,
           greatest(least(epoch(accepted_at - completed_at), epoch(ended_at - accepted_at)), 0)
               * (completed_at IS NOT NULL AND was_chosen)::INTEGER AS saving_seconds,
           if($tool IS NULL, mode,
              [if(t.calls > 0, 'speculated', 'control') FOR t IN tools IF t.tool = $tool][1]) AS arm
    FROM observations WHERE kind = 'branches' AND position > $since
)
SELECT count(*) FILTER (arm = 'speculated' AND was_chosen) AS speculated,
       count(*) FILTER (arm = 'control' AND was_chosen) AS controls,
       quantile_disc(latency_seconds, 0.95) FILTER (arm = 'speculated') AS speculated_p95,
       quantile_disc(latency_seconds, 0.95) FILTER (arm = 'control') AS control_p95,
       quantile_disc(latency_seconds - saving_seconds, 0.95) FILTER (arm = 'control') AS estimated_p95
FROM runs
